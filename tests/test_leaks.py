import re
import shutil
from pathlib import Path

import pytest

import geobench
from fakes import write_naip, write_picture, write_sues200, write_ucmerced
from helpers import TINY_METHODS, run_tiny

SMALL_TOWN = {"task.train_places": 8, "task.test_places": 12, "task.distractor_places": 0, "task.views": 1}


def tables(task):
    """For each table of a board, its title and its rows' ranks and names."""
    sections = Path(f"geobench-out/leaderboards/{task}.md").read_text().split("\n## ")[1:]
    return [(text.splitlines()[0], re.findall(r"^\| (\d*)[ ≈]+\| (.*?) +\|", text, re.M)) for text in sections]


def assert_unranked(record, task):
    assert record.name.endswith("(trained on test data)")
    own = [(title, rows) for title, rows in tables(task) if record.name in str(rows).replace("\\\\", "")]
    assert own
    assert all("not ranked" in title and all(rank == "" for rank, _ in rows) for title, rows in own)
    assert all("trained on test data" in name for _, rows in own for _, name in rows)


def test_training_on_the_test_cities_never_ranks(tmp_path, caplog):
    data = write_naip(tmp_path / "naip", places=2)
    honest = run_tiny("lpn", data, "naip")
    leaked = run_tiny("lpn", data, "naip", {"task.train_cities": ["claremont", "santa_monica"]})
    assert (honest.name.endswith(")"), honest.data.leaks) == (False, [])
    assert "4 test places are training places too" in leaked.data.leaks[0] and leaked.data.leaks[0] in caplog.text
    assert_unranked(leaked, "naip")


def test_a_checkpoint_remembers_its_training_places():
    trained = run_tiny("lpn", None, "demo", SMALL_TOWN | {"task.test_places": 4, "task.views": 2})
    options = {"checkpoint": Path("geobench-out", trained.weights.checkpoint), "mlflow": False}
    assert_unranked(geobench.run("lpn", "demo", settings=SMALL_TOWN, **options), "demo")
    assert not geobench.run("lpn", "demo", settings=SMALL_TOWN | {"task.test_places": 3}, **options).data.leaks


def test_equal_names_in_another_dataset_are_no_leak_but_equal_images_are(university, tmp_path):
    sues = write_sues200(tmp_path / "sues")  # it trains on the places 0001 to 0003, which University-1652 tests
    options = {
        "checkpoint": Path("geobench-out", run_tiny("lpn", sues, "sues200-150").weights.checkpoint),
        "mlflow": False,
    }
    assert not geobench.run("lpn", "university1652", data=university, **options).data.leaks
    shutil.copy(sues / "drone_view_512/0009/150/0.jpg", university / "test/query_drone/0000/image-01.jpeg")
    assert_unranked(geobench.run("lpn", "university1652", data=university, **options), "university1652")


def test_test_photos_that_are_copies_of_training_photos_are_marked():
    lines = ["image,labels,split"]
    for number in range(12):
        for split in ("train", "test"):
            write_picture(Path(f"photos/{split}{number}.png"), number)
            lines.append(f"{split}{number}.png,{'ab'[number % 2]},{split}")
    Path("photos/labels.csv").write_text("\n".join(lines))
    record = run_tiny("probe", "photos", "photos")
    assert record.data.leaks == ["12 test images are copies of training images, such as test0.png"]
    assert_unranked(record, "photos")
    assert [f.detail[:12] for f in geobench.check(task="photos", data="photos") if f.status == "fail"] == [
        "12 identical"
    ]


def test_shared_places_are_marked_only_for_a_method_that_trains(tmp_path):
    for number, (part, places) in enumerate({"train": range(6), "test": range(5, 9)}.items()):
        for place in places:
            for view, name in enumerate(("satellite", "drone")):
                write_picture(tmp_path / f"own/{part}/{name}/{place}/1.png", place, 2 * number + view)
    assert_unranked(run_tiny("lpn", "own", "places"), "places")
    assert not run_tiny("frozen", "own", "places").data.leaks
    assert tables("places")[0][1] == [
        ("1", " ".join(["frozen", *sorted(f"{k}={str(v).lower()}" for k, v in TINY_METHODS["frozen"].items())]))
    ]


@pytest.mark.parametrize(
    ("task", "folder"), [("ucmerced", "uc-merced"), ("ucmerced-val", "uc-merced"), ("naip", "naip")]
)
def test_the_public_tasks_have_no_leak(task, folder, shared):
    assert not [f for f in geobench.check(task=task, data=shared / "data" / folder) if f.status == "fail"]


def test_a_validation_split_is_scored_apart_with_the_same_weights(own_registry, tmp_path):
    from geobench.api import Split
    from geobench_tasks.ucmerced import UcMerced

    class WithValidation(UcMerced):
        def train(self):
            return super().train()[::2]

        def validation(self):
            return {"photos": Split(super().train()[1::2])}

    data = write_ucmerced(tmp_path / "data", each=8)
    tested, validated = (run_tiny("prior", data, WithValidation, validation=flag) for flag in (False, True))
    assert (list(validated.data.splits), validated.weights.checkpoint) == (["val_photos"], tested.weights.checkpoint)
    assert [title.partition(":")[0] for title, _ in tables("with-validation")] == ["test", "val_photos"]
