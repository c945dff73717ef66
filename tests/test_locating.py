"""`locate --map`, the task `flight` and the localization protocol."""

import csv
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from rasterio.warp import transform

import geobench
from fakes import EXAMPLE, reprojected, split_into_tiles
from geobench.api import GeobenchError, Location, MapFile, Method, Placement, Sample, Split
from geobench.engine.metadata import read_metadata
from geobench.engine.ranking import metres_between
from geobench_plugins.aligned.on_map import MapLevel
from geobench_plugins.protocols.localization import Localization
from helpers import scores_of
from processes import cli, printed

MAP, PHOTOS = EXAMPLE / "map.tif", EXAMPLE / "photos"
TRUTH = {"photo-1": (-45, 40, 20), "photo-2": (-30, -35, 65), "photo-3": (35, -42, 140), "photo-4": (30, 30, 250)}
"""Metres east and south of the map's middle, and the heading, as examples/draw_flight.py drew them."""


def error_of(name, latitude, longitude):
    (x,), (y,) = transform("EPSG:4326", "EPSG:32631", [longitude], [latitude])
    return np.hypot(x - 500_000 - TRUTH[name][0], 6_100_000 - y - TRUTH[name][1])


def stripped(photo, folder, keep_xmp=False):
    """Without its position, and perhaps without all else."""
    with Image.open(photo) as image:
        exif = image.getexif()
        exif.get_ifd(0x8769)
        del exif[0x8825]
        kept = {"exif": exif, "xmp": image.info["xmp"]} if keep_xmp else {}
        Image.fromarray(np.asarray(image)).save(folder / photo.name, quality=95, **kept)
    return folder / photo.name


def test_the_example_flight_through_the_command_line():
    output = printed("locate", PHOTOS, "--map", MAP, "--json", "--to", "flight.png")
    elsewhere, *rows = json.loads(output)
    assert (elsewhere["found"], elsewhere["error_metres"]) == (False, None)
    assert elsewhere["latitude"] == pytest.approx(55.047, abs=0.002)
    for name, row in zip(TRUTH, rows, strict=True):
        assert row["found"] and row["confidence"] > 0.5 > elsewhere["confidence"]
        assert row["error_metres"] == pytest.approx(error_of(name, row["latitude"], row["longitude"]), abs=0.1)
        assert row["error_metres"] < 2
        assert row["heading"] == pytest.approx(TRUTH[name][2], abs=2)
    assert min(Image.open("flight.png").size) > 500

    assert "not found" in cli("locate", PHOTOS, "--map", MAP, "--to", "flight.geojson").stdout
    shapes = [feature["geometry"] for feature in json.loads(Path("flight.geojson").read_text())["features"]]
    assert [shape["type"] for shape in shapes] == ["Point", *["Point", "Polygon"] * 4]
    assert shapes[1]["coordinates"] == [rows[0]["longitude"], rows[0]["latitude"]]
    x, y = np.array(transform("EPSG:4326", "EPSG:32631", *np.transpose(shapes[2]["coordinates"][0])))
    assert (x[:-1] * y[1:] - x[1:] * y[:-1]).sum() / 2 == pytest.approx(89 * 66.8, rel=0.12)  # so anticlockwise


@pytest.mark.parametrize("form", ["degrees", "tiles"])
def test_a_photo_without_metadata_is_found_on_other_forms_of_the_map(form, tmp_path):
    if form == "tiles":
        source = split_into_tiles(MAP, tmp_path / "tiles")[0].parent
    else:
        source = reprojected(MAP, tmp_path / "degrees.tif", "EPSG:4326")
    photo = stripped(PHOTOS / "photo-3.jpg", tmp_path).rename(tmp_path / "=1+1.jpg")
    (found,) = geobench.locate(photo.name, map=source, to="found.csv")
    assert found.found and found.error_metres is None
    assert error_of("photo-3", found.latitude, found.longitude) < 2
    (row,) = csv.DictReader((tmp_path / "found.csv").read_text("utf-8-sig").splitlines())
    assert (float(row["latitude"]), row["photo"][0]) == (found.latitude, "'")


