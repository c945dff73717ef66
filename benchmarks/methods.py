"""Times each cross-view method at its published size, from files, against the machine's matrix-product rate."""

import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import torch
from tabulate import tabulate
from timing import matrix_product_rate, median_seconds, write_jpegs
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from geobench.api import Method, Runtime, Sample, Training
from geobench.engine.images import ImageList, PerturbedSample
from geobench.engine.threads import keep_freed_memory
from geobench.engine.trainer import Batch, train
from geobench.pipeline.settings import lay_settings
from geobench.training.loader import PairLoader
from geobench.training.pairs import TrainedConfig

METHODS = ("instance", "lpn", "fsra", "fsra/published", "mccg", "sample4geo", "sdpl", "sdpl/released", "qdfl")
PAIRS = 4


class Step(NamedTuple):
    """The seconds that a training step takes after the first epoch."""

    wall: float
    cpu: float
    first_epoch: float
    """The whole of it, with any compiling."""


class TimedLoader(PairLoader):
    def __init__(self, files: list[Path], config: TrainedConfig, runtime: Runtime) -> None:
        """Each two files are a place."""
        samples = [Sample(file.name, ("satellite", "drone")[n % 2], str(n // 2)) for n, file in enumerate(files)]
        super().__init__(Training(samples, images_of(files), Path()), config, runtime)

    def step(self) -> Step:
        walls, cpus = ([end - start for start, end in pairwise(own)] for own in zip(*self.moments, strict=True))
        return Step(*(statistics.median(own[1:]) / self.steps_per_epoch for own in (walls, cpus)), walls[0])

    def batches(self, steps: range) -> Iterator[Batch]:
        """The trainer waits for the device at the end of each epoch, so those moments are noted."""
        self.moments = [(time.perf_counter(), time.process_time())]
        for done, batch in enumerate(super().batches(steps), 1):
            yield batch
            if done % self.steps_per_epoch == 0:
                self.moments.append((time.perf_counter(), time.process_time()))


def untrained(label: str, runtime: Runtime, **settings: object) -> Method:
    name, _, preset = label.partition("/")
    settings = {"pretrained": False, "batch_size": PAIRS, "epochs": 0} | settings
    (method := lay_settings(name, runtime, preset or None, settings).build()).fit(None)
    return method


def images_of(files: list[Path]) -> ImageList:
    return ImageList([PerturbedSample(Sample("", "", "", file)) for file in files])


def time_step(method: Method, files: list[Path], objective: torch.nn.Module | None = None, epochs: int = 4) -> Step:
    """By default the objective is the method's own, with as many classes as University-1652 has."""
    config, objective = method.config.model_copy(update={"epochs": epochs}), objective or method.objective(701)
    loader = TimedLoader(files, config, method.runtime)
    with tempfile.TemporaryDirectory() as folder:
        train(objective, [], loader, config, method.runtime, Path(folder), fixed_shapes=True)
    return loader.step()


def time_method(label: str, files: list[Path]) -> list[str]:
    method, images = untrained(label, Runtime(), **({"test_scale": 1} if label == "qdfl" else {})), images_of(files)
    rate = partial(matrix_product_rate, side=2048)  # before and after each timing, since a shared machine drifts
    size, rates = method.config.image_size, [rate()]
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        method.network.eval()(torch.zeros(1, size, size, 3, dtype=torch.uint8))
    step = time_step(method, files, epochs=2).wall  # after the count, since it swaps in cheaper layers
    method.load(method.save())
    rates.append(rate())
    each = median_seconds(lambda: method.embed(images), repeats=1) / len(images)
    rates.append(rate())
    in_step, in_embedding = (counter.get_total_flops() / 1e9 / statistics.mean(own) for own in pairwise(rates))
    passes = 1 + method.config.flip
    return [
        label,
        f"{size} px",
        f"{each:.3f} s ({passes * in_embedding / each:.0%})",
        f"{step:.2f} s ({3 * 2 * PAIRS * in_step / step:.0%})",
    ]


def main() -> None:
    keep_freed_memory()  # as the command line does
    with tempfile.TemporaryDirectory() as folder:
        files = write_jpegs(Path(folder), 2 * PAIRS)
        rows = [time_method(label, files) for label in sys.argv[1:] or METHODS]
    print("In brackets, the share of the matrix-product rate. A training step counts as three passes.\n")
    print(tabulate(rows, ["Method", "Input", "File to descriptor", f"Step of {PAIRS} pairs"], "github"))


if __name__ == "__main__":
    main()
