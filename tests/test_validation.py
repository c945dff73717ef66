"""Validation splits: how they are cut, and what they may choose."""

import shutil

import pytest
from mlflow import MlflowClient

import geobench
from fakes import (
    write_denseuav,
    write_gta_uav,
    write_naip,
    write_picture,
    write_street_views,
    write_sues200,
    write_uav_visloc,
    write_ucmerced,
    write_university1652,
)
from geobench.api import GeobenchError, ValidationScores
from geobench.engine import trainer
from geobench.pipeline.data import open_dataset, validation_of
from geobench.pipeline.validation import Validator
from geobench.reports.tracking import embedded_uri
from geobench.results.store import Store
from geobench.tasks import load_task
from helpers import TINY, TINY_METHODS, run_tiny, set_flags
from processes import cli

RECALL = "val_drone2sat/recall_at_1"


@pytest.fixture
def data(tmp_path):
    return write_university1652(tmp_path / "data", train=15, views=2)


@pytest.mark.parametrize(
    ("task", "write", "method", "first_split"),
    [
        ("university1652", write_university1652, "frozen", "val_drone2sat"),
        ("university1652-multi", write_university1652, "frozen", "val_drone2sat"),
        ("university1652-street", write_street_views, "frozen", "val_street2sat"),
        ("sues200-150", write_sues200, "frozen", "val_drone2sat"),
        ("denseuav", write_denseuav, "frozen", "val_drone2sat"),
        ("gta-uav-cross", write_gta_uav, "frozen", "val_drone2sat"),
        ("uav-visloc-cross", write_uav_visloc, "frozen", "val_drone2sat"),
        ("naip", write_naip, "frozen", "val_drone2sat"),
        ("ucmerced", write_ucmerced, "prior", "val_photos"),
        ("demo-categories", lambda _: None, "prior", "val_photos"),
    ],
)
def test_every_task_that_trains_cuts_validation_from_its_training_places(task, write, method, first_split, tmp_path):
    data = write(tmp_path / "data")
    dataset = open_dataset(load_task(task), data)
    validation, train = validation_of(dataset), dataset.train()
    asked = {sample.id for split in validation.splits.values() for sample in getattr(split, split.unseen)}
    assert asked and asked <= {sample.id for sample in train} - {sample.id for sample in validation.rest_of(train)}
    assert len(validation.held_out_places) == round(len({sample.place for sample in train}) / 5)
    record = run_tiny(method, data, task, validation=True)
    assert (next(iter(record.data.splits)), record.data.leaks) == (first_split, [])
    assert [own for own in geobench.check(task=task, data=data, validation=True) if own.status == "fail"] == []


def test_a_map_task_validates_on_a_map_of_the_held_out_places(shared):
    dataset = open_dataset(load_task("naip-map"), shared / "data/naip")
    validation = validation_of(dataset)
    (split,) = validation.splits.values()
    assert {query.place for query in split.queries} <= validation.held_out_places
    assert len(split.map) == len(validation.held_out_places) == 78


def test_too_few_places_to_hold_any_out(tmp_path):
    with pytest.raises(GeobenchError, match="at least three places"):
        run_tiny("frozen", write_university1652(tmp_path / "data", train=2), validation=True)


def test_a_validation_run_trains_without_its_places_and_needs_no_test_folder(data, caplog):
    whole = run_tiny("lpn", data)
    shutil.rmtree(data / "test")
    cut = run_tiny("lpn", data, validation=True)
    assert (whole.training.images, cut.training.images, cut.data.splits["val_drone2sat"].places) == (45, 36, 3)
    assert "Training again" not in caplog.text
    checkpoint = f"geobench-out/{whole.weights.checkpoint}"
    assert run_tiny("lpn", data, validation=True, checkpoint=checkpoint).name.endswith("(trained on test data)")


def test_scoring_on_the_way_changes_no_weight_and_ends_at_the_runs_own_score(data):
    plain = run_tiny("lpn", data, settings={"epochs": 5}, validation=True)
    watched = run_tiny("lpn", data, settings={"epochs": 5, "validate_every": 2}, validation=True, mlflow=True)
    assert watched.weights.digest == plain.weights.digest
    assert "validate_every" not in plain.method.config
    curves = watched.training.curves
    assert curves["val_epoch"] == [2, 4, 5]
    assert curves["val_drone2sat/ap"][-1] == pytest.approx(plain.score("ap", "val_drone2sat").value)
    client = MlflowClient(embedded_uri(Store()))
    (run,) = client.search_runs([client.get_experiment_by_name("university1652").experiment_id])
    points = client.get_metric_history(run.info.run_id, f"train/{RECALL}")
    assert sorted((point.step, point.value) for point in points) == [*zip([2, 4, 5], curves[RECALL], strict=True)]


@pytest.mark.parametrize("interrupted", [False, True])
def test_the_best_epochs_weights_are_kept(data, monkeypatch, interrupted):
    merits = [10, 30, *[None] * interrupted, 20, 25]

    def score(self, weights):
        if (merit := merits.pop(0)) is None:
            raise KeyboardInterrupt
        return ValidationScores({RECALL: merit}, merit)

    monkeypatch.setattr(Validator, "__call__", score)
    monkeypatch.setattr(trainer, "SECONDS_BETWEEN_SAVES", 0)
    settings = {"epochs": 4, "best_epoch": True}
    if interrupted:
        with pytest.raises(KeyboardInterrupt):
            run_tiny("lpn", data, settings=settings)
    best = run_tiny("lpn", data, settings=settings)
    assert best.training.curves["val_kept_epoch"] == [1, 2, 2, 2]
    assert best.weights.digest == run_tiny("lpn", data, settings={"epochs": 2}, validation=True).weights.digest


def test_test_data_has_no_say_in_the_epoch_and_validation_data_has(data):
    flags = set_flags(TINY_METHODS["lpn"] | {"best_epoch": True})
    command = ("run", "--method", "lpn", "--task", "university1652", "--data", data, "--no-mlflow", *flags)
    assert "3 of the training places are held out" in cli(*command).stderr
    write_picture(data / "test/query_drone/0001/image-01.jpeg", 77)
    assert "Using the trained weights" in cli(*command).stderr
    write_picture(data / "train/drone/0853/image-01.jpeg", 78)
    assert "have changed: the validation data." in cli(*command).stderr


def test_validation_that_shows_test_images_is_a_leak(data):
    shutil.copy(data / "test/query_drone/0001/image-01.jpeg", data / "train/drone/0853/image-01.jpeg")
    record = run_tiny("lpn", data, settings={"best_epoch": True})
    assert [leak.split(", ")[0] for leak in record.data.leaks] == ["1 test images are copies of validation images"]


def test_a_classifier_chooses_its_epoch_by_labels_that_are_as_noisy_as_its_training_labels():
    settings = TINY | {"task.photos": 200, "epochs": 2, "lr": 0, "best_epoch": True}
    record = run_tiny("finetune", None, "demo-categories", settings, perturb="dmcmf-noise")
    noisy = [info.training.curves["val_photos/map"] for info in record.conditions.values()]
    assert all(len(own) == 2 and own != record.training.curves["val_photos/map"] for own in noisy)


def test_a_sweep_on_validation(data):
    settings = {key: [value] for key, value in TINY_METHODS["lpn"].items()} | {"lr": [0.01, 0.001]}
    swept = geobench.sweep(["lpn"], ["university1652"], settings=settings, data=data, validation=True, mlflow=False)
    assert [[*record.data.splits] for record in swept.records] == [["val_drone2sat", "val_sat2drone"]] * 2
