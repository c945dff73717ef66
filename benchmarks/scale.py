"""Times scoring against very large galleries, and rebuilding a large leaderboard. It needs 13 GiB of memory."""

import shutil
import tempfile
import time

import numpy as np
from tabulate import tabulate
from timing import each_in_a_new_process, median_seconds, peak_mebibytes

import geobench
from geobench.commands.score import stored_split
from geobench.results.store import Store
from geobench_plugins.protocols.retrieval import Retrieval


def scoring(shape: tuple[int, int]) -> tuple[str, str, str]:
    rng = np.random.default_rng(0)
    queries, gallery = (rng.random((count, 5120), np.float32) for count in shape)
    started = time.perf_counter()
    Retrieval().evaluate(*stored_split(queries, np.arange(len(queries)) % 701, gallery, np.arange(len(gallery)) // 54))
    seconds = time.perf_counter() - started
    return f"Scoring {shape[0]:,} x {shape[1]:,}, 5,120-d", f"{seconds:.1f} s", f"{peak_mebibytes() / 1024:.1f} GiB"


def leaderboard(count: int) -> tuple[str, str, str]:
    with tempfile.TemporaryDirectory() as out:
        settings = {"backbone": "test_resnet", "pretrained": False, "image_size": 32}
        record = geobench.run(
            "frozen", out=out, settings=settings, perturb=["sdpl-shifts-100", "general-medium"], mlflow=False
        )
        path = Store(out).record_path("demo", record.id)
        for number in range(1, count):
            copy = record.model_copy(update={"id": str(number), "name": f"run {number}", "outcomes": f"{number}.npz"})
            path.with_name(f"{number}.json").write_text(copy.model_dump_json(indent=2))
            shutil.copy(path.with_name(record.outcomes), path.with_name(copy.outcomes))
        return (
            f"A leaderboard of {count:,} records with 13 conditions",
            f"{median_seconds(lambda: geobench.leaderboard(out=out)):.1f} s",
            "",
        )


if __name__ == "__main__":
    jobs = [(scoring, shape) for shape in ((701, 51_355), (701, 513_550), (37_855, 168_000))] + [(leaderboard, 1000)]
    print(tabulate(each_in_a_new_process(jobs), ["Work", "Time", "Peak memory"], "github"))
