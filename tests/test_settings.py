import json
import logging
import re
import tomllib
from pathlib import Path
from typing import Literal

import numpy as np
import pytest

import geobench
import geobench_tasks
from fakes import write_ucmerced
from geobench.api import Config, EmbedOnly, GeobenchError, Method, Perturbation, Runtime
from geobench.api.config import parse_settings
from geobench.pipeline.settings import lay_settings
from geobench.results.store import Store
from geobench.tasks import load_task
from helpers import TINY, TINY_CLASSIFIERS, TINY_METHODS, TINY_SDPL, run_tiny, set_flags
from processes import cli

TASKS = Path(geobench_tasks.__file__).parent
SMALL_TOWN = {"task.train_places": 4, "task.test_places": 3, "task.distractor_places": 0, "task.views": 1}
pytestmark = pytest.mark.usefixtures("own_registry")


class MineConfig(Config):
    image_size: int = 64
    lr: float = 0.5
    n_epochs: int = 1000
    flip: EmbedOnly[bool] = True


class Mine(Method):
    config: MineConfig
    presets = {"plain": {"flip": False}}
    trains = True

    def embed(self, images):
        rows = np.array([images.read(index, size=4) - 127.5 for index in range(len(images))])
        return (rows + self.config.flip * rows[:, :, ::-1]).reshape(len(images), -1)


def run(method, task="demo", settings=SMALL_TOWN, **options):
    return geobench.run(method, task, settings=settings, mlflow=False, **options)


def test_none_is_read_by_the_type_of_its_setting(university):
    typed = TINY_SDPL | {"fusion": "none", "augmentation": "None", "decay_every": "none", "decay_at": "[1, 2]"}
    done = cli(
        "run",
        "--method",
        "sdpl",
        "--task",
        "university1652",
        "--data",
        university,
        "--no-mlflow",
        "--json",
        *set_flags(typed),
    )
    config = json.loads(done.stdout)["method"]["config"]
    assert [config[key] for key in ("fusion", "augmentation", "decay_every", "decay_at")] == [
        "none",
        "none",
        None,
        [1, 2],
    ]


def test_a_checkpoint_keeps_its_presets_embedding_settings():
    trained = run(Mine, preset="plain")
    again = run(Mine, checkpoint=Path("geobench-out", trained.weights.checkpoint))
    assert (again.name, again.method.config, again.scores) == ("mine/plain", trained.method.config, trained.scores)


def test_a_datasets_setting_counts_by_its_value_however_it_was_typed():
    typed = {key: str(value) for key, value in SMALL_TOWN.items()}
    first, second = (run_tiny("frozen", None, "demo", settings) for settings in (typed, SMALL_TOWN))
    assert (first.id, first.task.changed["views"], len(Store().records())) == (second.id, 1, 1)
    assert run_tiny("frozen", None, "demo", SMALL_TOWN | {"task.views": "6.0"}).task.changed.keys() == {
        "train_places",
        "test_places",
        "distractor_places",
    }


class GainsConfig(Config):
    gains: tuple[float, float, float] = (1, 1, 1)
    mode: Literal["none", "clip"] = "clip"
    note: str = ""


class Gains(Perturbation):
    config: GainsConfig
    views, roles, stage = ("drone",), ("query",), "native"

    def apply(self, image, rng):
        return (image * self.config.gains).astype(np.uint8)


def test_a_perturbations_setting_may_be_a_list():
    instance = Gains(GainsConfig(gains=(0.5, 1, 1), mode="none", note="a,b"))
    record = run(Mine, perturb=[instance])
    assert list(record.conditions) == ["gains:gains=[0.5,1.0,1.0],mode=none,note=a,b"]
    assert run(Mine, perturb="gains:note=a,b,gains=[0.5, 1,1],mode=none").id == record.id


def test_a_list_that_a_sweep_would_spread_is_refused_before_any_job(university):
    settings = "\n".join(f"{key} = [{json.dumps(value)}]" for key, value in TINY_SDPL.items())
    grid = f'tasks = ["university1652"]\nmethods = ["sdpl"]\n[settings]\n{settings}\ndecay_at = '
    Path("grid.toml").write_text(grid + "[70, 110]")
    with pytest.raises(GeobenchError, match=re.escape("decay_at = [[70, 110]]")):
        geobench.sweep(file="grid.toml", data=university, mlflow=False)
    Path("grid.toml").write_text(grid + "[[70, 110]]")
    (record,) = geobench.sweep(file="grid.toml", data=university, mlflow=False).records
    assert record.method.config["decay_at"] == [70, 110]


def test_a_name_cannot_be_both_a_suite_and_a_perturbation():
    class General(Gains):
        pass

    with pytest.raises(GeobenchError, match="'general' is both a perturbation"):
        run(Mine, perturb=General)
    Path("clash.py").write_text(
        "from geobench.api import *\n@hookimpl\ndef register_suites(register): register('fog', ['blur'])"
    )
    with pytest.raises(GeobenchError, match="'fog' is both a suite"):
        geobench.load_plugin("clash.py")
    assert "fog:severity=3" in run(Mine, perturb="wx-like").conditions


def test_a_task_that_extends_another_keeps_the_rest_of_its_tables():
    lines = ["options = { views = 1, train_places = 8, test_places = 2 }", "[budget.settings]", "epochs = 1"]
    Path("short.toml").write_text("\n".join([f"extends = '{TASKS / 'demo.toml'}'", *lines]))
    record = run("lpn", "short.toml", {"backbone": "test_resnet", "pretrained": False})
    assert [record.method.config[key] for key in ("epochs", "image_size", "optimizer")] == [1, 128, "adamw"]
    assert record.data.splits["drone2sat"].gallery == 2 + 16


