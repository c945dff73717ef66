import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import geobench
from fakes import write_ucmerced, write_university1652
from geobench.api import GeobenchError
from geobench.results.store import Store
from helpers import TINY, run_tiny, save_backbone
from processes import cli

FEW_PHOTOS = {"task.photos": 40}


def test_a_published_folder_stands_alone(university):
    record = run_tiny("lpn", university, perturb="sdpl-shifts-100")
    run_tiny("prior", None, "demo-categories", FEW_PHOTOS)
    geobench.leaderboard("university1652", to="boards")
    shutil.rmtree("geobench-out")
    board = Path("boards/university1652.md").read_text()
    assert json.loads(Path("boards", re.search(r"\]\((.*?)\)", board)[1]).read_text())["id"] == record.id
    assert Store("boards").tasks() == {"university1652"}
    assert "Nothing has been measured" in Path("boards/denseuav.md").read_text()
    Path("boards/university1652.md").unlink()
    assert cli("leaderboard", "--to", "boards").returncode == 0
    assert Path("boards/university1652.md").read_text() == board


def test_publishing_keeps_the_labels_back_and_the_paired_test_whole():
    for method in ("prior", "patch-svm"):
        run_tiny(method, None, "demo-categories", FEW_PHOTOS, perturb="label-noise")
    geobench.leaderboard(to="boards")
    for file in Path("boards/records/demo-categories").glob("*.npz"):
        with np.load(file) as archive:
            assert {key.rpartition("/")[2] for key in archive}.isdisjoint({"truth", "scores", "predicted"})
    whole, published = (
        [row for row in geobench.compare("patch-svm patches=6", "prior", out=out).differences if row.metric == "map"]
        for out in ("geobench-out", "boards")
    )
    assert [row.condition for row in published][-1] == "mean of label-noise"
    np.testing.assert_allclose([row[3:] for row in published], [row[3:] for row in whole], atol=1e-4)
    assert published[-1].a == pytest.approx((published[1].a + published[2].a) / 2)
    assert "leaves out" in geobench.report(to="page.html", out="boards", mlflow=False)[0].read_text()
    assert "resnet" not in Path("boards/demo-categories.md").read_text()  # neither uses a backbone


def test_no_path_of_this_machine_is_published(tmp_path):
    data, secret = write_ucmerced(tmp_path / "data"), tmp_path / "secret-project"
    secret.mkdir()
    save_backbone(0, secret / "weights.pth")
    table = shutil.copy(data / "LandUse_Multilabeled.txt", secret / "labels.txt")
    settings = TINY | {"pretrained": True, "backbone_weights": secret / "weights.pth", "task.table": str(table)}
    record = geobench.run("probe", "photos", data=data, settings=settings, mlflow=False)
    geobench.leaderboard(to="boards")
    (page,) = geobench.report(to="boards/page.html", mlflow=False)
    assert not [file for file in Path("boards").rglob("*.*") if b"secret-project" in file.read_bytes()]
    assert "leaves out" not in page.read_text()
    assert re.fullmatch(r"weights\.pth#\w{12}", record.method.config["backbone_weights"])
    assert re.fullmatch(r"labels\.txt#\w{12}", record.task.changed["table"])
    assert geobench.rerun(record, data=data).differing == 0
    published = f"boards/records/photos/{record.id}.json"
    with pytest.raises(GeobenchError, match="--set backbone_weights=FILE"):
        geobench.rerun(published, data=data)
    moved = secret.rename(tmp_path / "elsewhere")
    files = {"backbone_weights": moved / "weights.pth", "task.table": str(moved / "labels.txt")}
    assert geobench.rerun(published, data=data, settings=files).repeated.id == record.id


def test_a_record_alone_is_enough_to_repeat_its_run(university):
    record = run_tiny("sdpl", university, settings={"train_shift": 64}, preset="dps", seed=3, perturb="fog")
    assert record.name.endswith("(trained with shifts)")
    shutil.copy(Store().record_path("university1652", record.id), "record.json")
    done = cli("rerun", "record.json", "--data", university)
    assert (done.returncode, f"All {len(record.scores)} scores are equal." in done.stdout) == (0, True)
    (again,) = Store(f"geobench-out/reruns/{record.id}").records()
    assert (again.id, again.weights.digest) == (record.id, record.weights.digest)
    assert again.images_embedded == record.images_embedded  # so nothing came from the first run's cache


def test_a_rerun_tells_an_edited_score_and_other_data(university, tmp_path):
    record = run_tiny("frozen", university)
    edited = [record.scores[0].model_copy(update={"value": 12.5}), *record.scores[1:]]
    Path("edited.json").write_text(record.model_copy(update={"scores": edited}).model_dump_json())
    done = cli("rerun", "edited.json", "--data", university)
    assert (done.returncode, f"1 of {len(edited)} scores differ." in done.stdout) == (1, True)
    (change,) = geobench.rerun(record, data=write_university1652(tmp_path / "other", test=5)).changes
    assert change.startswith("test data: ")


def test_a_rerun_needs_the_checkpoint_that_the_run_was_given(university):
    checkpoint = shutil.copy(Store().root / run_tiny("lpn", university).weights.checkpoint, "given.safetensors")
    record = geobench.run("lpn", "university1652", data=university, checkpoint=checkpoint, mlflow=False)
    with pytest.raises(GeobenchError, match=r"given\.safetensors\. Pass"):
        geobench.rerun(record, data=university)
    assert geobench.rerun(record, data=university, checkpoint=checkpoint).differing == 0
    with pytest.raises(GeobenchError, match="not the id"):
        geobench.rerun(record.model_copy(update={"id": "../x"}), checkpoint=checkpoint)
