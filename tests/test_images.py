"""Image files in each format are decoded, or refused with the cause."""

import io
import struct
from itertools import product
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from PIL.TiffImagePlugin import IFDRational, ImageFileDirectory_v2

import geobench
from fakes import write_picture
from geobench.api import GeobenchError, Sample, images_below
from geobench.engine import decoding
from geobench.engine.decoding import Reading, decode, verify
from geobench.engine.images import ImageList
from geobench.pipeline.image_index import ImageIndex
from helpers import TINY
from pictures import CORNER, GREY, PIXELS, deep, seen, write_raster

pytestmark = pytest.mark.usefixtures("own_registry")
SMOOTH = np.asarray(Image.fromarray(PIXELS[:3, :4]).resize((56, 40), Image.Resampling.BICUBIC))
DEPTHS = [("uint8", 255), ("int16", 10_000), ("int16", 2047), ("int32", 4095), ("uint32", 65_535), ("float32", 1.0)]
DEPTHS += [
    ("float64", 1.0),
    ("float32", 255),
    ("float32", 10_000),
    *(("uint16", 2**n - 1) for n in (8, 10, 11, 12, 14, 16)),
]


@settings(max_examples=200)
@given(
    depth=st.sampled_from(DEPTHS + DEPTHS[:1] * 8),
    bands=st.sampled_from([1, 2, 3, 4, 5, 9]),
    options=st.fixed_dictionaries(
        {},
        optional={
            "compress": st.sampled_from(["lzw", "deflate", "packbits", "zstd", "lzma", "lerc", "lerc_zstd"]),
            "interleave": st.sampled_from(["band", "pixel"]),
            "bigtiff": st.just("yes"),
            "endianness": st.just("big"),
            "tiled": st.just(True),
            "photometric": st.just("minisblack"),
            "alpha": st.sampled_from(["yes", "premultiplied"]),
            "crs": st.just("EPSG:32610"),
            "predictor": st.just(2),
        },
    ),
)
def test_one_picture_in_any_tiff_reads_the_same(tmp_path_factory, depth, bands, options):
    if options.get("compress", "").startswith("lerc"):
        options.pop("endianness", None)  # which GDAL cannot write for floats
    if options.get("compress") not in ("lzw", "deflate", "zstd") or depth[0] == "float64":
        options.pop("predictor", None)
    values = deep(np.dstack([PIXELS, PIXELS[::-1] // 2, PIXELS[:, ::-1]])[..., :bands], *depth)
    file = write_raster(tmp_path_factory.mktemp("forms") / "a é#1?!.tif", values, **options)
    verify(file)
    np.testing.assert_array_equal(decode(file), PIXELS if bands > 2 else GREY)


@pytest.mark.parametrize(
    ("name", "depth", "options"),
    [
        ("a.jp2", ("uint8", 255), {"quality": 100, "reversible": True}),
        ("a.jp2", ("uint16", 65_535), {"quality": 100, "reversible": True}),
        ("a.jp2", ("uint16", 4095), {"quality": 100, "reversible": True, "nbits": 12}),
        ("a.j2k", ("uint16", 2047), {"quality": 100, "reversible": True, "driver": "JP2OpenJPEG"}),
        ("a.png", ("uint16", 4095), {}),
        ("a.ppm", ("uint16", 1023), {}),
        ("a.tif", ("uint16", 4095), {"nbits": 12}),
        ("a.tif", ("uint8", 255), {"compress": "webp", "webp_lossless": True}),
        ("a.tif", ("float32", 1.0), {"driver": "COG", "blocksize": 128}),
        ("misnamed.jpg", ("uint16", 4095), {"driver": "GTiff"}),
    ],
)
def test_other_containers_read_the_same(name, depth, options):
    np.testing.assert_array_equal(decode(write_raster(name, deep(PIXELS, *depth), **options)), PIXELS)


@pytest.mark.parametrize(("mode", "orientation"), [*product(["1", "L", "P", "RGB", "RGBA"], [1, 3, 6]), ("CMYK", 1)])
def test_both_readers_of_a_plain_tiff_give_what_pillow_does(mode, orientation, monkeypatch):
    Image.fromarray(PIXELS).convert(mode).save("a.tif", tiffinfo={274: orientation}, compression="tiff_lzw")
    expected = np.asarray(Image.open("a.tif").convert("RGB"))
    np.testing.assert_array_equal(decode(Path("a.tif")), expected)
    monkeypatch.setattr(decoding, "_is_plain", lambda tags: False)
    np.testing.assert_array_equal(decode(Path("a.tif")), expected)


def test_a_large_raster_is_read_in_strips(monkeypatch):
    monkeypatch.setattr("geobench.engine.rasters._PIXELS_PER_STRIP", 56 * 16)
    file = write_raster("a.tif", deep(PIXELS), CORNER, tiled=True, blockxsize=16, blockysize=16)
    np.testing.assert_array_equal(decode(file, reading=Reading((3, 2, 1))), (PIXELS * CORNER[..., None])[..., ::-1])


@pytest.mark.parametrize("name", ["bishop_2020_0", "chico_2020_0"])
def test_published_geotiffs_look_like_their_jpeg_copies(shared, name):
    original = np.asarray(decode(shared / f"data/naip-geotiff/{name}.tif"), float)
    assert np.abs(original - decode(shared / f"data/naip/images/{name}.jpg")).mean() < 5


def test_phone_formats_are_read_and_those_that_are_not_are_named_once(tmp_path, caplog):
    picture = Image.fromarray(SMOOTH)
    picture.save("a.jpg", quality=95)
    pillow_heif.from_pillow(picture).save("b.HEIC", quality=95)
    picture.save("c.avif", quality=95)
    for name in ("a.DNG", "b.dng", "c.ecw", "notes.txt"):
        picture.save(name, "TIFF")
    assert [round(abs(image - SMOOTH).mean() / 10) for image in seen(tmp_path)] == [0, 0, 0]
    assert [caplog.text.count(text) for text in ("raw file", "a.DNG", "c.ecw", "notes")] == [1, 1, 1, 0]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_unless_a_benchmark_says_not(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(PIXELS).save(file := Path("turned.jpg"), exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(file)))
    np.testing.assert_array_equal(decode(file), upright)
    np.testing.assert_array_equal(decode(file, ignore_exif=True), Image.open(file))
    assert ImageList(ImageIndex().images([Sample("", "", "", file)])).shape(0) == upright.shape[:2]


@pytest.mark.parametrize(("tag", "kind", "value"), [(6, 10, IFDRational(-25, 2)), (0, 2, "2.3.0.0")])
def test_odd_gps_tags_do_not_stop_a_turn(tag, kind, value):
    gps = ImageFileDirectory_v2()
    gps.tagtype[tag + 1000], gps[tag + 1000] = kind, value  # Pillow would correct a tag that it knows
    main = struct.pack("<H" + "HHII" * 2 + "I", 2, 274, 3, 1, 6, 34853, 4, 1, 38, 0)
    odd = gps.tobytes(38).replace(struct.pack("<H", tag + 1000), struct.pack("<H", tag), 1)
    Image.fromarray(np.rot90(SMOOTH)).save("a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0" + main + odd, quality=95)
    with pytest.raises((struct.error, TypeError)):
        ImageOps.exif_transpose(Image.open("a.jpg"))
    assert abs(seen("a.jpg")[0] - SMOOTH).mean() < 5


def saved(format, mode="RGB", **options):
    Image.fromarray(PIXELS).convert(mode).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("cut.jpg", lambda: saved("JPEG")[:-500], "truncated"),
        ("cut.tif", lambda: saved("TIFF")[:-500], "truncated|buffer"),
        ("cut.tif", lambda: write_raster("whole.tif", deep(PIXELS)).read_bytes()[:-500], "[Rr]ead"),
        ("cut.jp2", lambda: saved("JPEG2000")[:-500], "."),
        ("cut.avif", lambda: saved("AVIF")[:-200], "."),
        ("empty.png", bytes, "damaged"),
        ("a.nef", lambda: saved("TIFF"), "raw file"),
        ("renamed.tif", lambda: saved("TIFF", tiffinfo={50706: b"\1\4\0\0"}), "raw file"),
        (
            "pages.tif",
            lambda: saved("TIFF", "L", save_all=True, append_images=[Image.fromarray(GREY[..., 0])]),
            "2 pages",
        ),
        ("sar.tif", lambda: write_raster("whole.tif", PIXELS.astype("complex64")).read_bytes(), "complex"),
        ("map.tif", lambda: b'<VRTDataset rasterXSize="9" rasterYSize="9"></VRTDataset>', "format that is not read"),
    ],
)
def test_check_and_run_refuse_the_same_files_with_the_cause(name, content, cause):
    Path(name).write_bytes(content())
    for read in (decode, verify):
        with pytest.raises(GeobenchError, match=rf"{name}: .*({cause})"):
            read(Path(name))


def test_huge_images_take_turns_however_small_their_files(monkeypatch):
    monkeypatch.setattr(decoding, "_HUGE_PIXELS", 200_000)
    for number in range(3):
        Image.new("1", (500, 500 + number)).save(f"{number}.gif")
    images = ImageList(ImageIndex().images([Sample("", "", "", file) for file in images_below(Path())]))
    assert list(images.map(lambda _: decoding._ONE_HUGE_PHOTO.locked())) == [True] * 3


def test_links_in_a_circle_are_named_and_endless_folders_refused(tmp_path, caplog):
    for name in "abcdefghijkl":
        write_picture(tmp_path / f"{name}/0.png", 0)
        for other in "abcdefghijkl":
            Path(f"{name}/{other}").symlink_to(f"../{other}")
    Path("x").symlink_to("y")
    Path("y").symlink_to("x")
    assert 12 <= len([*images_below(tmp_path)]) <= 12 * 12
    assert "x leads nowhere, or in a circle" in caplog.text
    Path("z.png").symlink_to("z.png")
    with pytest.raises(GeobenchError, match=r"z\.png: it is a link that leads nowhere, or in a circle"):
        geobench.embed("frozen", "z.png", settings=TINY)
    Path("deep/" * 120).mkdir(parents=True)
    with pytest.raises(GeobenchError, match="limit of 100 levels"):
        [*images_below(tmp_path)]
