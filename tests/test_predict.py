"""`geobench predict`."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio.warp import transform

import geobench
from geobench.api import GeobenchError
from geobench.engine import decoding
from geobench.pipeline import windows
from geobench.results.store import Store
from helpers import TINY, run_tiny
from processes import printed

COLOURS = {"red": (230, 20, 20), "=blue": (20, 20, 230)}
TILES = {"backbone": "test_resnet", "pretrained": False, "tile_size": 32}
CORNER, STEP = (500_000, 5_000_000), 0.5


def ground(height, width, seed=0):
    return np.random.default_rng(seed).integers(90, 150, (height, width, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """With runs on photos of 128 px, in which a label is a coloured square."""
    folder, rng, lines = tmp_path_factory.mktemp("squares"), np.random.default_rng(0), ["image,labels"]
    (data := folder / "photos").mkdir()
    for number in range(120):
        photo, names = ground(128, 128, number), [name for bit, name in enumerate(COLOURS) if number >> bit & 1]
        for name, cell in zip(names, rng.permutation(16), strict=False):
            top, left = 32 * np.array(divmod(cell, 4)) + rng.integers(0, 8, 2)
            photo[top : top + 24, left : left + 24] = COLOURS[name]
        Image.fromarray(photo).save(data / f"{number}.png")
        lines.append(f"{number}.png,{';'.join(names)}")
    (data / "labels.csv").write_text("\n".join(lines))
    for method, settings in (("robust", TILES), ("tile-mil", TILES), ("probe", TINY), ("dmcmf", {"sweeps": 2})):
        geobench.run(method, "photos", data=data, settings=settings, out=folder / "out", device="cpu", mlflow=False)
    return folder / "out"


def record_of(method, out):
    return next(out.glob(f"records/photos/{geobench.load_results(out=out).query('method == @method').id.iloc[0]}.json"))


def write_scene(path, scale=1, **layout):
    """A red square whose middle is 432 px east and 176 px south of the corner."""
    pixels = ground(384, 640)
    pixels[164:188, 420:444] = COLOURS["red"]
    pixels[256:, :128] = 0
    values = pixels.transpose(2, 0, 1).astype("uint8" if scale == 1 else "uint16") * scale
    place = rasterio.Affine(STEP, 0, CORNER[0], 0, -STEP, CORNER[1])
    with rasterio.open(path, "w", "GTiff", 640, 384, 3, "EPSG:32633", place, values.dtype, **layout) as file:
        file.write(values)
    return path


@pytest.mark.parametrize("method", ["robust", "tile-mil", "probe", "dmcmf"])
def test_test_photos_get_the_scores_and_labels_of_their_run(method, out):
    (record,) = Store(out).find_records(record_of(method, out))
    queries = record.queries()[:8]
    labelled = geobench.predict([out.parent / "photos" / name for name in queries["query"]], run=record, out=out)
    for own, (_, row) in zip(labelled, queries.iterrows(), strict=True):
        assert own.scores == pytest.approx({name: row[f"scores: {name}"] for name in COLOURS}, abs=1e-3)
        assert set(own.labels) == {name for name in COLOURS if row[f"predicted: {name}"]}
        assert {part.label for part in own.where} == (set() if method == "probe" else set(own.labels))


@pytest.mark.parametrize(
    ("method", "layout"),
    [("robust", {}), ("robust", {"tiled": True, "compress": "deflate"}), ("robust", {"scale": 257}), ("tile-mil", {})],
)
def test_the_layer_puts_a_planted_object_at_its_true_coordinates(method, layout, out, monkeypatch):
    monkeypatch.setattr(windows, "_LARGEST_DECODED", 1000)
    monkeypatch.setattr(decoding, "MOST_PIXELS", 1000)  # so that it can be read by windows alone
    (scene,) = geobench.predict(write_scene("scene.tif", **layout), run=record_of(method, out), to="a.geojson", out=out)
    assert scene.labels == ["red"]
    (feature,) = json.loads(Path("a.geojson").read_text())["features"]
    east, north = transform("EPSG:4326", "EPSG:32633", *np.transpose(feature["geometry"]["coordinates"][0][:4]))
    assert (np.mean(east), np.mean(north)) == pytest.approx((CORNER[0] + 432 * STEP, CORNER[1] - 176 * STEP), abs=0.05)
    assert (np.ptp(east), feature["properties"]["label"]) == (pytest.approx(32 * STEP, abs=0.05), "red")


def test_a_photo_in_memory_gives_what_a_raster_gives_by_windows(out, monkeypatch):
    Image.open(write_scene("scene.tif")).save("scene.png")
    monkeypatch.setattr(windows, "_LARGEST_DECODED", 1000)
    photo, raster = geobench.predict(["scene.png", "scene.tif"], run=record_of("robust", out), to="a.png", out=out)
    assert photo[1:] == raster[1:]
    assert [part.box for part in photo.where] == [(416, 160, 448, 192)]
    assert min(Image.open("a.png").size) > 400


def test_a_shrinking_classifier_cuts_only_a_map_unless_it_is_told(out, caplog):
    Image.open(write_scene("scene.tif")).save("scene.png")
    caplog.set_level("INFO", "geobench")
    options = {"run": record_of("probe", out), "out": out}
    photo, raster = geobench.predict(["scene.png", "scene.tif"], **options)
    assert "scene.tif is labelled in 15 windows of 128 px" in caplog.text
    assert "scene.png is labelled" not in caplog.text
    assert geobench.predict("scene.png", window=128, **options)[0].scores == pytest.approx(raster.scores, abs=1e-4)
    assert geobench.predict("scene.tif", window=0, **options)[0].scores == pytest.approx(photo.scores, abs=1e-4)


def test_the_command_line_prints_json_and_writes_a_table_whose_labels_stay_text(out):
    photos = [out.parent / f"photos/{number}.png" for number in (0, 2, 3)]
    output = printed(
        "predict", *photos, "--run", record_of("robust", out), "--out", out, "--json", "--to", "labels.csv"
    )
    rows = json.loads(output)
    assert [(own["photo"], set(own["labels"])) for own in rows] == [
        (str(photo), names) for photo, names in zip(photos, (set(), {"=blue"}, set(COLOURS)), strict=True)
    ]
    table = list(csv.DictReader(Path("labels.csv").read_text("utf-8-sig").splitlines()))
    assert table[1]["labels"] == "'=blue"
    assert float(table[0]["score_red"]) == pytest.approx(rows[0]["scores"]["red"])


def test_mistakes_are_named(out, university, monkeypatch):
    Image.fromarray(ground(64, 64)).save("plain.png")
    Image.new("RGB", (400, 400)).save("black.png")
    Path("cut.tif").write_bytes(Path(write_scene("scene.tif")).read_bytes()[:200_000])
    monkeypatch.setattr(windows, "_LARGEST_DECODED", 1000)
    for photo, options, message in (
        ("plain.png", {"to": "a.geojson"}, "has no georeference"),
        ("plain.png", {"to": "a.shp"}, "must end in"),
        ("plain.png", {"to": "plain.png"}, "would be overwritten"),
        ("plain.png", {"window": 3}, "at least 16"),
        ("black.png", {}, "holds no data"),
        ("cut.tif", {}, r"Cannot read the image cut\.tif"),
    ):
        with pytest.raises(GeobenchError, match=message):
            geobench.predict(photo, run=record_of("robust", out), out=out, **options)
    with pytest.raises(GeobenchError, match="is a retrieval method"):
        geobench.predict("plain.png", run=run_tiny("frozen", university))


def test_a_checkpoint_of_format_1_predicts(tmp_path):
    old = shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "old")
    Image.fromarray(ground(96, 96)).save("photo.png")
    (labelled,) = geobench.predict("photo.png", run="e0b19f2ce301", out=old)
    assert len(labelled.scores) == 5
