"""format-1 is an output folder that version 0.2.0 wrote, less its cache, with one record of 0.1.0."""

import json
import logging
import re
import shutil
from pathlib import Path

import pytest

import geobench
from geobench.results.store import Store

TOWN = {"task.train_places": 8, "task.test_places": 6, "task.distractor_places": 2, "task.views": 2}
SAMPLE4GEO = TOWN | {
    "backbone": "test_efficientnet",
    "pretrained": False,
    "image_size": 64,
    "epochs": 2,
    "batch_size": 4,
}
CONFIDENT = {"task.photos": 40, "backbone": "test_resnet", "pretrained": False}


@pytest.fixture(autouse=True)
def old(own_registry):
    shutil.copytree(Path(__file__).with_name("format-1"), "geobench-out")
    manual = (Path(__file__).parents[1] / "docs/plugins.md").read_text()
    Path("histogram.py").write_text(re.search(r"```python histogram.py\n(.*?)```", manual, re.S)[1])
    geobench.load_plugin("histogram.py")
    return {record.method.name: record for record in Store().records() if record.seed == 0}


def rows(task):
    """Rank, name and first score."""
    return re.findall(
        r"^\| (\d[ ≈]*?) +\| (.*?) +\| (.*?) +\|", Path(f"geobench-out/leaderboards/{task}.md").read_text(), re.M
    )


def scores(record):
    return pytest.approx([(s.value, s.low, s.high)[n] for s in record.scores for n in range(3)], abs=1e-3)


def test_every_stored_value_is_read_and_every_row_is_there_once(old, caplog):
    def holds(read, stored):
        return all(holds(read[key], own) for key, own in stored.items()) if isinstance(stored, dict) else read == stored

    for record in Store().records():
        assert holds(
            record.model_dump(mode="json"), json.loads(Store().record_path(record.task.name, record.id).read_text())
        )
        assert geobench.compare(record, record).differences[0].a == pytest.approx(record.scores[0].value)
    written = rows("demo")
    geobench.leaderboard()
    assert (rows("demo"), len(written), len(Store().records())) == (written, 4, 5)
    assert not caplog.records
    page = geobench.report(task="demo", mlflow=False)[0].read_text()
    assert "leaves out" not in page and "direction and length of the shift" in page


@pytest.mark.parametrize(
    ("method", "settings", "perturb"),
    [
        ("sample4geo", TOWN, ["shift:x=100", "noise"]),
        ("confident", {"task.photos": 40}, []),
        ("prior", {"task.photos": 10}, []),
    ],
)
def test_its_checkpoints_score_the_same(method, settings, perturb, old):
    record = old[method].model_copy(
        update={"scores": [s for s in old[method].scores if perturb or s.condition == "clean"]}
    )
    options = {"checkpoint": Path("geobench-out", record.weights.checkpoint), "perturb": perturb, "mlflow": False}
    again = geobench.run(method, record.task.name, settings=settings, device="cpu", **options)
    assert (again.name, scores(again).expected) == (record.name, scores(record))


def test_an_old_checkpoint_of_other_training_data_does_not_rank(old):
    checkpoint = Path("geobench-out", old["sample4geo"].weights.checkpoint)
    record = geobench.run("sample4geo", settings=TOWN | {"task.test_places": 12}, checkpoint=checkpoint, mlflow=False)
    assert record.name.endswith("(training places unknown)") and record.data.leaks


@pytest.mark.parametrize(
    ("method", "settings", "perturb"),
    [("sample4geo", SAMPLE4GEO, []), ("confident", CONFIDENT, ["swap-labels:rate=0.3"])],
)
def test_a_repeated_command_keeps_the_weights_and_the_row(method, settings, perturb, old, monkeypatch):
    from geobench.identity import library_versions
    from geobench.pipeline.fitting import Fit

    record = old[method]
    for name in library_versions():
        monkeypatch.setitem(library_versions(), name, record.versions[name])
    monkeypatch.setattr(Fit, "_fit", lambda *_: pytest.fail("it trained again"))
    geobench.leaderboard()
    before = rows(record.task.name)
    again = geobench.run(method, record.task.name, settings=settings, perturb=perturb, device="cpu", mlflow=False)
    assert (again.weights.checkpoint, rows(record.task.name)) == (record.weights.checkpoint, before)


def test_a_repeated_command_that_must_train_names_the_earlier_checkpoint_first(old, caplog):
    path = Store().record_path("demo", old["sample4geo"].id)
    path.write_text(path.read_text().replace(old["sample4geo"].method.source, "0" * 64))  # as if it had been edited
    with caplog.at_level(logging.INFO, "geobench"):
        geobench.run("sample4geo", settings=SAMPLE4GEO, device="cpu", mlflow=False)
    assert caplog.text.index(old["sample4geo"].weights.checkpoint) < caplog.text.index("Training on")
    assert sum("sample4geo" in name for _, name, _ in rows("demo")) == 4


def test_a_plugins_row_goes_on_if_it_scores_the_same():
    before = rows("demo")
    geobench.run("histogram", settings=TOWN, mlflow=False)
    assert rows("demo") == before
