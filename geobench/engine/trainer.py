"""The shared training loop."""

import logging
import math
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from geobench.api import Curves, GeobenchError, Runtime
from geobench.engine import distributed
from geobench.engine.devices import (
    autocast,
    compiled,
    memory_format,
    own_random_state,
    suggest_bfloat16,
    suggest_compiling,
    to_device,
    tuned_backend,
)
from geobench.engine.distributed import mean_over_processes
from geobench.engine.files import atomic_write
from geobench.engine.layers import subsample_narrow_convolutions, use_faster_layers
from geobench.engine.optimisation import TrainingConfig, lr_factor, make_optimizer
from geobench.engine.progress import progress_bar, report_curves
from geobench.engine.validation import Validation

log = logging.getLogger(__name__)

Batch = dict[str, Tensor]
SECONDS_BETWEEN_SAVES = 60.0


class BatchLoader(Protocol):
    """Training batches. Each must depend on the seed and its step alone, so that a resumed run sees the same."""

    steps_per_epoch: int

    def batches(self, steps: range) -> Iterator[Batch]: ...


@dataclass
class _Progress:
    steps_done: int = 0
    curves: Curves = field(default_factory=dict)
    epoch_totals: dict[str, Tensor] = field(default_factory=dict)
    """Summed on the device and read once an epoch, so that a GPU never waits for the host."""
    best_merit: float = -math.inf
    best_state: dict[str, Tensor] = field(default_factory=dict)


def train(
    objective: nn.Module,
    heads: Iterable[nn.Parameter],
    loader: BatchLoader,
    config: TrainingConfig,
    runtime: Runtime,
    resume_folder: Path,
    fixed_shapes: bool = False,
    channels_last: bool = True,
    on_epoch: Callable[[int], None] | None = None,
    validation: Validation | None = None,
) -> Curves:
    """Minimise `objective(batch)["loss"]`, and return each epoch's mean of every scalar that the objective gives.

    `heads` learn at the full rate. An interrupted call carries on from the state saved in `resume_folder`.
    Among several processes, the loader gives each its part of every batch. With `fixed_shapes`, no tensor's shape
    depends on a batch's values, so that the objective can be compiled. `on_epoch` is called before each epoch's first
    batch is drawn. State is then saved only between epochs, so that a resumed run shows it the same weights.
    """
    if config.lr == 0:
        log.warning("lr is 0, so training will change no weight.")
    layout = memory_format(runtime) if channels_last else torch.preserve_format
    objective.to(runtime.device).to(memory_format=layout).train()
    use_faster_layers(objective, runtime)
    subsample_narrow_convolutions(objective)
    # Processes share the gradients of only those parameters that learn at this point, and a hook may thaw more.
    frozen = [
        own.requires_grad_()
        for own in objective.parameters()
        if on_epoch and not own.requires_grad and own.is_floating_point()
    ]
    forward = _stepping(objective, fixed_shapes, runtime)
    for parameter in frozen:
        parameter.requires_grad_(False)
    optimizer = make_optimizer(objective, heads, config)
    scaler = torch.amp.GradScaler(torch.device(runtime.device).type, enabled=runtime.precision == "float16")
    stateful = {"objective": objective, "optimizer": optimizer, "scaler": scaler}
    state_file = resume_folder / "trainer.pt"
    state = distributed.from_first(_read_state(state_file) if distributed.rank() == 0 else None)
    steps = range(state["progress"]["steps_done"] if state else 0, config.epochs * loader.steps_per_epoch)

    def begin(step: int) -> int:
        if on_epoch and step % loader.steps_per_epoch == 0:
            _seed(runtime.seed, step, 0, 1)
            on_epoch(step // loader.steps_per_epoch)
        return step

    with own_random_state():  # a saved state does not hold what a hook changes, such as the layers that are frozen
        for step in range(0, steps.start, loader.steps_per_epoch):
            begin(step)
    progress = _resume(state, stateful, runtime) if state else _Progress()
    started = saved_at = time.monotonic()

    with (
        own_random_state(),
        tuned_backend(runtime, training=True),
        progress_bar("Training", steps.stop, "step", steps.start) as bar,
    ):
        for step, batch in zip(map(begin, steps), loader.batches(steps), strict=True):
            _seed(runtime.seed, step, distributed.rank())
            for group in optimizer.param_groups:
                group["lr"] = group["full_lr"] * lr_factor(config, step, loader.steps_per_epoch)
            with autocast(runtime):
                metrics = forward({name: to_device(tensor, runtime) for name, tensor in batch.items()})
            scaler.scale(metrics["loss"]).backward()
            if config.clip_value:
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_value_(objective.parameters(), config.clip_value)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()

            progress.steps_done += 1
            for name, value in metrics.items():
                mean = mean_over_processes(value.detach().float())
                progress.epoch_totals[name] = progress.epoch_totals.get(name, 0) + mean
            epoch, steps_into_next = divmod(progress.steps_done, loader.steps_per_epoch)
            if not steps_into_next:
                bar.set_postfix_str(_finish_epoch(progress, loader.steps_per_epoch), refresh=False)
                progress.curves.setdefault("lr", []).append(config.lr * lr_factor(config, step, loader.steps_per_epoch))
                if validation and (epoch % validation.every == 0 or epoch == config.epochs):
                    _validate(validation, objective, progress, epoch)
                report_curves(progress.curves)
            bar.update()
            may_save = distributed.rank() == 0 and not (on_epoch and steps_into_next)
            if may_save and time.monotonic() - saved_at >= SECONDS_BETWEEN_SAVES:
                seconds_left = (time.monotonic() - started) * (steps.stop - step) / (step + 1 - steps.start)
                suggest_bfloat16(runtime, seconds_left)
                if fixed_shapes and distributed.count() == 1:
                    suggest_compiling(runtime, seconds_left)
                _save(state_file, stateful, progress)
                saved_at = time.monotonic()
    if progress.best_state:
        objective.load_state_dict(progress.best_state)
        log.info("Keeping epoch %d, which validates best.", progress.curves["val_kept_epoch"][-1])
    return progress.curves


def _seed(*entropy: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))


