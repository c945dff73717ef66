"""What makes two runs the same, and that nothing else ever gets an old result."""

import functools
import json
import os
import pkgutil
import re
import shutil
import sys
import textwrap
import threading
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import geobench
from fakes import write_picture, write_ucmerced
from geobench.api import Config, Dataset, GeobenchError, Method, Perturbation, Sample, Split
from geobench.identity import code_of, library_versions, read_source
from helpers import TINY_SDPL, Thumbnail, run_tiny, save_backbone, set_flags, thumbnails, values
from processes import cli

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.usefixtures("own_registry")


def run(method, data, **options):
    return geobench.run(method, "university1652", data=data, mlflow=False, device="cpu", **options)


def board_rows(out="geobench-out", task="university1652"):
    first_table = Path(out, f"leaderboards/{task}.md").read_text().split("\n## ")[1].split("###")[0]
    return re.findall(r"^\| \d.*", first_table, re.M)


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def test_a_refactoring_keeps_a_finished_run_and_other_arithmetic_does_not(university, tmp_path):
    for package in ("geobench", "plugins/geobench_plugins", "tasks/geobench_tasks"):
        shutil.copytree(ROOT / package, f"tree/{Path(package).name}", ignore=shutil.ignore_patterns("*.pyc"))
    environment = {"PYTHONPATH": str(tmp_path / "tree"), "PYTHONDONTWRITEBYTECODE": "1"}

    def repeat():
        options = ["--task", "university1652", "--data", university, "--no-mlflow", "--json", *set_flags(TINY_SDPL)]
        done = cli("run", "--method", "sdpl", *options, env=environment)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), done.stderr

    first = run_tiny("sdpl", university, seed=1) and run_tiny("sdpl", university)
    edit("tree/geobench/engine/trainer.py", "Try a lower lr.", "Lower the rate.")
    edit("tree/geobench/training/loader.py", "Lower batch_size.", "Take fewer.")
    edit("tree/geobench/api/config.py", "def read_toml(", "def unused(): ...\n\n\ndef read_toml(")
    edit("tree/geobench/results/store.py", "arrays", "named_arrays")
    edit("tree/geobench/results/store.py", "save_named_arrays", "save_arrays")
    assert repeat()[0]["created"] == first.model_dump(mode="json")["created"]

    edit("tree/geobench/engine/images.py", "Resampling.BICUBIC", "Resampling.NEAREST")
    edited, messages = repeat()
    assert edited["weights"]["digest"] != first.weights.digest
    assert edited["name"] == f"{first.name} (edited code)"
    why = re.search(rf"although \S+{first.weights.checkpoint}.*the code of geobench\.engine\.images", messages)
    assert why.start() < messages.index("Training on")
    assert sorted("±" in row for row in board_rows()) == [False, True]  # the released seeds keep a row of their own

    # A release ships new digests, so that an engine which was rewritten to the same effect counts as the old one.
    edit("tree/geobench/engine/images.py", "Resampling.NEAREST", "Resampling(3)")
    from geobench.identity import read_source, released_digests

    digests = released_digests() | {
        "geobench.engine.images": read_source(Path("tree/geobench/engine/images.py")).digest
    }
    Path("tree/geobench/released.json").write_text(json.dumps(digests))
    assert repeat()[0]["id"] == first.id


PLUGIN = """
    import numpy as np
    from geobench.api import GeobenchError, Method, hookimpl

    class Mine(Method):
        trains = True

        def fit(self, training):
            from helper import GAIN
            if not training.samples:
                raise GeobenchError("No samples.")
            with open("fits.log", "a") as log:
                log.write(".")
            self.gain = GAIN

        def save(self):
            return {"gain": np.array([self.gain])}

        def load(self, weights):
            self.gain = weights["gain"]

        def embed(self, images):
            return [images.read(n, 4).ravel() - 127.5 * self.gain for n in range(len(images))]

    @hookimpl
    def register_methods(register):
        register("mine", Mine)
"""


def test_a_plugins_arithmetic_counts_and_its_wording_does_not(university, monkeypatch, caplog):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def repeat():
        monkeypatch.delitem(sys.modules, "helper", raising=False)
        geobench.load_plugin("mine.py")
        return run("mine", university)

    Path("mine.py").write_text(textwrap.dedent(PLUGIN))
    Path("helper.py").write_text("GAIN = 1")
    first = repeat()
    edit("mine.py", '"No samples."', 'f"There are {0} samples."')
    Path("helper.py").write_text('"""Help."""\nGAIN = (1)  # why')
    assert (repeat(), Path("fits.log").read_text()) == (first, ".")
    edit("helper.py", "(1)", "2")
    assert repeat().weights.digest != first.weights.digest
    assert re.search(rf"{first.weights.checkpoint}.*the code of helper", caplog.text)
    edit("mine.py", "127.5 *", "0 *")
    newest = repeat()
    assert (Path("fits.log").read_text(), len(board_rows())) == ("...", 3)
    assert geobench.compare("mine", newest).differences[0].difference == 0  # the name stands for the newest code
    assert geobench.locate(
        university / "test/query_drone/0001", run="mine", gallery=university / "test/gallery_satellite"
    )


