"""State dicts: a network's weights as the arrays that a checkpoint holds, and the files that other code saved."""

import argparse
import logging
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import yaml
from torch import Tensor, nn

from geobench.api import GeobenchError, Weights
from geobench.api.errors import first_line

log = logging.getLogger(__name__)

# Added to any module's name by torch.compile, activation checkpointing and FSDP, and to the root's by DataParallel.
_WRAPPERS = re.compile(
    r"^(module\.|_orig_mod\.)+|(?<![^.])(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\."
)
# Where training loops keep the model, in timm's order of preference, which puts averaged weights first.
_ENTRIES = ("state_dict_ema", "model_ema", "state_dict", "model", "model_state_dict", "model_state", "net", "teacher")
_SCALAR = np.float64().__reduce__()[0]
_PLAIN_VALUES: list[Any] = [argparse.Namespace, np.dtype, _SCALAR, (_SCALAR, "numpy.core.multiarray.scalar")]
_PLAIN_VALUES += [type(np.dtype(kind)) for kind in ("f2", "f4", "f8", "i4", "i8", "?")]
"""What training loops save beside the weights. None of these runs code."""


def save_state(network: nn.Module) -> Weights:
    return {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}


def count_misfits(missing: Collection[str], unexpected: Collection[str], reshaped: Collection[str]) -> str:
    problems = {"missing": missing, "unexpected": unexpected, "of another shape": reshaped}
    return ", ".join(
        f"{len(keys)} {kind}" + (f" (such as {min(keys)})" if keys else "") for kind, keys in problems.items()
    )


def load_state(network: nn.Module, weights: Weights, description: str) -> None:
    """Strictly: keys that do not fit the network, which `description` names, are an error with their counts."""
    expected = network.state_dict()
    reshaped = {key for key in expected.keys() & weights.keys() if expected[key].shape != weights[key].shape}
    if reshaped or expected.keys() != weights.keys():
        counts = count_misfits(expected.keys() - weights.keys(), weights.keys() - expected.keys(), reshaped)
        raise GeobenchError(
            f"The checkpoint's keys do not fit {description}: {counts}. Use the settings that it was trained with."
        )
    network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})


def read_tensors(path: Path) -> dict[str, Tensor]:
    """The model in a file, out of whatever a training loop has wrapped it in. Nothing in the file is ever run."""
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
        with torch.serialization.safe_globals(
            [own for own in _PLAIN_VALUES if own not in torch.serialization.get_safe_globals()]
        ):
            stored = safetensors.torch.load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # torch has an error of another type for each way in which a file can be wrong
        held = re.search(r"GLOBAL ([\w.]+)", str(error))
        cause = f"it holds the pickled object {held[1]}" if held else "it is cut off, or of another format"
        raise GeobenchError(
            f"Cannot read {path} as a checkpoint: {cause}, and pickled objects are never run. "
            "Give a file saved by torch.save(model.state_dict(), FILE)."
        ) from error
    found = dict(_state_dicts(stored))
    names = [name for entry in _ENTRIES for name in found if name[:1] == (entry,)]
    names = [name for name in names if name[0] == names[0][0]] or list(found)
    if len(names) != 1:
        held_now = (
            f"several state dicts ({', '.join('/'.join(name) for name in names[:10])})" if names else "no state dict"
        )
        raise GeobenchError(f"{path} holds {held_now}. Save only the model's: torch.save(model.state_dict(), FILE).")
    if len(found) > 1:
        log.info("Of the state dicts in %s, %s is used.", path.name, "/".join(names[0]))
    return {_WRAPPERS.sub("", str(key)): tensor for key, tensor in found[names[0]].items()}


def _state_dicts(stored: Any, name: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], dict[str, Tensor]]]:
    if (
        not isinstance(stored, Mapping)
        or len(name) > 3
        or re.match("optim|scaler|.*sched|callbacks|loops", "".join(name[-1:]))
    ):
        return
    tensors = {key: value for key, value in stored.items() if isinstance(value, Tensor)}
    if tensors and (len(tensors) == len(stored) or any(str(key).endswith(".weight") for key in tensors)):
        yield name, tensors
    else:
        for key, value in stored.items():
            yield from _state_dicts(value, (*name, str(key)))


def read_state_dict(path: Path) -> Weights:
    tensors = read_tensors(path)
    return {key: (own.float() if own.is_floating_point() else own).detach().numpy() for key, own in tensors.items()}


def without_shared_prefixes(weights: Weights) -> Iterator[Weights]:
    """As they are, and then without each further name that all keys start with, such as Lightning's `model.`."""
    yield weights
    while len(starts := {key.partition(".")[0] for key in weights}) == 1 and all("." in key for key in weights):
        weights = {key.removeprefix(f"{min(starts)}."): array for key, array in weights.items()}
        yield weights


def read_options(checkpoint: Path) -> dict[str, Any]:
    """The `opts.yaml` beside a checkpoint, with every value as text."""
    path = checkpoint.with_name("opts.yaml")
    if not path.is_file():
        return {}
    try:
        return dict(yaml.load(path.read_bytes(), yaml.BaseLoader) or {})
    except (TypeError, ValueError, yaml.YAMLError) as error:
        raise GeobenchError(f"Cannot read the options in {path}: {first_line(error)}") from error
