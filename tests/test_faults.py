import errno
import os
import random
import struct
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from mlflow import MlflowClient
from PIL import Image

import geobench
from fakes import write_university1652
from geobench.api import GeobenchError, Runtime
from geobench.engine import inference, trainer
from geobench.pipeline import model
from geobench.reports.tracking import embedded_uri
from geobench.results.store import Store
from geobench_plugins.perturbations.shift import Shift
from helpers import TINY, TINY_SDPL, run_tiny, set_flags
from processes import FORKS, cli


def mlflow_runs():
    client = MlflowClient(embedded_uri(Store()))
    return client.search_runs([client.get_experiment_by_name("university1652").experiment_id])


def run_with_frequent_saves(data, out):
    trainer.SECONDS_BETWEEN_SAVES, model._CPU_SHARD = 0, 2
    run_tiny("sdpl", data, settings={"epochs": 6}, out=out, perturb="sdpl-shifts-100")


def test_a_run_killed_at_ten_random_moments_ends_with_the_undisturbed_scores(tmp_path):
    data, rng = write_university1652(tmp_path / "data", test=12), random.Random(0)

    def start(out):
        process = FORKS.Process(target=run_with_frequent_saves, args=(data, tmp_path / out))
        process.start()
        return process

    def progress():
        try:
            return {(path, path.stat().st_mtime_ns) for path in tmp_path.glob("killed/cache/[td]*/**/[!.]*.*")}
        except FileNotFoundError:
            return progress()

    stages = set()
    for _ in range(10):  # each kill comes a random while after a few more saves, so that they spread over the run
        process = start("killed")
        for _ in range(rng.randint(1, 4)):
            before = progress()
            while process.is_alive() and progress() == before:
                time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.01))
        process.kill()
        process.join()
        assert process.exitcode == -9
        stages.add("embedding" if any(tmp_path.glob("killed/checkpoints/*.safetensors")) else "training")
    for out in ("killed", "undisturbed"):
        start(out).join()
    (killed,), (undisturbed,) = (Store(tmp_path / out).records() for out in ("killed", "undisturbed"))
    assert stages == {"training", "embedding"}
    assert (killed.scores, killed.weights.digest) == (undisturbed.scores, undisturbed.weights.digest)
    assert killed.images_embedded < undisturbed.images_embedded


def test_four_first_runs_share_a_new_folder(university):
    command = ["run", "--method", "frozen", "--task", "university1652", "--data", university]
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(cli, *command, *set_flags(TINY | {"image_size": size})) for size in (32, 40, 48, 56)]
    assert [run.result().returncode for run in runs] == [0] * 4
    ids = {record.id for record in Store().records()}
    assert {run.data.tags["record"] for run in mlflow_runs() if run.info.status == "FINISHED"} == ids
    assert sum(name in Path("geobench-out/leaderboards/university1652.md").read_text() for name in ids) == 4