def test_a_library_that_pip_put_into_a_folder_of_the_search_path_counts_by_its_version(tmp_path, monkeypatch):
    for name in ("targeted/__init__.py", "targeted-2.5.dist-info/RECORD", "beside.py"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("targeted/__init__.py,,\n" if "RECORD" in name else "")
    Path("targeted-2.5.dist-info/METADATA").write_text("Name: targeted\nVersion: 2.5\n")
    Path("importer.py").write_text("import beside, targeted\nclass Model: ...")
    monkeypatch.syspath_prepend(tmp_path)
    code = code_of(pkgutil.resolve_name("importer:Model"))
    assert (list(code.sources), code.libraries["targeted"]) == (["beside", "importer"], "2.5")


def test_the_digest_of_code_is_the_same_under_every_python():
    Path("code.py").write_text('class A:\n    def f(self, x=1.5, *, y=b"z"):\n        return f"{x:>{y}} {x!r:.2f}"\n')
    assert read_source(Path("code.py")).digest == "6d39f8bb9cb0f9ba"  # as under 3.11, 3.12, 3.13 and 3.14


class Projected(Method):
    def embed(self, images):
        return thumbnails(images) @ np.random.default_rng(self.runtime.seed).normal(size=(48, 1))


def test_seeds_in_one_folder_score_as_in_fresh_ones(university):
    shared = [run(Projected, university, seed=seed) for seed in range(3)]
    fresh = [run(Projected, university, seed=seed, out=f"fresh{seed}") for seed in range(3)]
    assert [record.scores for record in shared] == [record.scores for record in fresh]
    assert len({str(record.scores) for record in shared}) > 1
    assert len(board_rows()) == 1


@dataclass(frozen=True)
class Held:
    pixels: np.ndarray

    def __call__(self, source):
        return Image.fromarray(self.pixels)


@dataclass(frozen=True)
class Hidden(Held):
    pixels: np.ndarray = field(repr=False)
    lock: object = field(default_factory=threading.Lock, repr=False)


class Plain:
    def __init__(self, pixels):
        self.image = Image.fromarray(pixels)

    def __repr__(self):
        return "Plain"

    def __call__(self, source):
        return self.image


def draw(pixels, source):
    return Image.fromarray(pixels)


def framed(place):
    return np.pad(
        np.random.default_rng(place).integers(0, 256, (4, 4, 3), np.uint8).repeat(8, 0).repeat(8, 1),
        ((4, 4), (4, 4), (0, 0)),
    )


@pytest.mark.parametrize(
    "renderer",
    [
        Held,
        Hidden,
        Plain,
        lambda pixels: functools.partial(draw, pixels),
        lambda pixels: lambda _: Image.fromarray(pixels),
    ],
)
def test_a_renderer_is_known_by_all_that_it_holds(renderer):
    class Frames(Dataset):
        def train(self):
            return []

        def test(self):
            views = (
                [Sample(f"{view}{n}", view, str(n), render=renderer(framed(n))) for n in range(5)] for view in "ab"
            )
            return {"test": Split(*views)}

    first, again = (geobench.run(Thumbnail, Frames, mlflow=False) for _ in range(2))
    assert (first.score("recall_at_1", "test").value, again) == (100, first)


class Darken(Perturbation):
    views, roles, stage = ("drone",), ("query",), "native"

    def __init__(self, config, by=1):
        super().__init__(config)
        self.by = by

    def apply(self, image, rng):
        return image // self.by


def test_a_perturbation_instance_keeps_its_own_state(university):
    record = run(Thumbnail, university, perturb=[Darken(Config(), by) for by in (1, 50, 255)])
    recalls = [record.score("recall_at_1", "drone2sat", name).value for name in record.conditions]
    assert (len(recalls), recalls[0], recalls[2]) == (3, 100, 25)
    assert next(iter(record.conditions)) == "darken"
    with pytest.raises(GeobenchError, match="cannot tell one Darken from another"):
        run(Thumbnail, university, perturb=Darken(Config(), threading.Lock()))


class Overlay(Darken):
    def apply(self, image, rng):
        return image // int(Path("divisor.txt").read_text())


def test_a_perturbation_that_reads_a_changed_file_is_scored_again_and_not_averaged(university):
    for seed, divisor in ((1, "1"), (0, "1"), (0, "255")):
        Path("divisor.txt").write_text(divisor)
        record = run(Thumbnail, university, perturb=Overlay, seed=seed)
    assert record.score("recall_at_1", "drone2sat", "overlay").value == 25
    assert re.search(r"100.00 ± 0.00 +\| 25.00 +\|", Path("geobench-out/leaderboards/university1652.md").read_text())


def test_a_checkpoint_refuses_another_file_for_the_backbone_that_it_borrows():
    data, settings = write_ucmerced(Path("data")), {"pretrained": True, "backbone_weights": "weights.pth"}
    save_backbone(0)
    trained = run_tiny("probe", data, "ucmerced", settings)
    options = {"data": data, "checkpoint": Path("geobench-out", trained.weights.checkpoint), "mlflow": False}
    assert geobench.run("probe", "ucmerced", **options).scores == trained.scores
    Path("weights.pth").rename("moved.pth")
    save_backbone(1)
    with pytest.raises(GeobenchError, match=r"trained with backbone_weights=weights\.pth#"):
        geobench.run("probe", "ucmerced", **options)
    assert (
        geobench.run("probe", "ucmerced", settings={"backbone_weights": "moved.pth"}, **options).scores
        == trained.scores
    )


def test_a_checkpoint_needs_no_file_that_only_its_training_read(university):
    save_backbone(0)
    trained = run_tiny("lpn", university, settings={"pretrained": True, "backbone_weights": "weights.pth"})
    Path("weights.pth").unlink()
    again = run("lpn", university, checkpoint=Path("geobench-out", trained.weights.checkpoint))
    assert (again.name, again.scores) == (trained.name, trained.scores)


class ReadsWhenEmbedding(Method):
    def embed(self, images):
        return thumbnails(images) * np.loadtxt("gains.txt")


class ReadsWhenTraining(Method):
    trains = True

    def fit(self, training):
        self.gains = self.read()

    def read(self):
        return np.loadtxt("gains.txt")

    def save(self):
        return {"gains": self.gains}

    def load(self, weights):
        self.gains = weights["gains"]

    def embed(self, images):
        return thumbnails(images) * self.gains


class ReadsUnseenWhenTraining(ReadsWhenTraining):
    def read(self):
        return safetensors.numpy.load_file("gains.safetensors")["gains"]


class ReadsTheEnvironment(Method):
    def embed(self, images):
        return thumbnails(images) * json.loads(os.environ["GAINS"])


class Gains:
    config = Config()

    def __call__(self, images):
        return (thumbnails(images) * json.loads(os.environ["GAINS"]))[:, None]


class ReadsInItsExtractor(Method):
    def embed(self, images):
        return np.concatenate(images.features(Gains()))


@pytest.mark.parametrize(
    "method", [ReadsWhenEmbedding, ReadsWhenTraining, ReadsUnseenWhenTraining, ReadsTheEnvironment, ReadsInItsExtractor]
)
def test_whatever_a_method_reads_counts(method, university, monkeypatch):
    def run_with(gains, **options):
        np.savetxt("gains.txt", gains)
        safetensors.numpy.save_file({"gains": gains}, "gains.safetensors")
        monkeypatch.setenv("GAINS", json.dumps(gains.tolist()))
        return run(method, university, **options)

    whole, blind = np.ones(48), np.eye(48)[0]
    first = run_with(whole)
    assert run_with(whole) == first
    other_seed = run_with(blind, seed=1)
    assert values(other_seed.scores) == values(run_with(blind, out="fresh").scores) != values(first.scores)
    geobench.cache(clear=True)
    assert run_with(blind).scores == other_seed.scores
    assert sorted("±" in row for row in board_rows()) == [False, True]
    assert run_with(whole) == first


def test_a_method_that_draws_unseeded_numbers_keeps_one_row(university):
    class Guess(Method):
        def embed(self, images):
            return np.random.default_rng().normal(size=(len(images), 4))

    first, _ = (run(Guess, university, seed=seed) for seed in (0, 1))
    assert (run(Guess, university), len(board_rows())) == (first, 1)


def test_images_that_change_under_a_run_leave_nothing_wrong(university):
    files = sorted(university.glob("test/query_drone/*/*"))
    originals = [file.read_bytes() for file in files]

    class Meddled(Thumbnail):
        meddle = True

        def load(self, weights):
            for file in files if Meddled.meddle else ():
                write_picture(file, place=99)

    with pytest.raises(GeobenchError, match="changed during the run"):
        run(Meddled, university)
    Meddled.meddle = False
    for file, content in zip(files, originals, strict=True):
        file.write_bytes(content)
    assert run(Meddled, university).score("recall_at_1", "drone2sat").value == 100


def test_an_image_that_is_only_touched_stops_nothing(university):
    class Touching(Thumbnail):
        def load(self, weights):
            for file in university.glob("test/*/*/*"):
                file.touch()

    assert run(Touching, university).score("recall_at_1", "drone2sat").value == 100


def test_the_names_under_which_results_are_stored_never_change(monkeypatch):
    for name in library_versions():
        monkeypatch.setitem(library_versions(), name, "1")
    options = {"settings": {"task.photos": 10}, "device": "cpu", "mlflow": False}
    record = geobench.run("prior", "demo-categories", perturb=["blur", "dmcmf-noise"], **options)
    given = geobench.run(
        "prior", "demo-categories", checkpoint=Path("geobench-out", record.weights.checkpoint), **options
    )
    assert (record.id, record.weights.checkpoint, given.id) == (
        "d075ddf31914",
        "checkpoints/835af32d101064ad.safetensors",
        "f67085553047",
    )
