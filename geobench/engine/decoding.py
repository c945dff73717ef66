"""From image files to RGB pixels. Pillow reads photos, and `rasters` reads what a GIS or a satellite writes."""

import os
import re
import struct
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np
from PIL import Image, TiffImagePlugin, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from geobench.api import GeobenchError, Pixels
from geobench.api.errors import first_line
from geobench.api.folders import RAW_SUFFIXES
from geobench.engine.files import unwatched
from geobench.engine.pixel_range import Levels, Range

if TYPE_CHECKING:
    from geobench.engine.rasters import Raster

MOST_PIXELS = 500_000_000
_PIXELS_PER_BAND = 1 << 22
_HUGE_PIXELS = 50_000_000
_ONE_HUGE_PHOTO = threading.Lock()
_TURNS = dict(zip(range(2, 9), map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), strict=True))
"""By EXIF orientation. Those from 5 up swap the width and the height."""
_RAW = "it is a camera's raw file, and must first be developed into a TIFF or JPEG"
_GDAL_METADATA, _GDAL_NODATA = 42112, 42113
_PLAIN_COMPRESSIONS = (1, 2, 3, 4, 5, 7, 8, 32773, 32946)  # none, fax, LZW, JPEG, Deflate and PackBits
# Photometric interpretation, samples and extra samples: grey, RGB, RGB with a fourth band, palette, CMYK and YCbCr.
_PLAIN_LAYOUTS = {(0, 1, ()), (1, 1, ()), (2, 3, ()), (2, 4, (0,)), (2, 4, (2,)), (3, 1, ()), (5, 4, ()), (6, 3, ())}


class Reading(NamedTuple):
    """How a raster's values become 8-bit RGB. What is None comes from the file itself."""

    bands: tuple[int, ...] | None = None
    scale: Range | None = None


AS_STORED = Reading()


class Header(NamedTuple):
    width: int
    height: int
    format: str
    dtype: str = "uint8"
    bands: tuple[int, ...] = ()
    """Those that are shown, if it was read as a raster."""
    band_count: int = 0
    names_colours: bool = True
    is_masked: bool = False
    levels: Levels | None = None
    """Of a file that is deeper than 8 bits."""


class _PillowLimitLifted:
    """Pillow's limit is below the photos that geobench is for. It is lifted only while some thread is reading one."""

    def __init__(self) -> None:
        self._lock, self._readers, self._limit = threading.Lock(), 0, Image.MAX_IMAGE_PIXELS

    def __enter__(self) -> None:
        with self._lock:
            if not self._readers:
                self._limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
            self._readers += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._readers -= 1
            if not self._readers:
                Image.MAX_IMAGE_PIXELS = self._limit


large_images_allowed = _PillowLimitLifted()


def large_image_lock(pixels: int) -> AbstractContextManager[object]:
    """Huge images take turns, so that memory holds one however many threads there are."""
    return _ONE_HUGE_PHOTO if pixels > _HUGE_PIXELS else nullcontext()


def mask_file(path: Path) -> Path | None:
    """Where GDAL keeps a TIFF's mask, if that is not inside."""
    has_mask = path.name.lower().endswith((".tif", ".tiff")) and os.path.isfile(f"{path}.msk")  # noqa: PTH113
    return Path(f"{path}.msk") if has_mask else None


class _Kind(NamedTuple):
    raster_format: str = ""
    """Empty for a photo."""
    orientation: int = 1


