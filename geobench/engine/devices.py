"""Choosing a device and a precision, and computing with them."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast, get_args

import torch

from geobench.api import GeobenchError, Runtime
from geobench.api.errors import unknown_name
from geobench.api.method import Precision
from geobench.engine import distributed


def choose_runtime(device: str | None = None, precision: str | None = None, seed: int = 0) -> Runtime:
    """By default CUDA, then MPS, then the CPU; half precision on CUDA and float32 elsewhere."""
    available = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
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
    return Runtime(chosen, cast(Precision, precision), seed)


def hardware_name(device: str) -> str:
    several = f"{distributed.available()} x " * (distributed.available() > 1)
    if device.startswith("cuda"):
        return several + torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    processor = next(models, platform.processor() or platform.machine())
    threads = torch.get_num_threads()
    return f"{several}{processor}, {threads} thread{'s' * (threads > 1)}" if device == "cpu" else f"{processor}, MPS"


def autocast(runtime: Runtime) -> torch.autocast:
    """The run's precision. Pooling and heads step out of it with `full_precision`."""
    reduced = runtime.precision != "float32"
    dtype = getattr(torch, runtime.precision) if reduced else None
    return torch.autocast(torch.device(runtime.device).type, dtype, enabled=reduced)


def full_precision(tensor: torch.Tensor) -> torch.autocast:
    return torch.autocast(tensor.device.type, enabled=False)


def to_device(tensor: torch.Tensor, runtime: Runtime) -> torch.Tensor:
    if runtime.device.startswith("cuda"):
        return tensor.pin_memory().to(runtime.device, non_blocking=True)
    return tensor.to(runtime.device)


@contextmanager
def tuned_backend(runtime: Runtime) -> Iterator[None]:
    """Backend settings for a long run of equally shaped batches."""
    if runtime.device.startswith("cuda"):
        allow_tf32 = runtime.precision != "float32"
        with torch.cuda.device(runtime.device), torch.backends.cudnn.flags(True, benchmark=True, allow_tf32=allow_tf32):
            yield
    else:
        yield


@contextmanager
def own_random_state() -> Iterator[None]:
    """Methods seed torch's global generators. Afterwards the caller's go on where they were."""
    with torch.random.fork_rng(range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)):
        yield
