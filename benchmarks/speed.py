"""Times geobench beside plain PyTorch, on the GPU if there is one. It needs no network, and a quiet machine."""

import logging
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import plain
import timm
import torch
from methods import PAIRS, TimedLoader, images_of, time_step, untrained
from tabulate import tabulate
from timing import matrix_product_rate, median_seconds, seconds_of, write_jpegs, write_test_folders
from torch.utils.flop_counter import FlopCounterMode

import geobench
from geobench.api import Runtime, images_below
from geobench.commands.score import stored_split
from geobench.engine.devices import choose_runtime, hardware_name
from geobench.engine.threads import keep_freed_memory
from geobench.results.scores import measure
from geobench_plugins.protocols.retrieval import Retrieval

Row = tuple[str, float, float, str]
"""The work, geobench's seconds, the baseline's, and a remark."""
UNTRAINED = {"pretrained": False, "epochs": 0}
AUGMENTATIONS = [
    ("classic", 512, 4),
    ("classic", 256, 8),
    ("rotate_crop", 128, 16),
    ("mccg", 256, 8),
    ("sample4geo", 384, 128),
]
"""Each with the size and the pairs in a step of a recipe that uses it."""


def run(method: str, data: Path, runtime: Runtime, settings: dict | None = None, **options):
    """A whole run from an empty output folder."""
    with tempfile.TemporaryDirectory() as out:
        settings = UNTRAINED | (settings or {})
        return geobench.run(
            method,
            "university1652",
            data=data,
            out=out,
            settings=settings,
            device=runtime.device,
            mlflow=False,
            **options,
        )


def embedding_rows(data: Path, runtime: Runtime) -> Iterator[Row]:
    device, baseline = runtime.device, plain.PlainSdpl().to(runtime.device)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        baseline.eval()(torch.zeros(1, 3, 512, 512, device=device))
    files, rate = [*images_below(folder := data / "test/query_drone")], matrix_product_rate(device)
    theirs = seconds_of(lambda: plain.embed(baseline, folder, 512, True, device)) / len(files)
    for label, own in compiled_or_not(runtime):
        method = untrained("sdpl", own)
        method.load(method.save())
        start = seconds_of(lambda m=method: m.embed(images_of(files[: 4 if device == "cpu" else 64])))
        ours = seconds_of(lambda m=method: m.embed(images_of(files))) / len(files)
        share = 2 * counter.get_total_flops() / 1e9 / ours / rate
        remark = f"{share:.0%} of {rate:,.0f} GFLOP/s" + f"; compiling takes {start:.0f} s" * own.compile
        yield f"SDPL, one file to its descriptor{label}", ours, theirs, remark
    ours, theirs = (
        seconds_of(lambda: run("sdpl", data, runtime)),
        seconds_of(lambda: plain.evaluate(baseline, data, 512, True, device)),
    )
    yield "SDPL, both directions", ours, theirs, f"{len([*images_below(data / 'test')]):,} files"


def training_rows(files: list[Path], runtime: Runtime) -> Iterator[Row]:
    on_cpu = runtime.device == "cpu"
    theirs = median_seconds(plain.training_step(runtime.device), 1 if on_cpu else 30)
    for label, own in compiled_or_not(runtime):
        step = time_step(untrained("sdpl", own), files[: 2 * PAIRS] if on_cpu else files, epochs=3)
        yield (
            f"SDPL, a training step{label}",
            step.wall,
            theirs,
            f"compiling takes {step.first_epoch:.0f} s" * own.compile,
        )


def compiled_or_not(runtime: Runtime) -> Iterator[tuple[str, Runtime]]:
    yield "", runtime
    if runtime.device.startswith("cuda"):
        yield ", compiled", replace(runtime, compile=True)