def _validate(validation: Validation, objective: nn.Module, progress: _Progress, epoch: int) -> None:
    scores, merit = distributed.from_first(validation.score() if distributed.rank() == 0 else None) or ({}, 0)
    points = {"val_epoch": float(epoch)} | scores
    if validation.keeps_best and merit >= progress.best_merit:
        progress.best_merit, points["val_kept_epoch"] = merit, epoch
        progress.best_state = {name: tensor.to("cpu", copy=True) for name, tensor in objective.state_dict().items()}
    elif validation.keeps_best:
        points["val_kept_epoch"] = progress.curves["val_kept_epoch"][-1]
    for name, value in points.items():
        progress.curves.setdefault(name, []).append(float(value))


def _stepping(objective: nn.Module, fixed_shapes: bool, runtime: Runtime) -> Callable[[Batch], Batch]:
    is_shared = distributed.count() > 1
    if runtime.compile and fixed_shapes and not is_shared:  # SyncBatchNorm would break the graph at every layer
        log.info("Compiling the training step, which can take minutes the first time.")
        return compiled(objective, runtime, cuda_graphs=True)
    if runtime.compile:
        log.warning("This training is not compiled: that needs one process, and a step whose shapes are fixed.")
    return distributed.data_parallel(objective, runtime.device) if is_shared else objective


def _finish_epoch(progress: _Progress, steps_per_epoch: int) -> str:
    epoch = progress.steps_done // steps_per_epoch
    means = {name: total.item() / steps_per_epoch for name, total in progress.epoch_totals.items()}
    if not math.isfinite(means["loss"]):
        raise GeobenchError(f"Training diverged: the loss of epoch {epoch} is {means['loss']}. Try a lower lr.")
    for name, mean in means.items():
        progress.curves.setdefault(name, []).append(mean)
    progress.epoch_totals = {}
    return f"epoch {epoch}: loss {means['loss']:.4g}"


def _save(file: Path, stateful: dict[str, Any], progress: _Progress) -> None:
    with atomic_write(file) as stream:
        torch.save({"progress": vars(progress)} | {name: part.state_dict() for name, part in stateful.items()}, stream)


def _resume(state: dict[str, Any], stateful: dict[str, Any], runtime: Runtime) -> _Progress:
    for name, part in stateful.items():
        part.load_state_dict(state[name])
    progress = _Progress(**state["progress"])
    progress.epoch_totals = {name: total.to(runtime.device) for name, total in progress.epoch_totals.items()}
    log.info("Resuming training after step %d.", progress.steps_done)
    return progress


def _read_state(file: Path) -> dict[str, Any] | None:
    if not file.exists():
        return None
    if not _is_intact(file):
        log.warning("The saved training state %s is damaged, so training starts again.", file)
        return None
    return torch.load(file, map_location="cpu", weights_only=True)


def _is_intact(file: Path) -> bool:
    """torch writes checksums into its archives but does not check them."""
    try:
        with zipfile.ZipFile(file) as archive:
            return archive.testzip() is None
    except zipfile.BadZipFile:
        return False
