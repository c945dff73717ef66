"""Choosing a device and a precision, and computing with them."""

import os
import platform
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, cast, get_args
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from geobench.api import GeobenchError, Runtime
from geobench.api.errors import first_line, unknown_name, warn_once
from geobench.api.method import Precision
from geobench.engine import distributed

_LONG_RUN_SECONDS, _BFLOAT16_GAIN = 600, 1.6


def cuda_devices() -> list[str]:
    """`device_count` alone also counts those that torch cannot start, as with too old a driver."""
    return [f"cuda:{index}" for index in range(torch.cuda.device_count())] if torch.cuda.is_available() else []


def choose_runtime(
    device: str | None = None,
    precision: str | None = None,
    seed: int = 0,
    compile: bool = False,
    deterministic: bool = False,
) -> Runtime:
    """By default CUDA, then MPS, then the CPU; half precision on CUDA and float32 elsewhere."""
    available = [*cuda_devices(), *["mps"] * torch.backends.mps.is_available(), "cpu"]
    asked = (device or "auto").lower()
    chosen = {"auto": available[0], "cuda": "cuda:0"}.get(asked, asked)
    if chosen not in available:
        raise GeobenchError(f"There is no device {device!r} here. Available: {', '.join(available)}.")
    if precision is None and chosen.startswith("cuda"):
        precision = "bfloat16" if torch.cuda.get_device_capability(chosen)[0] >= 8 else "float16"
    precision = precision or "float32"
    if precision not in get_args(Precision):
        raise unknown_name("precision", precision, get_args(Precision))
    if not 0 <= seed < 2**32:
        raise GeobenchError(f"The seed must lie between 0 and {2**32 - 1}, not {seed}.")
    return Runtime(chosen, cast(Precision, precision), seed, compile, deterministic)


def hardware_name(device: str) -> str:
    several = f"{distributed.available()} x " * (distributed.available() > 1)
    if device.startswith("cuda"):
        return several + torch.cuda.get_device_name(device)
    processor = _processor().get("model name") or platform.processor() or platform.machine()
    threads = torch.get_num_threads()
    return f"{several}{processor}, {threads} thread{'s' * (threads > 1)}" if device == "cpu" else f"{processor}, MPS"


@cache
def _processor() -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo")
    return dict(re.findall(r"^(.+?)\s*: (.*)$", cpuinfo.read_text(), re.MULTILINE)) if cpuinfo.exists() else {}


def suggest_bfloat16(runtime: Runtime, seconds_left: float) -> None:
    """Once in a long run in float32, on a processor that has the faster instructions."""
    is_slow = (runtime.device, runtime.precision) == ("cpu", "float32") and seconds_left > _LONG_RUN_SECONDS
    if is_slow and "_bf16" in _processor().get("flags", ""):
        minutes = seconds_left / 60
        warn_once(
            f"This stage has about {minutes:,.0f} minutes left. On this processor, --precision bfloat16 could save "
            f"{minutes * (1 - 1 / _BFLOAT16_GAIN):,.0f} of them where a network takes the time. Scores move slightly.",
            key="bfloat16",
        )


def suggest_compiling(runtime: Runtime, seconds_left: float) -> None:
    if runtime.device.startswith("cuda") and not runtime.compile and seconds_left > _LONG_RUN_SECONDS:
        warn_once(
            f"Training has about {seconds_left / 60:,.0f} minutes left. With small batches, --compile can save two "
            "thirds of them. Stop and repeat the command with it, and training resumes.",
            key="compile",
        )


def autocast(runtime: Runtime) -> torch.autocast:
    """The run's precision. Pooling and heads step out of it with `full_precision`."""
    reduced = runtime.precision != "float32"
    dtype = getattr(torch, runtime.precision) if reduced else None
    return torch.autocast(torch.device(runtime.device).type, dtype, enabled=reduced)


def full_precision(tensor: Tensor) -> torch.autocast:
    return torch.autocast(tensor.device.type, enabled=False)


def to_device(values: Tensor | NDArray[Any] | Sequence[NDArray[Any]], runtime: Runtime) -> Tensor:
    """Without waiting for the device. Several arrays are stacked."""
    on_cuda = runtime.device.startswith("cuda")
    if isinstance(values, Sequence):  # straight into page-locked memory, which saves a copy
        kind = torch.from_numpy(np.empty(0, values[0].dtype)).dtype
        tensor = torch.empty((len(values), *values[0].shape), dtype=kind, pin_memory=on_cuda)
        np.stack(values, out=tensor.numpy())
    else:
        tensor = torch.as_tensor(values)
    if on_cuda and tensor.is_cpu:
        return tensor.pin_memory().to(runtime.device, non_blocking=True)
    return tensor.to(runtime.device)


def memory_format(runtime: Runtime) -> torch.memory_format:
    """For training. On MPS, BatchNorm's gradient is wrong for channels-last tensors (pytorch/pytorch#175189)."""
    return torch.contiguous_format if runtime.device == "mps" else torch.channels_last


def compiled[In, Out](
    function: Callable[[In], Out], runtime: Runtime, cuda_graphs: bool = False
) -> Callable[[In], Out]:
    """For inputs of one shape."""
    from torch._dynamo.exc import TorchDynamoException  # torch has no public name for its compiler's errors

    mode = "reduce-overhead" if cuda_graphs and runtime.device.startswith("cuda") else None
    optimised = torch.compile(function, mode=mode, dynamic=False)

    def call(inputs: In) -> Out:
        try:
            return optimised(inputs)
        except TorchDynamoException as error:
            needs = "It needs a C++ compiler, and Triton for a GPU. Install those, or leave out --compile."
            raise GeobenchError(f"torch.compile failed: {first_line(error)}\n{needs}") from error

    return call


@contextmanager
def tuned_backend(runtime: Runtime, training: bool = False) -> Iterator[None]:
    """Inference always repeats exactly. Only a training is long enough to repay cuDNN's trials of its algorithms."""
    with ExitStack() as stack:
        if runtime.device.startswith("cuda"):
            trials, tf32 = training and not runtime.deterministic, runtime.precision != "float32"
            stack.enter_context(torch.cuda.device(runtime.device))
            stack.enter_context(
                torch.backends.cudnn.flags(True, benchmark=trials, deterministic=not trials, allow_tf32=tf32)
            )
        if training and runtime.deterministic:
            stack.enter_context(_deterministic_algorithms())
        yield


@contextmanager
def _deterministic_algorithms() -> Iterator[None]:
    before, warned = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        with patch.dict(os.environ, {"CUBLAS_WORKSPACE_CONFIG": ":4096:8", **os.environ}):  # older torch demands it
            yield
    except RuntimeError as error:
        if "deterministic implementation" not in str(error):
            raise
        operation = first_line(error).split()[0]
        raise GeobenchError(f"torch has no deterministic {operation}. Leave out --deterministic.") from error
    finally:
        torch.use_deterministic_algorithms(before, warn_only=warned)


@contextmanager
def own_random_state() -> Iterator[None]:
    """Methods seed torch's global generators. Afterwards the caller's go on where they were."""
    with torch.random.fork_rng(range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)):
        yield


@contextmanager
def out_of_memory_explained() -> Iterator[None]:
    """torch's error is no `MemoryError`, and on the CPU and MPS it is known only by its text."""
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, torch.OutOfMemoryError) and not re.search("out of memory|can't allocate", str(error)):
            raise
        raise GeobenchError(
            "The device ran out of memory. Finished stages are kept. Lower batch_size or image_size with --set, or "
            "chunk_size where the method has it, or choose a smaller backbone or --precision bfloat16."
        ) from error