def _kind_of(path: Path, bands: tuple[int, ...] | None) -> _Kind:
    """By its content, whatever its suffix says."""
    if path.name.lower().endswith(RAW_SUFFIXES):
        raise ValueError(_RAW)
    with path.open("rb") as file:
        start = file.read(256)
        if start[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
            tags = _tiff_tags(file, start)
            if Tag.DNGVersion in tags or (Tag.SubIFDs in tags and tags.get(Tag.NewSubfileType, 0) & 1):
                raise ValueError(_RAW)  # its first image is a preview
            is_photo = not bands and _is_plain(tags) and not mask_file(path)
            return _Kind() if is_photo else _Kind("TIFF", tags.get(Tag.Orientation, 1))
    if start.startswith((b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51")):
        return _Kind("JPEG2000")
    if start.startswith(b"\x89PNG") and start[24:25] == b"\x10":  # Pillow would keep only the high byte
        with Image.open(path) as image:
            return _Kind("PNG", _orientation(image) if "exif" in image.info else 1)
    largest = re.match(rb"P[56](?:(?:\s|#.*\n)+(\d+)){3}", start)
    return _Kind("PPM") if largest and int(largest[1]) > 255 else _Kind()


def _tiff_tags(file: BinaryIO, start: bytes) -> TiffImagePlugin.ImageFileDirectory_v2:
    if start.startswith(b"MM\0+"):  # Pillow cannot list a big-endian BigTIFF
        return TiffImagePlugin.ImageFileDirectory_v2()
    tags = TiffImagePlugin.ImageFileDirectory_v2(start[: 16 if start[2:3] == b"+" else 8])
    file.seek(tags.next)
    tags.load(file)
    return tags


def _is_plain(tags: TiffImagePlugin.ImageFileDirectory_v2) -> bool:
    """An ordinary 8-bit picture with no mask or band names, which Pillow decodes up to five times as fast."""
    layout = tags.get(Tag.PhotometricInterpretation), tags.get(Tag.SamplesPerPixel, 1), tags.get(Tag.ExtraSamples, ())
    bits, compression = set(tags.get(Tag.BitsPerSample, (1,))), tags.get(Tag.Compression, 1)
    return (
        layout in _PLAIN_LAYOUTS
        and (bits == {8} or (layout[1] == 1 and bits < {1, 2, 4}))
        and set(tags.get(Tag.SampleFormat, (1,))) == {1}
        and compression in ((7,) if layout[0] == 6 else _PLAIN_COMPRESSIONS)
        and tags.get(Tag.PlanarConfiguration, 1) == 1
        and tags.get(Tag.Predictor, 1) in (1, 2 if compression in (5, 8, 32946) else 1)
        and all(tags.get(Tag.TileByteCounts) or tags.get(Tag.StripByteCounts, (1,)))  # or it leaves out empty blocks
        and tags.get(_GDAL_NODATA, "0") == "0"
        and not re.search('role="(description|colorinterp)"', str(tags.get(_GDAL_METADATA)))
        and not tags.next
    )


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Any failure to read it becomes an error that names the file."""
    try:
        yield
    except (EOFError, OSError, OverflowError, RuntimeError, SyntaxError, TypeError, ValueError, struct.error) as error:
        raise GeobenchError(f"Cannot read the image {path}: {first_line(error)}. Replace or remove it.") from error


@contextmanager
def _opened(path: Path, bands: tuple[int, ...] | None) -> Iterator[tuple["Image.Image | Raster", _Kind]]:
    with _naming(path), large_images_allowed, unwatched():
        kind = _kind_of(path, bands)
        if kind.raster_format:
            from geobench.engine.rasters import open_raster  # GDAL is slow to import

        with (
            open_raster(path, kind.raster_format, bands, mask_file(path)) if kind.raster_format else open_photo(path)
        ) as image:
            width, height = image.size
            if width * height > MOST_PIXELS:
                raise ValueError(f"its {width:,} x {height:,} pixels are past the limit of {MOST_PIXELS:,}")
            yield image, kind


def _windowed_format(path: Path) -> str:
    """Empty unless the file can be read by windows. Naming bands takes even a plain TIFF to GDAL."""
    kind = _kind_of(path, (1,))
    return kind.raster_format if kind.raster_format in ("TIFF", "JPEG2000") and kind.orientation == 1 else ""


def raster_size(path: Path) -> tuple[int, int] | None:
    """The width and height of a file that can be read by windows, however large it is."""
    from geobench.engine.rasters import open_raster

    with _naming(path), unwatched():
        if not (format := _windowed_format(path)):
            return None
        with open_raster(path, format, None, None) as raster:
            return raster.size


@contextmanager
def opened_raster(path: Path, bands: tuple[int, ...] | None, window_height: int) -> Iterator["Raster"]:
    """For reading windows of that height, row by row."""
    from geobench.engine.rasters import open_raster

    with _naming(path), ExitStack() as stack:
        with unwatched():
            raster = stack.enter_context(open_raster(path, _windowed_format(path), bands, mask_file(path)))
        with raster.caching_rows(window_height):
            yield raster


def open_photo(path: Path) -> Image.Image:
    try:
        image = Image.open(path)
    except UnidentifiedImageError:
        import pillow_heif  # used directly, since registering it would change the caller's Pillow

        if not pillow_heif.is_supported(path):
            raise ValueError("it is damaged, or in a format that is not read") from None
        return pillow_heif.HeifImageFile(path)
    if image.mode[0] in "IF":
        image.close()
        raise ValueError("values deeper than 8 bits are read only from TIFF, JPEG 2000, PNG and PNM files")
    return image


def _orientation(photo: Image.Image) -> int:
    """Unlike `ImageOps.exif_transpose`, this does not write the other tags again, which fails on odd GPS values."""
    try:
        return photo.getexif().get(Tag.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):  # damaged EXIF, which viewers ignore too
        return 1


def read_header(path: Path, bands: tuple[int, ...] | None = None) -> Header:
    """Only a deep file's pixels are read."""
    with _opened(path, bands) as (image, kind):
        if isinstance(image, Image.Image):
            return Header(*image.size, image.format or "")
        return Header(
            *image.size,
            format=kind.raster_format,
            dtype=image.dtype,
            bands=image.bands,
            band_count=image.count,
            names_colours=bool(image.named_bands),
            is_masked=image.is_masked,
            levels=image.levels() if image.is_deep else None,
        )


def decode(path: Path, ignore_exif: bool = False, reading: Reading = AS_STORED, at_least: int = 0) -> Image.Image:
    """The picture as 8-bit RGB. A fourth band is dropped, never composited: in aerial imagery it is infrared.

    With `at_least`, a JPEG is decoded at a half, a quarter or an eighth of its size, if its longer side stays as long.
    """
    with _opened(path, reading.bands) as (image, kind):
        if isinstance(image, Image.Image):
            if at_least and image.format in ("JPEG", "MPO"):
                image.draft("RGB", (at_least, 1) if image.width > image.height else (1, at_least))
            image.load()
            orientation = 1 if ignore_exif else _orientation(image)
            image = image if image.mode == "RGB" else image.convert("RGB")
        else:
            # Pillow always turns a TIFF, and so do the benchmarks' scripts.
            orientation = 1 if ignore_exif and kind.raster_format != "TIFF" else kind.orientation
            image = image.read(reading.scale)
        return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def jpeg_shape(path: Path, ignore_exif: bool) -> tuple[int, int] | None:
    """The height and width that `decode` gives. Other formats may learn of a turn only as they load."""
    with _opened(path, None) as (image, _):
        if not isinstance(image, Image.Image) or image.format not in ("JPEG", "MPO"):
            return None
        return image.size if not ignore_exif and _orientation(image) in (5, 6, 7, 8) else image.size[::-1]


def to_pixels(image: Image.Image) -> Pixels:
    """A large picture is copied in bands, since Pillow would hold two more whole copies on the way."""
    rows = max(1, _PIXELS_PER_BAND // image.width)
    if image.height <= rows:
        return np.asarray(image)
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    for top in range(0, image.height, rows):
        pixels[top : top + rows] = np.asarray(image.crop((0, top, image.width, min(top + rows, image.height))))
    return pixels


def verify(path: Path, bands: tuple[int, ...] | None = None) -> None:
    """Fail now on a file that `decode` would fail on. A JPEG is read at an eighth of its size."""
    with _opened(path, bands) as (image, _), large_image_lock(image.size[0] * image.size[1]):
        if not isinstance(image, Image.Image):
            for _ in image.strips():
                pass
            return
        if image.format in ("JPEG", "MPO"):
            image.draft("RGB", (1, 1))
        image.load()
        _orientation(image)
        image.crop((0, 0, 1, 1)).convert("RGB")
        image.close()  # frees the pixels before the next one's turn
