"""Times each cross-view method at its published size, from files, against the machine's matrix-product rate."""

import statistics
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import torch
from tabulate import tabulate
from timing import matrix_product_rate, median_seconds, write_jpegs
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from geobench.api import Method, Runtime, Sample, Training
from geobench.engine.images import ImageList, PerturbedSample
from geobench.pipeline.settings import lay_settings

METHODS = ("instance", "lpn", "fsra", "fsra/published", "mccg", "sample4geo", "sdpl", "sdpl/released")
PAIRS, STEPS = 4, 4


def trained_method(label: str, folder: Path, runtime: Runtime, steps: int = STEPS) -> tuple[Method, ImageList, float]:
    """The method after a few steps on generated files, those files, and the seconds that a step took."""
    name, _, preset = label.partition("/")
    settings = {"pretrained": False, "batch_size": PAIRS, "epochs": steps}
    method, starts = lay_settings(name, runtime, preset or None, settings).build(), []
    files = write_jpegs(folder, 2 * PAIRS)
    samples = [Sample(f.name, ("satellite", "drone")[n % 2], str(n // 2), f) for n, f in enumerate(files)]
    images, make_objective = ImageList([PerturbedSample(sample) for sample in samples]), method.objective

    def timed_objective(places):
        objective = make_objective(places)
        objective.register_forward_pre_hook(lambda *_: starts.append(time.perf_counter()))
        return objective

    method.objective = timed_objective
    method.fit(Training(samples, images, folder / label.replace("/", "-")))
    step = statistics.median(later - earlier for earlier, later in pairwise([*starts[1:], time.perf_counter()]))
    return method, images, step


def time_method(label: str, folder: Path, rate: float) -> list[str]:
    method, images, step = trained_method(label, folder, Runtime())
    size = method.config.image_size
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        method.network.eval()(torch.zeros(1, size, size, 3, dtype=torch.uint8))
    least = counter.get_total_flops() / 1e9 / rate
    method.load(method.save())
    each = median_seconds(lambda: method.embed(images), repeats=1) / len(images)
    passes = 1 + method.config.flip
    return [
        label,
        f"{size} px",
        f"{each:.3f} s ({passes * least / each:.0%})",
        f"{step:.2f} s ({3 * 2 * PAIRS * least / step:.0%})",
    ]


def main() -> None:
    rate = matrix_product_rate()
    with tempfile.TemporaryDirectory() as folder:
        rows = [time_method(label, Path(folder), rate) for label in sys.argv[1:] or METHODS]
    print(f"In brackets, the share of {rate:.0f} GFLOP/s. A training step counts as three passes.\n")
    print(tabulate(rows, ["Method", "Input", "File to descriptor", f"Step of {PAIRS} pairs"], "github"))


if __name__ == "__main__":
    main()
