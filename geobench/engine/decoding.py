"""From image files to RGB pixels."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from geobench.api import GeobenchError, Pixels
from geobench.api.errors import first_line
from geobench.engine.files import unwatched

MOST_PIXELS = 500_000_000
_PIXELS_PER_BAND = 1 << 22
_HUGE_PIXELS = 50_000_000
_ONE_HUGE_PHOTO = threading.Lock()
_EXIF_TURNED_SIDEWAYS = (5, 6, 7, 8)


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


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open an image; any failure to read it becomes an error that names the file."""
    try:
        with large_images_allowed, unwatched(), Image.open(path) as image:
            if image.width * image.height > MOST_PIXELS:
                raise ValueError(f"its {image.width:,} x {image.height:,} pixels are past the limit of {MOST_PIXELS:,}")
            yield image
    except (OSError, SyntaxError, ValueError) as error:
        raise GeobenchError(f"Cannot read the image {path}: {first_line(error)}. Replace or remove it.") from error


def large_image_lock(path: Path | None) -> AbstractContextManager[object]:
    """Huge photos take turns, so that memory holds one however many threads there are."""
    if path and path.is_file() and path.stat().st_size > _HUGE_PIXELS / 100:  # no photo packs tighter
        with open_image(path) as header:
            if header.width * header.height > _HUGE_PIXELS:
                return _ONE_HUGE_PHOTO
    return nullcontext()


def decode(path: Path, ignore_exif: bool = False) -> Image.Image:
    """The picture as 8-bit RGB. A fourth band is dropped, never composited: in aerial imagery it is infrared."""
    with open_image(path) as image:
        image.load()
        if not ignore_exif:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16"):
            return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)).convert("RGB")
        if image.mode in ("I", "F"):
            raise ValueError("its 32-bit values have no fixed range, and only 8 or 16 bits are read")
        return image if image.mode == "RGB" else image.convert("RGB")


def decoded_shape(path: Path, ignore_exif: bool = False) -> tuple[int, int]:
    """The height and width that `decode` gives."""
    with open_image(path) as image:
        if image.format != "JPEG":  # other readers learn of a turn, or apply it, only as they load
            return decode(path, ignore_exif).size[::-1]
        is_sideways = not ignore_exif and image.getexif().get(ExifTags.Base.Orientation) in _EXIF_TURNED_SIDEWAYS
        return image.size if is_sideways else image.size[::-1]


def to_pixels(image: Image.Image) -> Pixels:
    """A large picture is copied in bands, since Pillow would hold two more whole copies on the way."""
    rows = max(1, _PIXELS_PER_BAND // image.width)
    if image.height <= rows:
        return np.asarray(image)
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    for top in range(0, image.height, rows):
        pixels[top : top + rows] = np.asarray(image.crop((0, top, image.width, min(top + rows, image.height))))
    return pixels


def verify(path: Path) -> None:
    """Fail now on a file that `decode` would fail on. A JPEG is read at an eighth of its size."""
    with large_image_lock(path), open_image(path) as image:
        image.draft("RGB", (1, 1))
        image.load()
        image.close()  # frees the pixels before the next one's turn
