import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import geobench
from fakes import SUES_TEST, SUES_TRAIN, write_denseuav, write_picture, write_sues200
from geobench.api import GeobenchError, Sample, Split
from geobench.engine import ranking
from geobench.engine.decoding import Header
from geobench.pipeline.data import differences_from
from geobench.results.cache import FileFacts
from geobench.tasks import load_task
from geobench_plugins.protocols import retrieval
from geobench_tasks.denseuav import read_gps
from geobench_tasks.sues200 import TEST_PLACES, Sues200
from helpers import TINY, Embedded, run_tiny, scores_of, values


def test_the_three_layouts_of_sues200_are_one_dataset(tmp_path):
    layouts = ["raw", ("Training", "Testing"), ("train", "test")]
    roots = [write_sues200(tmp_path / f"{index}/SUES-200-512x512", layout) for index, layout in enumerate(layouts)]
    raw, *copies = (run_tiny("lpn", root.parent, "sues200-200", out=root.parent / ".out") for root in roots)
    assert all((copy.id, copy.scores) == (raw.id, raw.scores) for copy in copies)
    shapes = {name: (info.queries, info.gallery, info.distractors) for name, info in raw.data.splits.items()}
    assert shapes == {"drone2sat": (6, 7, 4), "sat2drone": (3, 14, 8)}


@pytest.mark.parametrize("height", [150, 200, 250, 300])
def test_a_sues200_task_sees_its_own_height_and_the_fixed_split(tmp_path, height):
    dataset = Sues200(Sues200.configure(load_task(f"sues200-{height}").options), write_sues200(tmp_path))
    splits = dataset.test()
    drones = [sample for sample in (*dataset.train(), *splits["sat2drone"].gallery) if sample.view == "drone"]
    assert {sample.path.parent.name for sample in drones} == {str(height)}
    assert {int(sample.place) for sample in dataset.train()} == set(SUES_TRAIN)
    assert {int(sample.place) for sample in splits["drone2sat"].queries} == set(SUES_TEST)


def test_a_missing_height_is_named(tmp_path):
    shutil.rmtree(write_sues200(tmp_path) / "drone_view_512/0012/150")
    with pytest.raises(GeobenchError, match=r"0012.150"):
        run_tiny("frozen", tmp_path, "sues200-150")


def differences(task, part, samples):
    facts = {Path(): FileFacts(None, Header(512, 512, "JPEG"))}
    return " ".join(differences_from(load_task(task).release, part, samples, facts))


def test_another_split_of_sues200_is_not_official():
    def queries(places):
        return [Sample("", "satellite", place, Path()) for place in places]

    assert differences("sues200-300", "sat2drone_queries", queries(TEST_PLACES)) == ""
    assert "other places" in differences(
        "sues200-300", "sat2drone_queries", queries(f"{n:04d}" for n in range(121, 201))
    )


@pytest.mark.parametrize(("part", "folder"), [("queries", "query_drone"), ("gallery", "gallery_satellite")])
def test_the_real_names_of_denseuav_are_official(shared, part, folder):
    names = gzip.decompress((shared / f"data/listings/denseuav_{folder}.txt.gz").read_bytes()).decode().split()
    assert differences("denseuav", f"drone2sat_{part}", [Sample(name.lower(), "", "", Path()) for name in names]) == ""


def test_sdm_and_distances_match_the_official_values():
    assert retrieval.sdm(np.array([[0, 2e-4, 4e-4]]), 3) == pytest.approx([0.645182], abs=1e-6)
    here = np.array([30.32, 120.38])
    metres = ranking.metres_between(here, here + np.array([[2e-4, 0], [0, 2e-4]]))
    assert metres == pytest.approx([22.2639, 19.2186], abs=1e-4)
    on_the_limit = {"degrees": np.zeros((2, 1)), "metres": np.array([20, 19.999]), "gallery_size": 9}
    on_the_limit |= dict.fromkeys(["rank", "ap", "rank_no_distractors", "ap_no_distractors"], np.ones(2))
    assert retrieval.per_query_metrics(on_the_limit)["ma_at_20"].tolist() == [False, True]


def test_sdm_and_ma_equal_a_loop_over_sorted_galleries():
    rng = np.random.default_rng(0)
    where = np.array([30.32, 120.38]) + rng.uniform(0, 6e-4, (15, 2))
    queries, gallery = (
        [Sample("", "", str(n % 15), coordinates=tuple(where[n % 15])) for n in range(k)] for k in (9, 30)
    )
    query_f, gallery_f = (rng.standard_normal((k, 4), np.float32) for k in (9, 30))
    outcomes = retrieval.Retrieval().evaluate(Embedded(query_f, gallery_f), Split(queries, gallery))
    scores = {metric: score.value for metric, score in scores_of(outcomes).items()}
    found = np.argsort(-query_f @ gallery_f.T) % 15
    degrees = np.linalg.norm(where.astype(np.float32)[found] - where.astype(np.float32)[:9, None], axis=2)
    for k in (1, 3, 5, 10):
        each = [sum((k - i) * np.exp(-5000 * row[i]) for i in range(k)) / (k * (k + 1) / 2) for row in degrees]
        assert scores[f"sdm_at_{k}"] == pytest.approx(100 * np.mean(each), abs=1e-4)
    metres = np.linalg.norm((where[found[:, 0]] - where[:9]) * [22.2639 / 2e-4, 19.2186 / 2e-4], axis=1)
    assert scores["ma_at_20"] == pytest.approx(100 * np.mean(metres < 20))


