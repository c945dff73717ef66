"""Work shared among the processes that torchrun starts.

Rank zero runs the whole pipeline and alone writes files, and the others wait for jobs from it. In training, a batch
that is split among them acts as one: in BatchNorm, and in losses that compare its images.
"""

import atexit
import os
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import cache, partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from geobench.api import GeobenchError, Runtime
from geobench.api.errors import first_line

_WAIT_FOR_JOB = timedelta(days=30)  # while the first does what cannot be shared. Gloo sees a dead peer at once.
_WAIT_IN_STEP = timedelta(seconds=50)  # NCCL does not
_in_job = False


def rank() -> int:
    return dist.get_rank() if _in_job else 0


def count() -> int:
    """How many processes run the present job. Outside a job, one."""
    return dist.get_world_size() if _in_job else 1


def available() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def own_share(total: int) -> slice:
    return slice(total * rank() // count(), total * (rank() + 1) // count())


def own_part_of_batch(size: int) -> slice:
    if size % count():
        raise GeobenchError(f"A batch of {size} cannot be split evenly among {count()} processes.")
    return own_share(size)


def own_runtime(runtime: Runtime) -> Runtime:
    if count() == 1 or not runtime.device.startswith("cuda"):
        return runtime
    return replace(runtime, device=f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}")


def run_on_rank_zero[T](work: Callable[[], T]) -> T:
    """Call in every process. The first does `work`, the others help, and all get its result."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "MASTER_ADDR" not in os.environ:
        return work()
    if not dist.is_initialized():
        dist.init_process_group("gloo", timeout=_WAIT_FOR_JOB)
        atexit.register(dist.destroy_process_group)
    if dist.get_rank():
        while (message := _from_first(None))[0] == "job":
            _do(*message[1:])
        if message[0] == "error":
            raise GeobenchError(message[1])
        return message[1]
    try:
        result = work()
    except GeobenchError as error:
        _from_first(("error", str(error)))
        raise
    return _from_first(("result", result))[1]


def run_on_all_ranks[T](function: Callable[..., T], *arguments: Any) -> list[T]:
    """From the first process: the results of a module-level function, called in every process."""
    _from_first(("job", function, arguments))
    return _do(function, arguments)


def _do[T](function: Callable[..., T], arguments: tuple[Any, ...]) -> list[T]:
    global _in_job
    results: list[Any] = [None] * available()
    atexit.unregister(dist.destroy_process_group)  # after a failure, it could wait for the others for ever
    try:
        _in_job = True
        dist.gather_object(function(*arguments), None if dist.get_rank() else results)
    except (GeobenchError, RuntimeError) as error:
        if not isinstance(error, GeobenchError | dist.DistError) and "gloo" not in str(error):
            raise
        raise _ended(error) from error
    finally:
        _in_job = False
    atexit.register(dist.destroy_process_group)
    return results


def _ended(error: Exception) -> SystemExit:
    """The others may be waiting for this process in the middle of a step. Its end ends them too."""
    lost = f"Another process of this run has ended ({first_line(error)}). Repeat the command to resume."
    return SystemExit(f"Error: {error if isinstance(error, GeobenchError) else lost}")


def from_first[T](value: T) -> T:
    """Within a job: the first process's value."""
    return _from_first(value) if count() > 1 else value


def _from_first(value: Any) -> Any:
    try:
        dist.broadcast_object_list(box := [value])
    except RuntimeError as error:
        raise _ended(error) from error
    return box[0]


@cache
def _step_group(device_type: str) -> Any:
    """NCCL needs a GPU for each process."""
    with_nccl = device_type == "cuda" and int(os.environ.get("LOCAL_WORLD_SIZE", "1")) <= torch.cuda.device_count()
    return dist.new_group(backend="nccl", timeout=_WAIT_IN_STEP) if with_nccl else dist.group.WORLD


def data_parallel(model: nn.Module, device: str) -> nn.Module:
    """Changes the model's BatchNorm layers in place."""
    from timm.layers import convert_sync_batchnorm  # torch's own would drop timm's fused activations

    dist.barrier()  # one may still be downloading weights, which NCCL would not wait for
    group = _step_group(torch.device(device).type)
    if device.startswith("cuda"):
        torch.cuda.set_device(device)
        convert_sync_batchnorm(model, group)
    else:  # SyncBatchNorm runs only on GPUs
        for norm in (module for module in model.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)):
            norm.forward = partial(_on_whole_batch, norm.forward)  # type: ignore[method-assign]
    return nn.parallel.DistributedDataParallel(
        model, process_group=group, broadcast_buffers=False, find_unused_parameters=True
    )


def _on_whole_batch(forward: Callable[[Tensor], Tensor], own: Tensor) -> Tensor:
    return forward(whole_batch(own))[own_share(len(own) * count())]


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, own: Tensor) -> Tensor:
        dist.all_reduce(total := own.clone(memory_format=torch.contiguous_format), group=_step_group(own.device.type))
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _Sum.apply(gradient)


def mean_over_processes(own: Tensor) -> Tensor:
    return _Sum.apply(own) / count() if count() > 1 else own


def whole_batch(own: Tensor) -> Tensor:
    """Every process's rows, in order. Gradients flow back to where each came from."""
    return _Sum.apply(torch.cat([own * (other == rank()) for other in range(count())])) if count() > 1 else own
