"""Work shared among the processes that torchrun starts.

Rank zero runs the whole pipeline and alone writes files, and the others wait for jobs from it. In training, a batch
that is split among them acts as one: in BatchNorm, and in losses that compare its images.
"""

import atexit
import os
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from geobench.api import GeobenchError, Runtime

_T = TypeVar("_T")
_PATIENCE = timedelta(days=30)  # the others wait while the first does what cannot be shared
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


def own_runtime(runtime: Runtime) -> Runtime:
    shared = count() > 1 and runtime.device.startswith("cuda")
    return replace(runtime, device=f"cuda:{os.environ['LOCAL_RANK']}") if shared else runtime


def run_on_rank_zero(work: Callable[[], _T], runtime: Runtime) -> _T:
    """Call in every process. The first does `work`, the others help, and all get its result."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "MASTER_ADDR" not in os.environ:
        return work()
    if not dist.is_initialized():
        dist.init_process_group(
            "cpu:gloo,cuda:nccl" if runtime.device.startswith("cuda") else "gloo", timeout=_PATIENCE
        )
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
    _from_first(("result", result))
    return result


def run_on_all_ranks(function: Callable[..., _T], *arguments: Any) -> list[_T]:
    """From the first process: the results of a module-level function, called in every process."""
    if available() == 1:
        return [function(*arguments)]
    _from_first(("job", function, arguments))
    return _do(function, arguments)


def _do(function: Callable[..., _T], arguments: tuple[Any, ...]) -> list[_T]:
    global _in_job
    _in_job = True
    try:
        result = function(*arguments)
    except GeobenchError as error:
        # The others may be waiting for this one in the middle of a step. Ending it makes torchrun end them.
        raise SystemExit(f"Error: {error}") from error
    finally:
        _in_job = False
    results: list[Any] = [None] * available()
    dist.gather_object(result, None if dist.get_rank() else results)
    return results


def from_first(value: _T) -> _T:
    """Within a job: the first process's value."""
    return _from_first(value) if count() > 1 else value


def _from_first(value: Any) -> Any:
    box = [value]
    dist.broadcast_object_list(box)
    return box[0]


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, own: Tensor) -> Tensor:
        dist.all_reduce(total := own.clone(memory_format=torch.contiguous_format))
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _Sum.apply(gradient)


def own_part_of_batch(size: int) -> slice:
    if size % count():
        raise GeobenchError(f"A batch of {size} cannot be split evenly among {count()} processes.")
    return own_share(size)


def mean_over_processes(own: Tensor) -> Tensor:
    return _Sum.apply(own) / count() if count() > 1 else own


def whole_batch(own: Tensor) -> Tensor:
    """Every process's rows, in order. Gradients flow back to where each came from."""
    if count() == 1:
        return own
    return _Sum.apply(torch.cat([own * (other == rank()) for other in range(count())]))


def share_batch_norm(model: nn.Module) -> None:
    """In place. torch's SyncBatchNorm would do, but it runs only on GPUs and drops timm's fused activations."""
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.forward = partial(_with_shared_statistics, module.forward)  # type: ignore[method-assign]


def _with_shared_statistics(forward: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    with _SharedStatistics():
        return forward(values)


class _SharedStatistics(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        options = options or {}
        if function is F.batch_norm and options["training"]:
            return _batch_norm(*arguments, **options)
        return function(*arguments, **options)


def _batch_norm(
    values: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor,
    bias: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    exact = values.float().movedim(1, -1)
    own_variance, own_mean = torch.var_mean(exact, dim=tuple(range(exact.ndim - 1)), correction=0)
    variances, means = whole_batch(torch.stack([own_variance, own_mean])[None]).unbind(1)
    mean, variance = means.mean(0), variances.mean(0) + means.var(0, correction=0)
    seen = count() * exact[..., 0].numel()
    running_mean.lerp_(mean.detach(), momentum)
    running_var.lerp_(variance.detach() * seen / (seen - 1), momentum)
    return torch.addcmul(bias, exact - mean, weight * (variance + eps).rsqrt()).movedim(-1, 1).to(values.dtype)
