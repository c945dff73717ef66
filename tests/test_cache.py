import os
import shutil
from pathlib import Path

import pytest
import timm
import torch

import geobench
from fakes import write_picture
from geobench.api import GeobenchError
from geobench.engine.images import PerturbedSample
from geobench.pipeline import fitting, model
from geobench.results import cache
from helpers import run_tiny, values

DISTINCT_TEST_IMAGES = 6 * 4


def forbid(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda *arguments: pytest.fail(f"{name} ran again"))


def test_a_finished_run_reads_no_image_and_recomputes_nothing(university, monkeypatch):
    monkeypatch.setattr(cache, "_SETTLED_NANOSECONDS", 0)
    first = run_tiny("sdpl", university, perturb=["shift:x=40,y=8", "shift:x=80"])
    for owner, name in ((PerturbedSample, "read"), (cache, "read_header"), (fitting.Fit, "_fit")):
        forbid(monkeypatch, owner, name)
    assert run_tiny("sdpl", university, settings={"lr": "1e-3"}, perturb=["shift:y=0,x=80", "shift:y=8,x=40"]) == first


def test_equal_files_are_embedded_once(university):
    assert run_tiny("frozen", university).images_embedded == DISTINCT_TEST_IMAGES


def test_a_changed_test_image_costs_one_embedding_and_no_training(university, monkeypatch):
    monkeypatch.setattr(cache, "_SETTLED_NANOSECONDS", 0)
    first = run_tiny("sdpl", university)
    path = university / "test/query_drone/0000/image-01.jpeg"
    before = path.stat()
    write_picture(path, place=3, view=9)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    fresh = run_tiny("sdpl", university, out="fresh")
    forbid(monkeypatch, fitting.Fit, "_fit")
    second = run_tiny("sdpl", university)
    assert second.images_embedded == 1
    assert second.data.fingerprint != first.data.fingerprint
    assert values(second.scores) == values(fresh.scores) != values(first.scores)


def test_training_data_and_training_settings_retrain_but_flip_does_not(university, monkeypatch):
    first = run_tiny("sdpl", university)
    assert run_tiny("sdpl", university, settings={"lr": 0.002}).weights.digest != first.weights.digest
    with monkeypatch.context() as patch:
        forbid(patch, fitting.Fit, "_fit")
        unflipped = run_tiny("sdpl", university, settings={"flip": False})
    assert (unflipped.weights.digest, unflipped.images_embedded) == (first.weights.digest, DISTINCT_TEST_IMAGES)
    write_picture(university / "train/satellite/0839/0839.jpg", place=1)
    assert run_tiny("sdpl", university).weights.digest != first.weights.digest


def test_a_weights_file_counts_by_its_content(university):
    records = []
    for seed in (0, 1):
        torch.manual_seed(seed)
        torch.save(timm.create_model("test_resnet").state_dict(), "weights.pth")
        records.append(run_tiny("frozen", university, settings={"pretrained": True, "backbone_weights": "weights.pth"}))
    assert records[0].weights.digest != records[1].weights.digest
    assert records[1].images_embedded == DISTINCT_TEST_IMAGES


def test_a_perturbation_embeds_only_what_it_touches(university):
    run_tiny("frozen", university)
    shifted = run_tiny("frozen", university, perturb=["shift:x=200", "shift"])
    assert shifted.images_embedded == 2 * 12
    scores = values(shifted.scores)
    assert {key[:2] for key in scores if key[1] != "clean"} == {
        ("drone2sat", "shift:x=200,y=0"),
        ("drone2sat", "shift:x=0,y=0"),
    }
    ap = [scores["drone2sat", condition, "ap"] for condition in ("clean", "shift:x=0,y=0", "shift:x=200,y=0")]
    assert ap[0] == ap[1] > ap[2]


def test_interrupted_embedding_resumes(university, monkeypatch):
    monkeypatch.setattr(model, "_CPU_SHARD", 5)
    save = model.save_shard

    def save_then_stop(*arguments, **arrays):
        save(*arguments, **arrays)
        if len(arguments[1]) == 5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(model, "save_shard", save_then_stop)
        run_tiny("frozen", university)
    resumed = run_tiny("frozen", university)
    assert resumed.images_embedded == DISTINCT_TEST_IMAGES - 6
    assert resumed.scores == run_tiny("frozen", university, out="fresh").scores


def test_damaged_entries_never_change_a_score(university):
    first = run_tiny("sdpl", university)
    out = Path("geobench-out")
    for path in [*out.glob("cache/**/*.*"), *out.glob("checkpoints/*"), *out.glob("records/*/*.json")]:
        content = path.read_bytes()
        middle = len(content) * 2 // 3
        path.write_bytes(content[:middle] + b"\xff" * 64 + content[middle + 64 :])
    again = run_tiny("sdpl", university)
    assert again.images_embedded == DISTINCT_TEST_IMAGES
    assert (again.scores, again.weights.digest) == (first.scores, first.weights.digest)


def test_a_checkpoint_gives_the_same_scores_without_training_data(university):
    trained = run_tiny("sdpl", university)
    shutil.rmtree(university / "train")
    checkpoint = Path("geobench-out") / trained.weights.checkpoint
    options = {"data": university, "checkpoint": checkpoint, "out": "other", "mlflow": False, "device": "cpu"}
    loaded = geobench.run("sdpl", "university1652", **options)
    assert (loaded.scores, loaded.method, loaded.training) == (trained.scores, trained.method, trained.training)
    with pytest.raises(GeobenchError, match="epochs cannot be changed"):
        geobench.run("sdpl", "university1652", settings={"epochs": 9}, **options)
    with pytest.raises(GeobenchError, match=r"\d+ missing .* \d+ unexpected"):
        geobench.run("sdpl", "university1652", settings={"backbone": "resnet18"}, **options)
    with pytest.raises(GeobenchError, match="--method sdpl"):
        geobench.run("frozen", "university1652", **options)


class Payload:
    def __reduce__(self):
        return os.mkdir, ("code-ran",)


def test_loading_a_checkpoint_runs_no_code(university):
    torch.save({"weight": Payload()}, "model.pth")
    with pytest.raises(GeobenchError, match=r"model\.pth"):
        geobench.embed("sdpl", university, checkpoint="model.pth")
    with pytest.raises(GeobenchError, match=r"model\.pth"):
        geobench.embed("frozen", university, settings={"backbone": "test_resnet", "backbone_weights": "model.pth"})
    assert not Path("code-ran").exists()
