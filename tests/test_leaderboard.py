import json
import re
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt

import geobench
from fakes import write_university1652
from geobench.reports.leaderboard import render_leaderboard
from geobench.results.store import Store
from geobench_plugins.protocols.quoted import QuotedSplit, impossibilities
from helpers import run_tiny


@pytest.fixture
def record(university):
    return run_tiny("frozen", university)


def variant(record, name, value, version=1, **data):
    scores = [score.model_copy(update={"value": value}) for score in record.scores]
    task, data = record.task.model_copy(update={"version": version}), record.data.model_copy(update=data)
    return record.model_copy(update={"name": name, "scores": scores, "task": task, "data": data})


def test_a_name_stands_for_its_runs_on_the_newest_version_of_a_task(record):
    store = Store("versions")
    for name, version in (("mine", 2), ("mine", 10), ("mine", 1), ("left behind", 1)):
        store.copy(variant(record, name, 50, version).model_copy(update={"id": f"{name[0]}{version}"}), Store())
    assert [[own.id for own in store.find_records(name)] for name in ("mine", "left behind")] == [["m10"], ["l1"]]
    assert "left behind" not in geobench.report(out="versions", to="newest.md")[0].read_text()


def test_only_like_runs_rank_together(record):
    other_splits = {name: info.model_copy(update={"fingerprint": "z"}) for name, info in record.data.splits.items()}
    records = [
        variant(record, "copy", 99),
        variant(record, "third", 60, official=True),
        variant(record, "first", 70, official=True),
        variant(record, "level", 70, official=True),
        variant(record, "older", 80, version=0, official=True),
        variant(record, "moved", 90, official=True, splits=other_splits),
    ]
    sections = [
        text for text in render_leaderboard("task", records, Store()).split("## ") if text.startswith("drone2sat")
    ]
    assert [re.findall(r"^\| (\d)[ ≈]+\| (\w+)", text, re.M) for text in sections] == [
        [("1", "first"), ("1", "level"), ("3", "third")],
        [("1", "moved")],
        [("1", "older")],
        [("1", "copy")],
    ]
    assert "not the official data" in sections[-1]


@pytest.mark.parametrize("name", ["a|b", "<script>x</script>", "[a](b) *c* `d` _e_ ~~f~~", "a\\|b &amp; $x$"])
def test_a_name_stays_text(record, name):
    tokens = MarkdownIt("js-default", {"html": True}).parse(
        render_leaderboard("task", [variant(record, name, 1)], Store())
    )
    cells = [[(child.type, child.content) for child in token.children] for token in tokens if token.children]
    assert [("text", name)] in cells


def test_rebuilds_from_records_alone_with_working_links(record, caplog):
    board = Path("geobench-out/leaderboards/university1652.md")
    written = board.read_text()
    board.unlink()
    Path("geobench-out/records/university1652/broken.json").write_text("{")
    Path("geobench-out/records/university1652/future.json").write_text(json.dumps({"schema_version": 99}))
    assert [path.read_text() for path in geobench.leaderboard()] == [written]
    assert "broken.json" in caplog.text
    assert "newer geobench" in caplog.text
    assert (board.parent / re.search(r"\]\((.*?)\)", written)[1]).exists()
    assert f"{record.score('ap', 'drone2sat').value:.2f}" in written


def test_seeds_and_conditions_share_a_row_with_the_models_facts(university):
    records = [run_tiny("lpn", university, seed=seed) for seed in range(3)]
    swept = run_tiny("lpn", university, perturb="sdpl-shifts-100")
    board = Path("geobench-out/leaderboards/university1652.md").read_text()
    header, _, row = re.findall(r"^\|.*", board.split("### R@1 under")[0], re.M)
    cells = dict(zip(*([cell.strip() for cell in line.split("|")] for line in (header, row)), strict=True))
    aps = [record.score("ap", "drone2sat").value for record in records]
    assert cells["AP"] == f"{np.mean(aps):.2f} ± {np.std(aps, ddof=1):.2f}"
    assert cells["Retained: sdpl-shifts-100"] == f"{swept.retention[0].value:.1f}"
    shifted = swept.score("recall_at_1", "drone2sat", "shift:x=-100,y=100").value
    assert re.search(rf"under each condition\n\n.*x=-100,y=100 *\|\n.*\n\| lpn .* {shifted:.2f} *\|\n", board)
    assert cells["Descriptor"] == "1,024"
    assert swept.throughput == records[0].throughput  # measured once, and then found in the cache
    assert swept.hardware in cells["Images/s"]
    assert all(record.id in cells["Records by seed"] for record in (*records, swept))


