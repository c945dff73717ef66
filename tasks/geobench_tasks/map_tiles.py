"""Game4Loc's tiles of a map that is too large to hold in memory. Each is drawn from a window of the file."""

import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import rasterio
from PIL import Image
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from geobench.api import GeobenchError, Pixels
from geobench.api.errors import first_line
from geobench.engine.files import SourceFile, unchanged

TILE = 256
_LANCZOS_REACH = 3  # pixels of the result
_ONE_ROW_OF_TILES = threading.Lock()

Span = tuple[int, int]

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module=__name__)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Only as a TIFF, and without the files beside it, which would change its pixels unseen."""
    try:
        with (
            rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR", GDAL_PAM_ENABLED="NO"),
            DatasetReader(path.absolute(), "GTiff", GEOREF_SOURCES="NONE") as dataset,
        ):
            yield dataset
    except RasterioError as error:
        cause = first_line(error.__cause__ or error).rstrip(".")
        raise GeobenchError(f"Cannot read the map {path}: {cause}. Download it again.") from error


class MapFile(NamedTuple):
    source: SourceFile
    width: int
    height: int
    is_striped: bool
    """It is stored in whole rows, so that a narrow window costs as much as one of the full width."""

    @classmethod
    def of(cls, path: Path) -> Self:
        """Hashes the file, once for all its tiles."""
        with _opened(path) as dataset:
            if dataset.count < 3 or dataset.dtypes[0] != "uint8":
                raise GeobenchError(f"The map {path} is not 8-bit RGB. Use the download's own file.")
            return cls(SourceFile.of(path), dataset.width, dataset.height, dataset.block_shapes[0][1] == dataset.width)

    def size(self, shrink: int) -> tuple[int, int]:
        return math.ceil(self.width / shrink), math.ceil(self.height / shrink)

    def read(self, rows: Span, columns: Span) -> Pixels:
        pixels = np.empty((rows[1] - rows[0], columns[1] - columns[0], 3), np.uint8)
        with unchanged([self.source]), _opened(self.source.path) as dataset:
            dataset.read((1, 2, 3), window=(rows, columns), out=pixels.transpose(2, 0, 1))
        return pixels


@dataclass(frozen=True)
class MapTile:
    """A square of the map after Lanczos has made that `shrink` times smaller. Past the map's edge it is black."""

    map: MapFile
    shrink: int
    column: int
    row: int

    @property
    def fingerprint(self) -> str:
        return f"MapTile(map='{self.map.source.digest}', shrink={self.shrink}, column={self.column}, row={self.row})"

    def __call__(self, source: Image.Image | None) -> Image.Image:
        return Image.fromarray(_draw(self))


class _Axis(NamedTuple):
    window: Span
    """The map's pixels that the filter reaches."""
    start: float
    stop: float
    """The tile's edges within the window."""
    pixels: int


def _axis(index: int, full: int, shrunk: int) -> _Axis:
    step, first, last = full / shrunk, index * TILE, min((index + 1) * TILE, shrunk)
    low = max(0, math.floor((first - _LANCZOS_REACH) * step))
    high = min(full, math.ceil((last + _LANCZOS_REACH) * step))
    return _Axis((low, high), first * step - low, min(last * step, full) - low, last - first)


@lru_cache(maxsize=1024)  # 200 MB, and about as many as training draws again in every epoch
def _draw(tile: MapTile) -> Pixels:
    file, (width, height) = tile.map, tile.map.size(tile.shrink)
    x, y = _axis(tile.column, file.width, width), _axis(tile.row, file.height, height)
    if file.is_striped:
        with _ONE_ROW_OF_TILES:
            window = _whole_rows(file, y.window)[:, slice(*x.window)].copy()
    else:
        window = file.read(y.window, x.window)
    # Across and then down. In one call Pillow chooses the order by the window's shape, and that changes the pixels.
    lanczos, rows, pixels = Image.Resampling.LANCZOS, len(window), np.zeros((TILE, TILE, 3), np.uint8)
    narrow = Image.fromarray(window).resize((x.pixels, rows), lanczos, (x.start, 0, x.stop, rows))
    small = narrow.resize((x.pixels, y.pixels), lanczos, (0, y.start, x.pixels, y.stop))
    pixels[: y.pixels, : x.pixels] = np.asarray(small)
    return pixels


@lru_cache(maxsize=2)  # threads work on both sides of a row's end
def _whole_rows(file: MapFile, rows: Span) -> Pixels:
    return file.read(rows, (0, file.width))