def test_numpy_is_new_enough_to_save_arrays_without_pickling():
    requirements = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]["dependencies"]
    (floor,) = (own.removeprefix("numpy>=") for own in requirements if own.startswith("numpy"))
    assert tuple(map(int, floor.split("."))) >= (2, 2)


def test_a_run_starts_by_naming_its_device_and_what_the_budget_changed(caplog):
    with caplog.at_level(logging.INFO, "geobench"):
        record = run(Mine, device="cpu")
    device, budget, unlimited = caplog.messages[:3]
    assert re.search(r"with cpu .* in float32", device)
    assert budget == "The task's budget sets image_size=128 (from 64)."
    assert re.search(r"epochs cannot limit mine.*budget_settings", unlimited)
    assert (record.method.config["lr"], record.method.config["n_epochs"]) == (0.5, 1000)


def test_a_method_declares_what_it_takes_of_a_budget():
    class Declared(Mine):
        budget_settings = {"epochs": "n_epochs"}

    assert run(Declared).method.config == {"image_size": 64, "lr": 0.5, "n_epochs": 6, "flip": True}


def test_the_layers_lie_in_order_and_each_value_knows_its_source():
    lines = ["[recipes.sdpl]", "fusion = 'hard'", "epochs = 99", "dropout = 0.1"]
    Path("own.toml").write_text("\n".join([f"extends = '{TASKS / 'demo.toml'}'", *lines]))
    plan = run("sdpl", "own.toml", {"dropout": 0.2, "task.views": 2}, preset="rings", dry_run=True)
    assert {
        key: plan.settings[key][:2] for key in ("rings", "partition", "fusion", "lr", "epochs", "dropout", "task.views")
    } == {
        "rings": (4, "method"),
        "partition": ("rings", "preset rings"),
        "fusion": ("hard", "task's recipe"),
        "lr": (0.002, "task's recipe"),
        "epochs": (6, "task's budget"),
        "dropout": (0.2, "--set"),
        "task.views": (2, "--set"),
    }


def test_a_dry_run_writes_nothing_and_says_what_is_cached(university):
    done = cli(
        "run", "--method", "sdpl", "--task", "university1652", "--data", university, "--dry-run", *set_flags(TINY_SDPL)
    )
    assert re.search(r"^rings +2 +--set$.*^Training steps: 4$.*^weights +no$", done.stdout, re.M | re.S)
    assert not Path("geobench-out").exists()
    record = run_tiny("sdpl", university)
    cached = run_tiny("sdpl", university, perturb="shift:x=50", dry_run=True).cached
    assert cached == {
        "weights": str(Store().root / record.weights.checkpoint),
        "clean embeddings": "24 of 24 images",
        "scores": "2 of 3 splits and conditions",
        "record": "no",
    }
    assert record.id in run_tiny("sdpl", university, dry_run=True).cached["record"]
    assert run_tiny("sdpl", university, precision="bfloat16", dry_run=True).cached["weights"] == cached["weights"]
    next(university.glob("train/drone/*/*")).unlink()
    assert "these have changed: the training data" in run_tiny("sdpl", university, dry_run=True).cached["weights"]


def test_a_dry_run_shows_the_settings_before_the_data_is_there():
    plan = geobench.run("sdpl", "university1652", dry_run=True)
    assert (plan.settings["epochs"].value, plan.steps) == (1000, None)
    assert json.loads(json.dumps(plan.as_json()))["settings"]["epochs"] == {"value": 1000, "source": "method"}
    with pytest.raises(GeobenchError, match="does not exist"):
        geobench.run("sdpl", "university1652", data="absent", dry_run=True)


@pytest.mark.parametrize("method", ["sdpl", "fsra", "sample4geo", "finetune", "tile-mil"])
def test_a_dry_run_counts_the_steps_that_training_takes(method, university, monkeypatch):
    from geobench.engine import trainer

    steps, lr_factor = set(), trainer.lr_factor
    monkeypatch.setattr(
        trainer, "lr_factor", lambda config, step, each: steps.add(step) or lr_factor(config, step, each)
    )
    where = (write_ucmerced(Path("data"), each=14), "ucmerced") if method in TINY_CLASSIFIERS else (university,)
    assert run_tiny(method, *where, dry_run=True).steps == (run_tiny(method, *where) and len(steps))


def test_a_training_run_builds_its_method_three_times(university, monkeypatch):
    built, build = [], Method.__init__
    monkeypatch.setattr(Method, "__init__", lambda *arguments: built.append(build(*arguments)))
    run("lpn", settings=TINY_METHODS["lpn"] | SMALL_TOWN | TINY)
    assert len(built) == 3  # for what it declares, to fit, and to embed


@pytest.mark.parametrize("typed", ["40,90", "40, 90", "(40,90)", "[40,90]"])
def test_a_list_can_be_typed_with_or_without_brackets(typed):
    config = lay_settings("aligned", Runtime(), overrides=parse_settings([f"footprints={typed}", "tilts=20"])).config
    assert (config.footprints, config.tilts) == ((40, 90), (20,))


def test_a_recipe_for_a_method_within_a_family_wins_and_reaches_no_other():
    recipes = {"pairs": {"lr": 1}, "sdpl": {"lr": 2}, "cnn": {"sdpl": {"lr": 3}}, "transformer": {"lpn": {"lr": 4}}}
    task = load_task("demo").model_copy(update={"recipes": recipes})
    cases = [("sdpl", None), ("sdpl", "vit-s"), ("lpn", None)]
    assert [lay_settings(name, Runtime(), preset, task=task).config.lr for name, preset in cases] == [3, 2, 1]