def test_only_rows_that_cannot_be_told_from_the_leader_are_marked(tmp_path):
    write_university1652(tmp_path / "data", train=0, test=30)
    for size in (64, 60):
        run_tiny("frozen", tmp_path / "data", settings={"image_size": size})
    store = Store()
    records = store.records()
    worse = variant(records[0], "worse", 10).model_copy(update={"id": "worse", "outcomes": "worse.npz"})
    noise = np.random.default_rng(0).normal(10, 3, 2001)
    store.save(worse, {(split, "clean"): {"replicates": noise} for split in worse.data.splits})
    board = render_leaderboard("university1652", [*records, worse], store).split("## sat2drone")[0]
    assert [bool(mark) for mark in re.findall(r"^\| \d( ≈)?", board, re.M)] == [False, True, False]


@pytest.mark.parametrize(
    ("recall", "ap", "queries", "one_match", "faults"),
    [
        (85.19, 87.43, 37_855, True, 0),
        (95.82, 97.77, 37_855, True, 1),
        (57.62, 42.61, 37_855, True, 1),
        (95.14, 91.39, 701, False, 0),
        (91.78, 82.18, 701, False, 1),
        (93.75, 83.75, 80, False, 0),
        (93.50, 83.75, 80, False, 1),
    ],
)
def test_quoted_pairs_are_checked_for_possibility(recall, ap, queries, one_match, faults):
    assert len([*impossibilities(recall, ap, QuotedSplit(queries=queries, one_match=one_match))]) == faults


def test_quoted_figures_stand_apart_and_need_no_records(university):
    assert "Nothing has been measured" in geobench.leaderboard("sues200-150")[0].read_text()
    run_tiny("frozen", university)
    measured, quoted = Path("geobench-out/leaderboards/university1652.md").read_text().split("## Quoted from papers")
    assert "85.19" not in measured
    assert all(f"Table {number}." in quoted for number in ("IV", "VI", "VII"))
    assert re.search(r"Model-1 .* IMPOSSIBLE", quoted)
    assert re.search(r"Sample4Geo .* 92\.65 .* dropped", quoted)


def test_a_task_ranks_within_a_backbone_and_apart_from_runs_that_left_its_budget(tmp_path):
    task = tmp_path / "fair.toml"
    task.write_text(
        'version = 1\nsummary = "Fair"\nprotocol = "retrieval"\ndataset = "town"\nrank_within = ["backbone"]\n'
        "options = { train_places = 2, test_places = 8, distractor_places = 0, views = 1 }\n"
        "budget.settings = { image_size = 64 }"
    )
    for settings in ({}, {"flip": False}, {"image_size": 32}, {"backbone": "test_vit"}):
        geobench.run("frozen", task, settings={"backbone": "test_resnet", "pretrained": False} | settings, mlflow=False)
    board = Store().leaderboard_path("fair").read_text().split("## sat2drone")[0]
    groups = re.split(r"\*\*With (.*?)\*\*", board)[1:]
    ranks = {name: re.findall(r"^\| (\d)", rows, re.M) for name, rows in zip(groups[::2], groups[1::2], strict=True)}
    assert {name: (own[0], len(own)) for name, own in ranks.items()} == {
        "backbone test_resnet": ("1", 2),
        "backbone test_vit": ("1", 1),
        "backbone test_resnet and image_size 32": ("1", 1),
    }