@pytest.mark.parametrize("call", ["create_run", "log_batch"])
def test_ctrl_c_leaves_no_mlflow_run_running(university, monkeypatch, call):
    original = getattr(MlflowClient, call)

    def interrupted(*arguments):
        original(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(MlflowClient, call, interrupted)
        run_tiny("frozen", university, mlflow=True)
    assert [run.info.status for run in mlflow_runs()] == ["KILLED"]
    run_tiny("frozen", university, mlflow=True)
    assert [run.info.status for run in mlflow_runs()] == ["FINISHED"]


def test_a_disk_that_fills_at_any_write_leaves_nothing_half_written(university, monkeypatch):
    expected, fsync, failures = run_tiny("frozen", university, out="expected").scores, os.fsync, 0
    for room in range(30):
        writes = iter(range(room))

        def filling(descriptor, writes=writes):
            if next(writes, None) is None:
                os.ftruncate(descriptor, 10)
                raise OSError(errno.ENOSPC, "No space left on device")
            fsync(descriptor)

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", filling)
            try:
                run_tiny("frozen", university, out=str(room))
                break
            except OSError as error:
                failures += Path(error.filename).is_relative_to(Path(str(room)).absolute())
        assert not list(Path(str(room)).rglob("*.partial"))
        assert all(record.scores == expected for record in Store(str(room)).records())
        assert run_tiny("frozen", university, out=str(room)).scores == expected
    assert failures == room > 8


def test_running_out_of_device_memory_lowers_the_batch():
    images = np.random.default_rng(0).integers(0, 256, (7, 4, 4, 3), dtype=np.uint8)

    def network(most):
        def forward(batch):
            if len(batch) > most:
                raise torch.OutOfMemoryError
            return batch[:, 0, 0].float()

        return forward

    roomy, tight = (inference.run_network(network(most), [images], True, Runtime()) for most in (14, 3))
    np.testing.assert_array_equal(tight, roomy)
    with pytest.raises(GeobenchError, match="Lower image_size"):
        inference.run_network(network(1), [images], True, Runtime())


def test_sync_sends_each_record_once(university):
    records = [run_tiny("frozen", university, seed=seed, mlflow=seed == 0) for seed in range(3)]
    assert geobench.sync() == geobench.sync() == 3
    assert sorted(run.data.tags["record"] for run in mlflow_runs()) == sorted(record.id for record in records)
    with pytest.raises(GeobenchError, match="Not all records"):
        geobench.sync(tracking_uri="nonsense://store")


def test_the_cache_is_shown_and_cleared_but_never_under_a_run(university):
    record = run_tiny("lpn", university)
    assert {use.stage for use in geobench.cache() if use.bytes} >= {"descriptors", "outcomes"}
    with Store().lock("some-run"):
        assert "A run is using" in cli("cache", "--clear").stderr
    assert cli("cache", "--clear").returncode == 0
    assert not any(use.files for use in geobench.cache())
    assert run_tiny("lpn", university) == record
    assert Path("geobench-out", record.weights.checkpoint).exists()


def test_a_perturbed_image_is_changed_and_resized_once(university, monkeypatch):
    seen, apply = [], Shift.apply
    monkeypatch.setattr(Shift, "apply", lambda self, image, rng: seen.append(image.shape) or apply(self, image, rng))
    run_tiny("frozen", university, perturb="shift:x=100")
    assert seen == [(64, 64, 3)] * 12


CAPPED = """
import resource, sys
import numpy as np
import geobench
from geobench.api import GeobenchError, Method
import geobench.commands.embed, geobench.commands.run

class Wide(Method):
    def embed(self, images):
        return np.ones((len(images), 10_000_000), np.float32)

in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**29,) * 2)
for attempt in (
    lambda: geobench.embed(Wide, "huge.bmp"),
    lambda: geobench.embed(Wide, sys.argv[1]),
    lambda: geobench.score("wide.npz"),
    lambda: geobench.check(task="places", data="long.csv"),
):
    try:
        attempt()
    except GeobenchError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is read from /proc")
def test_what_is_past_a_limit_is_refused_within_half_a_gibibyte(university):
    Image.new("RGB", (4, 4)).save("huge.bmp")
    header = Path("huge.bmp").read_bytes()
    Path("huge.bmp").write_bytes(header[:18] + struct.pack("<ii", 30_000, 20_000) + header[26:])
    with zipfile.ZipFile("wide.npz", "w") as archive, archive.open("query_f.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (1000, 300_000)})
    Path("long.csv").write_text("path,place,view\n" + "a.png,1,drone\n" * 5_000_001)
    Path("capped.py").write_text(CAPPED)
    done = subprocess.run(
        [sys.executable, "capped.py", university],
        capture_output=True,
        text=True,
        env=os.environ | {"MALLOC_ARENA_MAX": "1"},
    )
    lines = done.stdout.splitlines()
    assert len(lines) == 4, done.stderr
    for line, words in zip(lines, ("huge.bmp", "10,000,000 values", "300,000 values", "long.csv"), strict=True):
        assert words in line
        assert "past the limit" in line


def test_clearing_the_cache_keeps_unfinished_training_unless_it_is_named(university, monkeypatch):
    def save_and_stop(*arguments, save=trainer._save):
        save(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(trainer, "_save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        run_tiny("lpn", university)
    geobench.cache(clear=True)
    assert geobench.cache("training")[0].files == 1
    assert "resumes" in run_tiny("lpn", university, dry_run=True).cached["weights"]
    geobench.cache("training", clear=True)
    assert geobench.cache("training")[0].files == 0


def test_clearing_the_cache_deletes_only_what_geobench_wrote(university):
    names = ["cache/features/mine.npy", "cache/descriptors/a/b.npz", "cache/training/run1/last.pt", ".notes.partial"]
    for file in (Path("project", name) for name in names):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")
    with pytest.raises(GeobenchError, match="not an output folder"):
        geobench.cache(clear=True, out="project")
    run_tiny("frozen", university, out="project")
    for stage in (None, "training"):
        geobench.cache(stage, clear=True, out="project")
    assert [Path("project", name).read_text() for name in names] == ["mine"] * 4
    assert [path.name for path in Path("project/cache").rglob("*.np?")].count("throughput.npz") == 0


HOST = """
import ctypes, os, sys
import cv2, sklearn, timm, torch._dynamo, torch
from PIL import Image

def state():
    return Image.MAX_IMAGE_PIXELS, dict(os.environ), list(sys.path), torch.get_rng_state().tolist()

class Library(ctypes.CDLL):
    def __getattr__(self, name):
        assert name != "mallopt"
        return super().__getattr__(name)

ctypes.CDLL = Library
del os.environ["MLFLOW_DISABLE_TELEMETRY"]
Image.MAX_IMAGE_PIXELS = 100
before = state()
import geobench
geobench.load_plugin("plugins/own.py")
geobench.run("lpn", "university1652", data=sys.argv[1], settings=eval(sys.argv[2]))
assert {finding.status for finding in geobench.check("own")} == {"pass"}
after = state()
assert after == before, [index for index in range(4) if after[index] != before[index]]
"""


def test_a_run_leaves_the_callers_process_as_it_was(university):
    Path("plugins").mkdir()
    Path("plugins/beside.py").write_text("SIZE = 4")
    Path("plugins/own.py").write_text(
        "from geobench.api import *\nclass Own(Method):\n def embed(self, images):\n  from beside import SIZE\n"
        "  return [images.read(n, SIZE).ravel() for n in range(len(images))]\n"
        "@hookimpl\ndef register_methods(register): register('own', Own)"
    )
    done = subprocess.run([sys.executable, "-c", HOST, university, str(TINY_SDPL)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "with cpu" in done.stderr or "with cuda" in done.stderr