@given(st.integers(0, 10_000), st.integers(1, 12))
def test_the_best_columns_put_rivals_before_tied_matches(seed, count):
    rng = np.random.default_rng(seed)
    scores = rng.integers(0, 4, (5, 9)).astype(np.float32)
    matches = [np.flatnonzero(rng.random(9) < 0.3) for _ in scores]
    expected = [
        sorted(range(9), key=lambda c: (-row[c], c in own, c))[:count] for row, own in zip(scores, matches, strict=True)
    ]
    assert ranking.best_columns(scores, count, matches).tolist() == expected


def test_denseuav_reports_the_error_in_position(tmp_path):
    root = write_denseuav(tmp_path / "DenseUAV")
    shutil.copy(root / "test/gallery_satellite/000003/H80.tif", root / "test/query_drone/000004/H80.JPG")
    scores = {key[2]: value for key, value in values(run_tiny("frozen", root, "denseuav").scores).items()}
    assert scores["recall_at_1"] == scores["ma_at_20"] == pytest.approx(500 / 6)  # one of six lands 22 m south
    assert scores["ma_at_50"] == 100
    assert scores["sdm_at_1"] == pytest.approx((500 + 100 / np.e) / 6, abs=0.1)
    assert "SDM@1" in Path("geobench-out/leaderboards/denseuav.md").read_text()
    (root / "Dense_GPS_ALL.txt").unlink()
    with pytest.raises(GeobenchError, match="Dense_GPS_ALL"):
        run_tiny("frozen", root, "denseuav")


@pytest.mark.parametrize(
    "text",
    [
        "a/000007/H80.tif E1 N1 9\ntest/satellite/000007/H90.tif E120.5 N30.25 94.6\n",
        "\ufeffGPS of DenseUAV\r\n\r\ntest\\satellite\\7\\H80.TIF\te120,5\tn30,25\t94,6\r\n",
        "path,lon,lat,h\n/my data/000007/H80_old.tif,N30.25,E120.5,94.6",
    ],
)
def test_gps_files_as_people_save_them(tmp_path, text):
    (tmp_path / "gps.txt").write_bytes(text.encode())
    assert read_gps(tmp_path / "gps.txt") == {"000007": (30.25, 120.5)}


def test_a_gps_line_without_its_letters_is_named(tmp_path):
    (tmp_path / "gps.txt").write_text("\na/000007/H80.tif 30.25 120.5 94.6")
    with pytest.raises(GeobenchError, match="Line 2"):
        read_gps(tmp_path / "gps.txt")


def test_multi_query_averages_a_places_views():
    queries = [Sample(str(index), "drone", place) for index, place in enumerate("aabb")]
    gallery = [Sample(place, "satellite", place) for place in "ab"]
    views = np.array([[1, 0], [0.4, 0.6], [0.9, 0.1], [0.4, 0.6]], np.float32)
    single, multi = (
        kind().evaluate(Embedded(views, np.eye(2)), Split(queries, gallery))["rank"]
        for kind in (retrieval.Retrieval, retrieval.MultiQuery)
    )
    assert (single.tolist(), multi.tolist()) == ([1, 2, 2, 1], [1, 2])


def test_the_multi_query_task_reuses_the_model_and_the_descriptors(university):
    single, multi = (run_tiny("lpn", university, task) for task in ("university1652", "university1652-multi"))
    assert (multi.weights.checkpoint, multi.images_embedded, multi.transfer_from) == (
        single.weights.checkpoint,
        0,
        None,
    )
    assert {name: info.queries for name, info in multi.data.splits.items()} == {"drone2sat": 4}


def test_extra_distractors_compete_in_the_satellite_gallery_only(university, tmp_path):
    extra = tmp_path / "gallery_satellite_160k"
    write_picture(extra / "0001/far.png", place=5000)
    shutil.copy(university / "test/gallery_satellite/0001/0001.jpg", extra / "already-there.jpg")
    shutil.copy(university / "test/query_drone/0000/image-01.jpeg", extra / "look-alike.jpg")
    plain, crowded = (run_tiny("frozen", university, distractors=folder) for folder in (None, extra))
    assert crowded.data.splits["drone2sat"].gallery == plain.data.splits["drone2sat"].gallery + 2
    assert crowded.data.splits["sat2drone"] == plain.data.splits["sat2drone"]
    assert "drone2sat_gallery: 2 extra distractors" in crowded.data.differences
    before, after = ([r.score(m, "drone2sat").value for m in ("ap", "ap_no_distractors")] for r in (plain, crowded))
    assert (after[0] < before[0], after[1]) == (True, before[1])
    with pytest.raises(GeobenchError, match="no images in the distractor folder"):
        run_tiny("frozen", university, distractors=tmp_path / "absent")


def test_a_model_from_another_task_is_labelled_as_transfer_and_ranked_apart(university, tmp_path):
    checkpoint = Path("geobench-out") / run_tiny("lpn", university).weights.checkpoint
    sues = write_sues200(tmp_path / "sues")
    geobench.run("frozen", "sues200-150", data=sues, settings=TINY, mlflow=False)
    record = geobench.run("lpn", "sues200-150", data=sues, checkpoint=checkpoint, mlflow=False)
    assert record.transfer_from == "university1652"
    assert record.name.endswith("(transfer from university1652)")
    _, *sections, _quoted = Path("geobench-out/leaderboards/sues200-150.md").read_text().split("\n## ")
    assert [("trained on other data" in text, "| lpn" in text) for text in sections] == [(False, False)] * 2 + [
        (True, True)
    ] * 2
