import re
import shutil
from itertools import product
from pathlib import Path

import pytest

import geobench
from geobench.api import Runtime
from geobench.commands.sweep import read_grids
from geobench.pipeline.settings import lay_settings
from geobench.results.store import Store
from geobench.tasks import load_task

FOLDER = Path(__file__).parents[1] / "leaderboards"
STORE = Store(FOLDER)


def boards(folder):
    return {path.name: path.read_text("utf-8") for path in folder.glob("*.md")}


def test_the_boards_are_what_the_records_give(caplog):
    copy = shutil.copytree(FOLDER, Path("leaderboards"), ignore=shutil.ignore_patterns("*.md"))
    geobench.leaderboard(to=copy)
    assert boards(copy) == boards(FOLDER)
    assert not caplog.records


def test_every_measured_row_links_its_records_and_every_record_is_linked():
    linked = set()
    for board in boards(FOLDER).values():
        for row in re.findall(r"^\| \d+[ ≈]+\|.*", board, re.M):
            links = re.findall(r"\]\((records/.*?)\)", row)
            assert links, row
            linked.update(FOLDER / link for link in links)
    assert linked == set(FOLDER.glob("records/*/*.json"))


def test_the_docs_tables_are_what_the_records_give(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    from update_docs import PAGES, updated

    for page in (path.read_text("utf-8") for path in PAGES):
        assert "<!-- generated" in page
        assert updated(page) == page


def test_each_headline_row_has_three_seeds(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    from measured import entry
    from update_docs import HEADLINE

    for name in HEADLINE:
        assert entry("naip v2", name).by_seed("drone2sat").keys() == {0, 1, 2}, name


def test_a_sweep_file_rebuilds_every_record(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    from measured import is_run_of

    jobs = [job for file in FOLDER.glob("sweeps/*.toml") for grid in read_grids(file, {}) for job in grid.jobs()]
    for record in STORE.records():
        assert any(is_run_of(job, record) for job in jobs), record.name


def test_naip_gives_each_searched_method_its_best_try_and_ranks_no_other_that_trains(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    from search import candidates, merit, recipe

    task, best = load_task("naip"), [max(records, key=merit) for records in candidates().values()]
    assert (FOLDER.parent / "tasks/geobench_tasks/naip.toml").read_text().endswith("\n".join(map(recipe, best)))
    for method in (record.method for record in best):
        config = lay_settings(method.name, Runtime(), method.preset, task=task).config
        assert (config.lr, config.augmentation) == (method.config["lr"], method.config["augmentation"])

    def recipe_of(record):
        return record.method.name, *(record.method.config[key] for key in ("backbone", "lr", "augmentation"))

    trained = [record for record in STORE.records("naip") if record.task.version == task.version and record.training]
    assert {(recipe_of(record), record.seed) for record in trained} == {*product(map(recipe_of, best), range(3))}


def test_recorded_recalls_follow_from_the_per_query_ranks():
    scores = [(record, score) for record in STORE.records() for score in record.scores if score.metric == "recall_at_1"]
    assert scores
    for record, score in scores:
        ranks = STORE.outcomes(record, score.split, score.condition, "rank")["rank"]
        assert score.value == pytest.approx(100 * (ranks == 1).mean())


def test_a_users_run_is_ranked_among_the_shipped_baselines_of_the_same_data():
    """A committed record under another name stands in for a run on that data."""
    record = STORE.find_records("f9b93ad70a95")[0]
    mine = record.model_copy(update={"id": "0123456789ab", "name": "mine"})
    Store().copy(mine, STORE)
    board = geobench.leaderboard("naip")[0].read_text("utf-8")
    assert re.search(r"\| sdpl \(baseline\) +\| 65\.35.*\| mine +\| 38\.86", board, re.S)
    assert {*re.findall(r"\]\((.*?)\)", board)} == {"../records/naip/0123456789ab.json"}
    assert geobench.compare("mine", "sdpl").verdict.startswith("sdpl (baseline) beats mine by 26.5 points")
    assert len(geobench.load_results().id.unique()) == 1

    Store().copy(mine.model_copy(update={"data": mine.data.model_copy(update={"fingerprint": "other"})}), STORE)
    assert "(baseline)" not in geobench.leaderboard("naip")[0].read_text("utf-8")
