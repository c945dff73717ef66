"""Game4Loc's protocol, and the two datasets that are scored by it."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from rasterio.warp import transform
from sklearn.metrics import average_precision_score

import geobench
from fakes import write_gta_uav, write_map, write_picture, write_uav_visloc
from geobench.api import GeobenchError, Sample, Split
from geobench.engine import files
from geobench.pipeline.data import open_dataset
from geobench.tasks import load_task
from geobench_plugins.protocols.game4loc import Game4Loc, geodesic_metres
from geobench_tasks.footprints import footprint, iou_with_square
from geobench_tasks.gta_uav import on_earth, tile_centre
from helpers import Embedded, run_tiny, scores_of


def dataset(task, root, **options):
    return open_dataset(load_task(task, options), root)


def at(name, x, y):
    return Sample(name, "", name, coordinates=on_earth(x, y))


def scored(similarities, split):
    outcomes = Game4Loc().evaluate(Embedded(similarities, np.eye(len(split.gallery))), split)
    return {name: score.value for name, score in scores_of(outcomes, "game4loc").items()}


def edit(file, pattern, replacement):
    text, count = re.subn(pattern, replacement, file.read_text(), flags=re.M)
    assert count
    file.write_text(text)


@pytest.fixture
def gta(tmp_path):
    return write_gta_uav(tmp_path / "GTA-UAV-LR")


@pytest.fixture
def visloc(tmp_path):
    return write_uav_visloc(tmp_path / "UAV_VisLoc_dataset")


def test_the_worked_values_of_sdm_and_dis():
    tiles = [at("a", 4000, 9000), at("b", 4060, 9080), at("c", 4000, 8800)]
    scores = scored([[3, 2, 1]], Split([at("photo", 4000, 9000)], tiles, {"photo": {"b": 1}}))
    assert scores["sdm_at_3"] == pytest.approx(93.8068, abs=1e-4)
    assert (scores["dis_at_1"], scores["dis_at_3"]) == pytest.approx((0, 100), abs=1e-3)
    assert scores["ap"] == 50  # the trapezoid gives 25


def test_every_metric_equals_a_loop_with_scikit_learns_ap():
    rng = np.random.default_rng(0)
    photos, tiles = (rng.uniform(0, (7_600, 11_000), (count, 2)) for count in (30, 40))
    similarities = rng.standard_normal((30, 40), np.float32)
    right = [rng.choice(40, 1 + row % 4, replace=False) for row in range(30)]
    relevance = {f"q{row}": {str(column): 1 for column in own} for row, own in enumerate(right)}
    queries, gallery = (
        [at(f"q{n}", *xy) for n, xy in enumerate(photos)],
        [at(str(n), *xy) for n, xy in enumerate(tiles)],
    )
    each = []
    for photo, row, own in zip(photos, similarities, right, strict=True):
        order = np.argsort(-row)
        hits, metres = np.isin(order, own), np.hypot(*(tiles[order] - photo).T)
        one = {"ap": 100 * average_precision_score(hits, row[order])}
        one |= {f"recall_at_{k}": 100 * hits[:k].any() for k in (1, 5, 10)}
        for k in (1, 3, 5):
            one[f"sdm_at_{k}"] = 100 * sum((k - i) / np.exp(metres[i] / 1000) for i in range(k)) / sum(range(k + 1))
            one[f"dis_at_{k}"] = metres[:k].mean()
        each.append(one)
    expected = {name: np.mean([one[name] for one in each]) for name in each[0]}
    assert scored(similarities, Split(queries, gallery, relevance)) == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize("end", [(32.01, 119.8), (32, 119.81), (31.4, 120.4)])
def test_distances_are_those_of_proj(end):
    (x,), (y,) = transform("EPSG:4326", "+proj=aeqd +lat_0=32 +lon_0=119.8 +datum=WGS84", [end[1]], [end[0]])
    assert geodesic_metres(np.array([32, 119.8]), np.array(end)) == pytest.approx(np.hypot(x, y), abs=0.02)


def test_images_without_coordinates(caplog):
    photo, tiles = at("a", 0, 0), [at("a", 0, 0), Sample("extra", "", "extra")]
    scores = scored([[2, 1]], Split([photo], tiles))
    assert (scores["dis_at_1"], scores["sdm_at_3"], "dis_at_3" in scores) == (0, pytest.approx(200 / 3), False)
    assert "withheld" in caplog.text
    with pytest.raises(GeobenchError, match="a has no coordinates"):
        scored([[2, 1]], Split([replace(photo, coordinates=None)], tiles))


def test_the_centres_of_gta_uavs_tiles():
    assert tile_centre("4_0_6_13") == pytest.approx((4492.8, 9331.2))
    assert tile_centre("7_128_0_1") == pytest.approx((86.4, 172.8))


def test_gta_uav_matches_only_positives_among_all_tiles(gta):
    there, back = dataset("gta-uav-cross", gta).test().values()
    assert [photo.priors["height"] for photo in there.queries] == [505, 506, 508]
    assert [own.right.tolist() for own in there.answers()] == [[5], [6], [8, 9]]
    assert len(there.gallery) == 11
    assert [tile.place for tile in back.queries] == ["4_0_5_13", "4_0_6_13", "4_0_8_13", "4_0_9_13"]
    assert (back.gallery, [own.right.tolist() for own in back.answers()]) == (there.queries, [[0], [1], [2], [2]])


def test_a_photo_trains_with_the_tile_that_it_overlaps_most(gta):
    train, places = dataset("gta-uav-same", gta).train(), [f"4_0_{x}_13" for x in (0, 1, 2, 3, 7)]
    assert [sample.place for sample in train if sample.view == "drone"] == places
    assert [sample.path.stem for sample in train if sample.view == "satellite"] == sorted(set(places))


@pytest.mark.parametrize(
    ("task", "settings", "quoted"),
    [
        ("gta-uav-cross", {}, r"PAUL .* 61\.21 .* 421\.12"),
        ("gta-uav-same", {}, r"Game4Loc .* 84\.95 .* 149\.07"),
        ("gta-uav-same", {"task.directions": ["drone2sat"]}, "third party"),
    ],
)
def test_gta_uav_trains_without_a_leak_and_has_quoted_figures(gta, task, settings, quoted):
    record = run_tiny("sample4geo", gta.parent, task, settings, out=gta / "out")
    assert (record.data.leaks, record.data.differences[0]) == ([], "drone2sat_gallery: 11 images, not 14,640")
    measured, papers = (gta / f"out/leaderboards/{task}.md").read_text().split("## Quoted from papers")
    assert re.search("SDM@3 .* Dis@1, m", measured)
    assert re.search(quoted, papers)


@pytest.mark.parametrize("direction", ["drone2sat", "sat2drone"])
def test_a_test_photo_that_trained_is_a_leak_in_either_direction(gta, direction):
    photos = gta / "drone/images"
    (photos / "500_0002_0000000001.png").write_bytes((photos / "500_0001_0000000001.png").read_bytes())
    record = run_tiny("sample4geo", gta, "gta-uav-same", {"task.directions": [direction]})
    assert "1 test images are copies" in record.data.leaks[0]


def test_a_run_on_gta_uav_measures_the_games_metres_and_can_be_reported(gta):
    for n in (5, 6, 8):
        shutil.copy(gta / f"satellite/4_0_{n}_13.png", gta / f"drone/images/500_0001_{n:010d}.png")
    record = run_tiny("frozen", gta, "gta-uav-cross")
    assert record.score("recall_at_1", "drone2sat").value == 100
    assert record.score("dis_at_1", "drone2sat").value == pytest.approx(50, abs=1e-3)
    assert "The five best gallery images" in geobench.report(to="page.html", mlflow=False)[0].read_text()


@pytest.mark.parametrize(
    ("removed", "message"),
    [
        ("cross-area-drone2sate-test.json", "needs .*cross-area-drone2sate-test.json"),
        ("satellite/4_0_6_13.png", "lists satellite/4_0_6_13.png"),
        ("drone/images/500_0001_0000000005.png", "lists drone/images/500_0001_0000000005.png"),
    ],
)
def test_a_missing_file_of_gta_uav_is_named(gta, removed, message):
    (gta / removed).unlink()
    with pytest.raises(GeobenchError, match=message):
        dataset("gta-uav-cross", gta).test()


def test_damage_to_gta_uav_is_named(gta):
    file = gta / "cross-area-drone2sate-test.json"
    entry = json.loads(file.read_text())[0]
    for text, message in {
        "[{": "not a list of GTA-UAV's photos",
        json.dumps([entry, entry | {"drone_loc_x_y": None}]): "entry 1, drone_loc_x_y",
        json.dumps([entry | {"pair_pos_sate_weight_list": []}]): "one weight for each tile",
        "[]": "No photo to score",
    }.items():
        file.write_text(text)
        with pytest.raises(GeobenchError, match=message):
            dataset("gta-uav-cross", gta).test()
    write_picture(gta / "satellite/overview.png", 0)
    with pytest.raises(GeobenchError, match=r"overview\.png is not named"):
        dataset("gta-uav-same", gta).test()


def test_a_map_is_hashed_once_and_known_by_its_content(visloc, tmp_path, monkeypatch):
    hashed, file_digest = [], files.file_digest
    monkeypatch.setattr(files, "file_digest", lambda path: hashed.append(path.name) or file_digest(path))
    first = run_tiny("lpn", visloc, "uav-visloc-cross")
    assert [name for name in hashed if name.endswith(".tif")] == ["satellite03.tif", "satellite04.tif"]
    moved = visloc.rename(tmp_path / "moved")
    assert run_tiny("lpn", moved, "uav-visloc-cross").id == first.id
    write_map(moved / "04/satellite04.tif", 2100, 1100, seed=9)
    changed = run_tiny("lpn", moved, "uav-visloc-cross")
    assert changed.data.splits["drone2sat"].fingerprint != first.data.splits["drone2sat"].fingerprint
    assert changed.weights.checkpoint == first.weights.checkpoint


def test_a_footprint_spans_36_degrees_along_a_clockwise_heading_and_52_across():
    def metres(heading):
        return np.radians(footprint((60, 10), 100, heading) - (60, 10)) * 6_378_137 * (1, 0.5)

    ahead, right = np.array([[3**0.5 / 2, 0.5], [-0.5, 3**0.5 / 2]])
    assert abs(metres(30) @ ahead) == pytest.approx([32.492] * 4, abs=1e-3)
    assert abs(metres(30) @ right) == pytest.approx([48.773] * 4, abs=1e-3)
    for heading in (30, None):
        assert iou_with_square(metres(heading).tolist(), -100, -100, 200) == pytest.approx(32.492 * 48.773 / 1e4, 1e-4)


@pytest.mark.parametrize(
    ("polygon", "iou"),
    [
        ([(0, 0), (2, 0), (2, 2), (0, 2)], 1),
        ([(1, 0), (3, 0), (3, 2), (1, 2)], 1 / 3),
        ([(2, 0), (4, 0), (4, 2), (2, 2)], 0),
        ([(0, -1), (-1, 0), (0, 1), (1, 0)], 0.5 / 5.5),
        ([(5, 5), (6, 5), (6, 6)], 0),
    ],
)
def test_overlaps_with_a_square(polygon, iou):
    assert iou_with_square(polygon, 0, 0, 2) == pytest.approx(iou)


def test_uav_visloc_cross_tests_flight_04_against_both_maps(visloc):
    data = dataset("uav-visloc-cross", visloc)
    split, first = data.test()["drone2sat"], data.photos("test")[0]
    assert len(split.gallery) == 2 * (5 * 3 + 3 * 2)
    assert [[*split.relevance[photo.id]] for photo in split.queries] == [
        [f"04_3_{column:03d}_{row:03d}.png"] for row in range(2) for column in range(4)
    ] * 2
    # Facing west it covers 97.5 by 146.3 m, and the tiles have sides of 128 and 256 m.
    assert first.overlaps == pytest.approx({"04_3_000_000.png": 0.686, "04_2_000_000.png": 0.201}, abs=0.005)
    assert geodesic_metres(*np.array([first.sample.coordinates, data.tiles["04_3_000_000.png"].coordinates])) < 0.01
    assert first.sample.priors == {"height": 150, "heading": 270}
    assert {sample.id[:2] for sample in data.train()} == {"03"}


def test_the_same_area_split_is_fixed_whatever_the_order_of_the_rows(visloc):
    header, *rows = (visloc / "03/03.csv").read_text().splitlines()
    for lines in (rows, rows[::-1]):
        (visloc / "03/03.csv").write_text("\n".join([header, *lines]))
        data = dataset("uav-visloc-same", visloc)
        train, test = ([photo.sample.path.stem for photo in data.photos(part)] for part in ("train", "test"))
        assert test == ["03_0001", "03_0004", "03_0009", "04_0004", "04_0008", "04_0013", "04_0014", "04_0016"]
        assert (len(train), len({*train, *test})) == (24, 32)


def test_uav_visloc_same_trains_without_a_leak_and_passes_the_check(visloc):
    record = run_tiny("sample4geo", visloc, "uav-visloc-same")
    assert (record.data.leaks, [*record.data.splits]) == ([], ["drone2sat", "sat2drone"])
    assert {finding.status for finding in geobench.check(task="uav-visloc-same", data=visloc)} == {"pass", "warn"}
    assert "Quoted" not in Path("geobench-out/leaderboards/uav-visloc-same.md").read_text()


def test_a_method_sees_height_and_heading(visloc, own_registry):
    seen = []

    class Peeking(geobench.api.Method):
        def embed(self, images):
            seen.extend(zip(images.views, images.priors, strict=True))
            return np.ones((len(images), 2))

    geobench.run(Peeking, "uav-visloc-cross", data=visloc, mlflow=False)
    assert {(view, *priors.values()) for view, priors in seen} == {("drone", 150, 270), ("satellite",)}


def test_the_sample_download_of_uav_visloc(tmp_path):
    root = write_uav_visloc(tmp_path / "sample", flights=[3])
    edit(root / "satellite_coordinates_range.csv", "satellite03", "03")
    (root / "satellite_coordinates_range.csv").rename(root / "satellite_ coordinates_range.csv")
    with pytest.raises(GeobenchError, match=r"04, which does not exist.*test_flights=\[3\]"):
        dataset("uav-visloc-same", root).test()
    split = dataset("uav-visloc-same", root, train_flights=[3], test_flights=[3]).test()["drone2sat"]
    assert (len(split.queries), len(split.gallery)) == (4, 21)


def test_a_flight_without_angles_has_no_heading(visloc, caplog):
    edit(visloc / "04/04.csv", r"(,[^,\n]*){4}$", "")
    photos = dataset("uav-visloc-cross", visloc).test()["drone2sat"].queries
    assert [photo.priors for photo in photos] == [{"height": 150}] * 16
    assert "no Phi1 for 17 photos" in caplog.text


@pytest.mark.parametrize(
    ("file", "pattern", "replacement", "message"),
    [
        ("04/04.csv", "04_0002", "04_0099", "line 3: there is no photo '04_0099.JPG'"),
        ("04/04.csv", "04_0002", "04_0001", "line 3: 04_0001.JPG is listed twice"),
        ("04/04.csv", ",150,", ",high,", "line 2: 'high' is not a number"),
        ("04/04.csv", ",150,", ",,", "line 2: a photo needs"),
        ("04/04.csv", ",150,", ",2310,", "No photo to score"),
        ("04/04.csv", "height", "altitude", "a column named height"),
        ("satellite_coordinates_range.csv", "satellite04", "satellite05", "one row for satellite04.tif"),
        ("satellite_coordinates_range.csv", "04.tif,32", "04.tif,31", "line 3: the corner LT"),
    ],
)
def test_a_mistake_in_a_table_of_uav_visloc_is_named(visloc, file, pattern, replacement, message):
    edit(visloc / file, pattern, replacement)
    with pytest.raises(GeobenchError, match=message):
        dataset("uav-visloc-cross", visloc).test()


def test_a_map_in_parts_is_refused(visloc):
    (visloc / "04/satellite04.tif").rename(visloc / "04/satellite04_01-01.tif")
    with pytest.raises(GeobenchError, match="several parts"):
        dataset("uav-visloc-cross", visloc).test()
