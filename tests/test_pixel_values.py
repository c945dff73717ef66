"""Which bands of a raster are shown, which pixels hold no data, and how deep values become 8 bits."""

import numpy as np
import pytest
import rasterio
from PIL import Image

import geobench
from fakes import write_picture
from geobench.api import GeobenchError, Sample
from geobench.engine.decoding import decode
from geobench.pipeline.image_index import ImageIndex
from helpers import run_tiny
from pictures import CORNER, GREY, PIXELS, deep, seen, write_raster

pytestmark = pytest.mark.usefixtures("own_registry")


@pytest.mark.parametrize(
    "options",
    [
        {"names": ["Blue", "Green", "Red", "Red edge", "NIR"]},
        {"names": ["B02", "B03", "B04", "B05", "B08"]},
        {"names": ["blue (475 nm)", "green (560 nm)", "red (668 nm)", "red_edge", "nir"]},
        {"colours": ["blue", "green", "red", "undefined", "undefined"], "photometric": "minisblack"},
    ],
)
def test_named_bands_are_found(options, caplog):
    file = write_raster("a.tif", np.dstack([PIXELS[..., ::-1], GREY[..., :2]]), **options)
    np.testing.assert_array_equal(seen(file)[0], PIXELS)
    assert "does not say" not in caplog.text


def test_unnamed_bands_are_named_once_and_can_be_chosen(caplog):
    files = [write_raster(name, deep(np.dstack([GREY[..., :2], PIXELS[..., ::-1]]))) for name in ("a.tif", "b.tif")]
    seen(*files)
    assert caplog.text.count("has 5 bands") == 1
    np.testing.assert_array_equal(seen(*files, bands="5,4,3")[1], PIXELS)
    np.testing.assert_array_equal(seen(*files, bands=[5])[1], GREY)
    with pytest.raises(GeobenchError, match="names band 6, and it has 5"):
        seen(*files, bands=[6, 1, 2])
    with pytest.raises(GeobenchError, match="The first band is 1"):
        seen(*files, bands="0,1,2")


@pytest.mark.parametrize(
    ("depth", "fill", "options"),
    [
        (("uint16", 4095), 60_000, {"nodata": 60_000}),
        (("int16", 10_000), -9999, {"nodata": -9999}),
        (("int16", 10_000), -9999, {}),
        (("float32", 1.0), np.nan, {"nodata": np.nan}),
        (("float32", 1.0), np.nan, {}),
        (("float32", 1.0), -3.4e38, {}),
        (("uint8", 255), 255, {"nodata": 255}),
        (("uint8", 255), 200, {"mask": CORNER}),
        (("uint16", 2047), 50_000, {"mask": CORNER}),
        (("uint8", 255), 0, {"sparse_ok": True, "tiled": True, "blockxsize": 16, "blockysize": 16}),
    ],
)
@pytest.mark.parametrize("internal", [True, False])
def test_pixels_without_data_are_black_and_leave_the_scale_alone(depth, fill, options, internal):
    values = deep(PIXELS, *depth)
    values[~CORNER] = fill
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal):
        file = write_raster("a.tif", values, **options)
    np.testing.assert_array_equal(seen(file)[0], PIXELS * CORNER[..., None])


def test_a_mask_beside_a_file_is_part_of_its_content():
    keys = set()
    for mask in (None, CORNER, ~CORNER):
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
            file = write_raster("a.tif", PIXELS, mask)
        keys.add(ImageIndex().images([Sample("", "", "", file)])[0].key)
    assert len(keys) == 3


def test_dark_and_bright_images_share_one_scale_which_hot_pixels_do_not_move(caplog):
    hot = deep(PIXELS)
    hot[0, 0] = 61_000
    files = write_raster("dark.tif", deep(PIXELS // 4)), write_raster("hot.tif", hot), write_raster("8.tif", PIXELS)
    dark, bright, plain = seen(*files)
    np.testing.assert_array_equal([dark, plain], [PIXELS // 4, PIXELS])
    np.testing.assert_array_equal(bright[1:], PIXELS[1:])
    np.testing.assert_allclose(seen(*files, pixel_range="0,1023")[0], PIXELS // 4 * 4, atol=1)
    assert "nearly black" not in caplog.text
    seen(files[0], write_raster("full.tif", deep(PIXELS, white=65_535)))
    assert "1 of those 2 images are nearly black, such as dark.tif" in caplog.text
    with pytest.raises(GeobenchError, match="pixel_range changes nothing"):
        seen(files[2], pixel_range=4095)


def test_values_around_zero_keep_their_dark_half():
    file = write_raster("a.tif", (PIXELS / 127.5 - 1).astype("float32"))
    np.testing.assert_array_equal(decode(file), PIXELS)


def test_a_deep_dataset_scores_as_its_8_bit_twin_and_the_record_says_how(tmp_path):
    """Only the training tiles are bright, and the drone has another depth than the satellite."""
    for place, split in enumerate(["train"] * 3 + ["test"] * 4):
        for view, white in (("satellite", 4095), ("drone", 1023)):
            png = write_picture(tmp_path / f"plain/{split}/{view}/{place}/a.png", place, white)
            pixels = np.asarray(Image.open(png)) // (3 if split == "test" else 1)
            Image.fromarray(pixels).save(png)
            write_raster(f"deep/{split}/{view}/{place}/a.tif", deep(pixels, white=white))
    trained = {"epochs": 1, "batch_size": 2}
    plain, record = (run_tiny("instance", data, "places", trained) for data in ("plain", "deep"))
    assert (record.weights.digest, record.scores, plain.data.scalings) == (plain.weights.digest, plain.scores, [])
    assert [(s.view, s.dtype, s.black, s.white) for s in record.data.scalings] == [
        ("drone", "uint16", 0, 1023),
        ("satellite", "uint16", 0, 4095),
    ]
    assert run_tiny("frozen", "deep", "places").data.fingerprint == record.data.fingerprint
    assert {finding.status for finding in geobench.check(task="places", data="deep")} == {"pass"}

    found, twin = (
        geobench.locate(f"{data}/test/drone/4", run=run, gallery=f"{data}/test/satellite", to="found.png")
        for data, run in (("deep", record), ("plain", plain))
    )
    assert [match.similarity for match in found] == pytest.approx([match.similarity for match in twin], abs=1e-5)

    changed = run_tiny("frozen", "deep", "places", {"task.pixel_range": {"satellite": [0, 2047]}})
    assert [scaling.white for scaling in changed.data.scalings] == [1023, 2047]
    assert changed.data.fingerprint != record.data.fingerprint
    assert geobench.rerun(changed, data="deep").repeated.data.scalings == changed.data.scalings
    with pytest.raises(GeobenchError, match="no sat image"):
        run_tiny("frozen", "deep", "places", {"task.pixel_range": {"sat": 4095}})
