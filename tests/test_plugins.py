import json
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient
from sklearn.metrics import roc_auc_score

import geobench
from geobench.api import Dataset, GeobenchError, Perturbation, Sample, Split
from geobench.reports.tracking import embedded_uri
from geobench.results.store import Store
from helpers import Thumbnail
from processes import printed, python

ROOT = Path(__file__).parents[1]


pytestmark = pytest.mark.usefixtures("own_registry")


class Invert(Perturbation):
    views, roles, stage = ("drone",), ("query",), "native"

    def apply(self, image, rng):
        return 255 - image


@pytest.mark.parametrize(
    "entry", geobench.list("methods") + geobench.list("perturbations"), ids=lambda entry: entry.name
)
def test_the_built_ins_conform(entry):
    findings = geobench.check(entry.name)
    assert len(findings) >= 3
    assert [finding for finding in findings if finding.status != "pass"] == []


class OneRowShort(Thumbnail):
    def embed(self, images):
        return super().embed(images)[1:]


class Unseeded(Thumbnail):
    def save(self):
        return {"noise": np.random.default_rng().random(3)}


class Forgetful(Thumbnail):
    gain = 1

    def fit(self, training):
        self.gain = 2

    def embed(self, images):
        return self.gain * super().embed(images)


class CentredOnItsBatch(Thumbnail):
    def embed(self, images):
        return (rows := super().embed(images)) - rows.mean(axis=0)


class Floats(Invert):
    def apply(self, image, rng):
        return image / 2


class OwnDice(Invert):
    def apply(self, image, rng):
        return np.random.default_rng().permutation(image)


@pytest.mark.parametrize(
    ("faulty", "check"),
    [
        (OneRowShort, "shapes"),
        (Unseeded, "determinism"),
        (Forgetful, "save and load"),
        (CentredOnItsBatch, "independence of batch size and order"),
        (Floats, "shapes"),
        (OwnDice, "determinism"),
    ],
)
def test_each_check_finds_its_fault_alone(faulty, check):
    assert [finding.check for finding in geobench.check(faulty) if finding.status == "fail"] == [check]


def test_the_example_package_installs_and_runs(tmp_path):
    source = shutil.copytree(ROOT / "examples/geobench-example", tmp_path / "source")
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--target", tmp_path / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    script = """
import geobench
for name in ("eigen-thumbnail", "nearest-colour", "turn-and-compare", "tint", "quilts"):
    assert {finding.status for finding in geobench.check(name)} == {"pass"}, name
assert geobench.run("eigen-thumbnail", "quilts", perturb="tints", mlflow=False).retention[0].value > 50
assert geobench.run("nearest-colour", "demo-categories", mlflow=False).score("map", "test").value > 60
"""
    done = python(f"import sys; sys.path.append('site')\n{script}")
    assert done.returncode == 0, done.stderr

    command = partial(printed, env={"PYTHONPATH": "site"})
    methods = ["eigen-thumbnail", "turn-and-compare"]
    command("sweep", *(f"--method={name}" for name in methods), "--task", "quilts-verification", "--task", "quilts")
    plain, reranked = sorted(Store().records("quilts-verification"), key=lambda record: record.name)
    area, outcomes = reranked.score("roc_auc", "drone2sat"), Store().outcomes(reranked, "drone2sat")
    assert area.low < area.value == pytest.approx(100 * roc_auc_score(outcomes["same"], outcomes["similarity"]))
    board = command("leaderboard", "--task", "quilts-verification")
    assert re.search(r"ROC AUC +\| EER.*\n.*\n\| 1 +\| turn-and-compare.*\n\| 2", board)
    compared = json.loads(command("compare", *methods, "--task", "quilts-verification", "--json"))["differences"]
    assert [row["metric"] for row in compared] == ["roc_auc", "equal_error_rate"]
    assert compared[0]["difference"] == pytest.approx(plain.scores[0].value - area.value)
    assert geobench.compare(*methods[::-1], task="quilts").differences[0].low > 0
    page = Path(command("report", "--task", "quilts-verification").splitlines()[0]).read_text()
    assert "EER" in page and "leaves out" not in page
    client = MlflowClient(embedded_uri(Store()))
    runs = client.search_runs([client.get_experiment_by_name("quilts-verification").experiment_id])
    assert max(run.data.metrics["drone2sat/roc_auc"] for run in runs) == area.value


def test_classes_and_a_task_file_go_straight_into_run(university):
    class Pairs(Dataset):
        def train(self):
            return []

        def test(self):
            files = sorted(university.glob("test/query_satellite/*/*"))
            return {
                "own": Split(*([Sample(f.name, view, f.stem, f) for f in files] for view in ("drone", "satellite")))
            }

    record = geobench.run(Thumbnail, Pairs, perturb=Invert, mlflow=False)
    assert (record.name, record.task.name) == ("thumbnail", "pairs")
    assert [record.score("recall_at_1", "own", condition).value for condition in ("clean", "invert")] == [100, 0]
    Path("mine.toml").write_text('version = 3\nsummary = "Mine"\nprotocol = "retrieval"\ndataset = "pairs"')
    assert geobench.run(Thumbnail, "mine.toml", mlflow=False).task.version == 3


def test_a_class_redefined_in_a_notebook_never_gets_its_old_score(university):
    scores = []
    for sign in ("", "0 *"):
        cell = {"__name__": "notebook_cell", "Thumbnail": Thumbnail}
        exec(f"class Mine(Thumbnail):\n def embed(self, images): return {sign} super().embed(images)", cell)
        scores.append(geobench.run(cell["Mine"], "university1652", data=university, mlflow=False).scores[0].value)
    assert scores == [100, 0]


def test_editing_a_plugin_recomputes_only_its_own_stage(university):
    method = (
        "from geobench.api import *\nclass Mine(Method):\n def embed(self, images):\n"
        "  return [images.read(n, SIZE).ravel() - 127.5 for n in range(len(images))]\n"
        "@hookimpl\ndef register_methods(register): register('mine', Mine)\nSIZE = "
    )
    change = (
        "from geobench.api import *\nclass Dim(Perturbation):\n"
        " views, roles, stage = ('drone',), ('query',), 'native'\n"
        " def apply(self, image, rng): return image // TIMES\n"
        "@hookimpl\ndef register_perturbations(register): register('dim', Dim)\nTIMES = "
    )
    embedded = []
    Path("plugins").mkdir()
    for size, times in ((4, 2), (4, 30), (10, 30)):
        Path("method.py").write_text(f"{method}{size}")
        Path("plugins/json.py").write_text(f"{change}{times}")  # it must not replace the library
        options = ["--plugin", "method.py", "--plugin", "plugins/json.py", "--perturb", "dim", "--no-mlflow"]
        printed("run", "--method", "mine", "--task", "university1652", "--data", university, *options)
        embedded.append(max(Store().records(), key=lambda record: record.created).images_embedded)
    assert embedded == [24 + 12, 12, 24 + 12]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import absent_library", "failed to import: ModuleNotFoundError"),
        ("x = 1", "registers nothing"),
        ("from geobench.api import *\n@hookimpl\ndef register_method(register): pass", "register_method"),
        (
            "from geobench.api import *\n@hookimpl\ndef register_methods(register): register('sdpl', Method)",
            r"both geobench_plugins and .*faulty\.py",
        ),
    ],
)
def test_a_faulty_plugin_file_is_named(source, message):
    Path("faulty.py").write_text(source)
    with pytest.raises(GeobenchError, match=message):
        geobench.load_plugin("faulty.py")
        geobench.run("sdpl")
