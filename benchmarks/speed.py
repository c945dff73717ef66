"""Times geobench beside plain PyTorch, on the GPU if there is one. It needs no network, and a quiet machine."""

import logging
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import plain
import timm
import torch
from methods import trained_method
from tabulate import tabulate
from timing import matrix_product_rate, median_seconds, write_test_folders
from torch.utils.flop_counter import FlopCounterMode

import geobench
from geobench.api import Runtime, Sample, images_below
from geobench.commands.score import stored_split
from geobench.engine.devices import choose_runtime, hardware_name
from geobench.engine.images import ImageList, PerturbedSample
from geobench.engine.threads import keep_freed_memory
from geobench.results.scores import measure
from geobench_plugins.protocols.retrieval import Retrieval

Row = tuple[str, float, float, str]
"""The work, geobench's seconds, the baseline's, and a remark."""
UNTRAINED = {"pretrained": False, "epochs": 0}


def once(work) -> float:
    return median_seconds(work, repeats=1, warm_up=False)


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


def sdpl_rows(data: Path, runtime: Runtime) -> Iterator[Row]:
    device, on_cpu = runtime.device, runtime.device == "cpu"
    method, warm_up, step = trained_method("sdpl", data, runtime, steps=3 if on_cpu else 60)
    method.load(method.save())
    baseline = plain.PlainSdpl().to(device)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        baseline.eval()(torch.zeros(1, 3, 512, 512, device=device))
    files = [*images_below(folder := data / "test/query_drone")]
    images = ImageList([PerturbedSample(Sample("", "", "", file)) for file in files])
    method.embed(warm_up if on_cpu else images)
    ours, theirs = once(lambda: method.embed(images)), once(lambda: plain.embed(baseline, folder, 512, True, device))
    rate = matrix_product_rate(device)
    share = 2 * counter.get_total_flops() / 1e9 * len(files) / ours / rate
    yield (
        "SDPL, one file to its descriptor",
        ours / len(files),
        theirs / len(files),
        f"{share:.0%} of {rate:,.0f} GFLOP/s",
    )
    ours, theirs = (
        once(lambda: run("sdpl", data, runtime)),
        once(lambda: plain.evaluate(baseline, data, 512, True, device)),
    )
    yield "SDPL, both directions", ours, theirs, f"{len([*images_below(data / 'test')]):,} files"
    yield "SDPL, a training step", step, median_seconds(plain.training_step(device), 1 if on_cpu else 30), ""


def sample4geo_row(data: Path, runtime: Runtime) -> Row:
    model = timm.create_model("convnext_base", num_classes=0).to(runtime.device)
    ours, theirs = (
        once(lambda: run("sample4geo", data, runtime)),
        once(lambda: plain.evaluate(model, data, 384, False, runtime.device)),
    )
    return "Sample4Geo, both directions", ours, theirs, ""


def shift_row(data: Path, runtime: Runtime) -> Row:
    """A CPU takes a small model, on which the overhead weighs more."""
    small = {"backbone": "resnet18", "image_size": 256} if runtime.device == "cpu" else {}
    run("sdpl", data, runtime, small)
    clean, started = run("sdpl", data, runtime, small), time.perf_counter()
    swept = run("sdpl", data, runtime, small, perturb="sdpl-shifts")
    extra, queries = time.perf_counter() - started - clean.timings["total"], swept.data.splits["drone2sat"].queries
    return "25 shifts", extra, 25 * queries / swept.throughput.images_per_second, "beside 25 embeddings of the queries"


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
        intervals = once(lambda o=outcomes: measure(Retrieval(), o))
        tenth = (
            torch.from_numpy(queries[::10]).to(device),
            places[::10],
            torch.from_numpy(gallery).to(device),
            gallery_places,
        )
        theirs = 10 * once(lambda a=tenth: plain.score(*a))
        yield f"Scoring {len(queries):,} x {len(gallery):,}", ours, theirs, f"intervals take {intervals:.2f} s"


def main() -> None:
    logging.getLogger("geobench").setLevel(logging.ERROR)
    keep_freed_memory()  # as the command line does
    runtime = choose_runtime()
    places = (3, 1, 12) if runtime.device == "cpu" else (70, 25, 54)
    with tempfile.TemporaryDirectory() as folder:
        data = write_test_folders(Path(folder), *places)
        rows = [*sdpl_rows(data, runtime), sample4geo_row(data, runtime), shift_row(data, runtime)]
    rows += scoring_rows(runtime.device)
    print(f"{hardware_name(runtime.device)}, {runtime.precision}, torch {torch.__version__}\n")
    table = [
        (work, f"{ours:.3g} s", f"{theirs:.3g} s", f"{theirs / ours:.2f}", remark)
        for work, ours, theirs, remark in rows
    ]
    print(tabulate(table, ["Work", "geobench", "Plain", "Times faster", ""], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