class Stub(torch.nn.Module):
    """In the network's place, so that only the feeding is left."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {"loss": self.weight * batch["drone"][0, 0, 0, 0]}


def feeding_rows(files: list[Path], runtime: Runtime) -> Iterator[tuple[str, ...]]:
    for augmentation, size, pairs in AUGMENTATIONS:
        settings = {"backbone": "resnet18", "image_size": size, "batch_size": pairs, "augmentation": augmentation}
        method = untrained("lpn", runtime, **settings)
        step = time_step(method, files, Stub(), epochs=4)
        # The meta device computes nothing, which leaves the host's share also where the device is the CPU.
        loader = TimedLoader(files, method.config, Runtime("meta"))
        deque(loader.batches(range(4 * loader.steps_per_epoch)), maxlen=0)
        each = (f"{seconds / (2 * pairs) * 1000:.2f} ms" for seconds in (step.cpu, loader.step().cpu))
        yield augmentation, f"{size} px", *each, f"{2 * pairs / step.wall:,.0f}"


def sample4geo_rows(data: Path, runtime: Runtime) -> Iterator[Row]:
    model = timm.create_model("convnext_base", num_classes=0).to(runtime.device)
    ours, theirs = (
        seconds_of(lambda: run("sample4geo", data, runtime)),
        seconds_of(lambda: plain.evaluate(model, data, 384, False, runtime.device)),
    )
    yield "Sample4Geo, both directions", ours, theirs, ""


def shift_rows(data: Path, runtime: Runtime) -> Iterator[Row]:
    """A CPU takes a small model, on which the overhead weighs more."""
    small = {"backbone": "resnet18", "image_size": 256} if runtime.device == "cpu" else {}
    if small:
        run("sdpl", data, runtime, small)  # to warm it up
    clean, started = run("sdpl", data, runtime, small), time.perf_counter()
    swept = run("sdpl", data, runtime, small, perturb="sdpl-shifts")
    extra, queries = time.perf_counter() - started - clean.timings["total"], swept.data.splits["drone2sat"].queries
    yield "25 shifts", extra, 25 * queries / swept.throughput.images_per_second, "beside 25 embeddings of the queries"


def scoring_rows(device: str) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    centres, drone_places = rng.standard_normal((951, 5120), np.float32), np.arange(51_355) // 54 % 951
    drones = rng.standard_normal((51_355, 5120), np.float32)
    drones += 0.05 * centres[drone_places]
    for queries, places, gallery, gallery_places in (
        (drones[:37_855], drone_places[:37_855], centres, np.arange(951)),
        (centres[:701], np.arange(701), drones, drone_places),
    ):
        arrays = (queries, places, gallery, gallery_places)
        ours = median_seconds(lambda a=arrays: measure(Retrieval(), Retrieval().evaluate(*stored_split(*a))))
        outcomes = Retrieval().evaluate(*stored_split(*arrays))
        intervals = seconds_of(lambda o=outcomes: measure(Retrieval(), o))
        tenth = (
            torch.from_numpy(queries[::10]).to(device),
            places[::10],
            torch.from_numpy(gallery).to(device),
            gallery_places,
        )
        theirs = 10 * seconds_of(lambda a=tenth: plain.score(*a))
        yield f"Scoring {len(queries):,} x {len(gallery):,}", ours, theirs, f"intervals take {intervals:.2f} s"


def main() -> None:
    logging.getLogger("geobench").setLevel(logging.ERROR)
    keep_freed_memory()  # as the command line does
    runtime = choose_runtime()
    places = (3, 1, 12) if runtime.device == "cpu" else (28, 10, 54)
    with tempfile.TemporaryDirectory() as folder:
        data = write_test_folders(Path(folder), *places)
        (folder := data / "training").mkdir()
        files = write_jpegs(folder, 512)
        feeding = [*feeding_rows(files, runtime)]
        parts = (training_rows(files, runtime), embedding_rows(data, runtime), sample4geo_rows(data, runtime))
        rows = []
        for row in chain(*parts, shift_rows(data, runtime), scoring_rows(runtime.device)):
            print(f"{row[0]}: {row[1]:.3g} s, plain {row[2]:.3g} s. {row[3]}", file=sys.stderr)
            rows.append(row)
    print(f"{hardware_name(runtime.device)}, {runtime.precision}, torch {torch.__version__}\n")
    table = [
        (work, f"{ours:.3g} s", f"{theirs:.3g} s", f"{theirs / ours:.2f}", remark)
        for work, ours, theirs, remark in rows
    ]
    print(tabulate(table, ["Work", "geobench", "Plain", "Times faster", ""], "github", disable_numparse=True))
    headings = ["Augmentation", "Input", "CPU time for an image", "Without the device's share", "Images a second"]
    print(f"\nWith a stub for the network:\n\n{tabulate(feeding, headings, 'github', disable_numparse=True)}")


if __name__ == "__main__":
    main()