def test_the_map_is_indexed_once_and_again_when_it_changes(tmp_path, monkeypatch):
    build, built = MapLevel._build, []
    monkeypatch.setattr(MapLevel, "_build", lambda level: built.append(level.resolution) or build(level))
    source = shutil.copy(MAP, tmp_path / "map.tif")
    geobench.locate(PHOTOS / "photo-2.jpg", map=source)
    geobench.locate(PHOTOS / "photo-1.jpg", map=source)
    assert len(built) == 1
    reprojected(MAP, source, "EPSG:3857")
    assert geobench.locate(PHOTOS / "photo-1.jpg", map=source)[0].error_metres < 2
    assert len(built) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either --map"),
        ({"map": PHOTOS / "photo-2.jpg"}, "has no georeference"),
        ({"map": "missing.tif"}, "missing.tif"),
        ({"map": MAP, "to": "out.kml"}, "must end in"),
        ({"map": MAP, "to": PHOTOS / "photo-1.jpg"}, "would be overwritten"),
        ({"map": MAP, "method": "sdpl"}, "must be trained first"),
        ({"map": MAP, "method": "probe"}, "is a classifier"),
        ({"gallery": MAP}, "Pass a map as --map"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(GeobenchError, match=message):
        geobench.locate(PHOTOS / "photo-1.jpg", **options)


def test_a_flight_is_scored_with_priors_without_them_and_with_wrong_ones(tmp_path):
    shutil.copytree(EXAMPLE, "flight", ignore=shutil.ignore_patterns("photo-[12].jpg"))
    perturb = ["wrong-yaw:degrees=180", "wrong-height:factor=2"]
    record = geobench.run("aligned", "flight", data="flight", perturb=perturb)
    for condition in ("clean", *record.conditions):
        assert record.score("ma_at_3", "drone2map", condition).value == 100
    assert 0 < record.score("median_error_metres_no_priors", "drone2map").value < 2
    assert "MA@10m" in (tmp_path / "geobench-out/leaderboards/flight.md").read_text("utf-8")


def test_sift_places_the_example_flight():
    assert geobench.run("sift", "flight", data=EXAMPLE, mlflow=False).score("ma_at_5", "drone2map").value >= 75


def test_an_embedding_method_takes_part_through_overlapping_tiles(tmp_path):
    """Tiles of 64 m lie under 32 m apart, so the nearest is within 20 m."""
    Image.open(MAP).crop((59, 276, 223, 440)).save(photo := tmp_path / "cut.png")
    (found,) = geobench.locate(photo, map=MAP, method="frozen", settings={"backbone": "resnet18.a1_in1k"})
    assert error_of("photo-1", found.latitude, found.longitude) < 20
    assert found.heading is None


def test_a_method_sees_the_allowed_priors_and_no_position(own_registry):
    seen = []

    class Corner(Method):
        abilities = ("locate",)

        def locate(self, photos, map):
            seen.append(photos.priors)
            return [Placement(0, 100, 100, None, 1, True)] * len(photos)

    record = geobench.run(Corner, "flight", data=EXAMPLE, perturb=["wrong-yaw:degrees=180"], mlflow=False)
    distances = [np.hypot(east, south) for east, south, _ in TRUTH.values()]
    assert record.score("mean_error_metres", "drone2map").value == pytest.approx(np.mean(distances), abs=0.3)
    true, blind, wrong = [own for own in seen if len(own) == 4][:3]
    assert {key for own in true for key in own} == {"height", "heading", "pitch", "field_of_view"}
    assert blind == [{}] * 4
    assert sorted(own["heading"] for own in wrong) == sorted((own["heading"] + 180) % 360 for own in true)


def test_the_protocol_on_a_worked_example():
    """Errors of 2, 8 and 60 m, the last one claimed as found, and one failure."""
    north = 360 / 40_030_174
    queries = [Sample(str(n), "drone", str(n), coordinates=(0, 10), heading=350) for n in range(4)]
    answers = [Location(2 * north, 10, 355, 1, True), Location(-8 * north, 10, 10, 0, False)]
    answers += [Location(60 * north, 10, 170, 1, True), Location()]
    model = SimpleNamespace(locate=lambda queries, map: answers, priors=lambda query: {})
    scores = scores_of(Localization().evaluate(model, Split(queries, map=[MapFile(MAP)])), "localization")
    assert [scores[f"ma_at_{metres}"].value for metres in (1, 3, 5, 10, 50, 100)] == [0, 25, 25, 50, 50, 75]
    assert (scores["found"].value, scores["found_wrongly"].value) == (50, 25)
    assert scores["median_error_metres"].value == pytest.approx(34, rel=0.01)
    assert scores["median_heading_error"].value == 100
    assert "mean_error_metres" not in scores


def test_real_photos_without_gps_and_with_a_wrong_yaw_are_placed(shared, tmp_path):
    photos = sorted((shared / "data/flight/photos").iterdir())[7::4]
    copies = [stripped(photo, tmp_path, keep_xmp=True) for photo in photos]
    located = geobench.locate([*copies, shared / "cases/drone/clean.jpg"], map=shared / "data/flight/map.tif")
    assert [own.found for own in located] == [True] * 3 + [False]
    truth = np.array([read_metadata(photo).position for photo in photos])
    assert metres_between(np.array([own[1:3] for own in located[:3]]), truth).max() < 4
