"""Timing helpers, test pictures, and the yardstick for embedding speed."""

import multiprocessing
import resource
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from geobench.engine.layers import linear
from geobench.engine.threads import map_quick


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def median_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """After one call to warm it up."""
    work()
    return statistics.median(seconds_of(work) for _ in range(repeats))


def matrix_product_rate(device: str = "cpu", side: int = 4096) -> float:
    """GFLOP/s: a GPU's in half precision, or the CPU's in float32 with the fastest of its three libraries."""
    matrix = np.random.default_rng(0).standard_normal((side, side), np.float32)
    tensor = torch.from_numpy(matrix)
    if device != "cpu":
        half = tensor.to(device, torch.float16)
        seconds = median_seconds(lambda: [(half @ half)[0, 0].clone() for _ in range(100)][-1].item()) / 100
        return 2 * side**3 / 1e9 / seconds
    products = (lambda: matrix @ matrix, lambda: tensor @ tensor, lambda: linear(tensor, tensor))
    return 2 * side**3 / 1e9 / min(map(median_seconds, products))


def write_jpegs(folder: Path, count: int) -> list[Path]:
    """512 px files with detail at every scale, at least as costly to decode as aerial photos."""

    def write(index: int) -> Path:
        coarse = Image.fromarray(np.random.default_rng(index).integers(0, 256, (128, 128, 3), dtype=np.uint8))
        coarse.resize((512, 512), Image.Resampling.BICUBIC).save(file := folder / f"{index}.jpg", quality=90)
        return file

    return [*map_quick(write, range(count))]


def write_test_folders(root: Path, queried: int, distractors: int, views: int) -> Path:
    """University-1652 in small. As there, every query is in a gallery too."""
    files = iter(write_jpegs(root, (queried + distractors) * (1 + views)))
    for place in range(queried + distractors):
        for number, view in enumerate(["satellite"] + ["drone"] * views):
            source = next(files)
            for role in ("gallery", "query")[: 1 + (place < queried)]:
                (folder := root / f"test/{role}_{view}/{place:04d}").mkdir(parents=True, exist_ok=True)
                shutil.copy(source, folder / f"{number}.jpg")
    return root


def peak_mebibytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def each_in_a_new_process(jobs: list[tuple[Callable, object]]) -> list:
    """So that each has its own peak memory."""
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        return [pool.apply(function, [argument]) for function, argument in jobs]
