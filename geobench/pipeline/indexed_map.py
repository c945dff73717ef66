"""A map known by its content, as a method gets it, and as tiles for a method that cannot locate by itself."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from geobench.api import GeobenchError, MapFile, Placement, Sample, Sheet
from geobench.api.maps import Arrays
from geobench.engine.decoding import mask_file
from geobench.engine.files import unchanged, unwatched
from geobench.engine.geodesy import corners_of, similarity
from geobench.engine.maps import GeoMap
from geobench.identity import digest
from geobench.results.cache import identify_files, load_cached, save_arrays
from geobench.tasks import ImageSettings

MAP_VIEW = "satellite"
_TILE_PIXELS, _SMALLEST_TILE, _FEWEST_MAP_PIXELS, _TILE_SIZES = 256, 64, 96, 3


class IndexedMap:
    def __init__(
        self, files: Sequence[MapFile], settings: ImageSettings, database: Path | None, remember: bool
    ) -> None:
        reading = settings.bands_of(MAP_VIEW), settings.range_of(MAP_VIEW)
        masks = [mask for file in files if (mask := mask_file(file.path))]
        self.files = identify_files([*(file.path for file in files), *masks], database, remember)
        with unwatched():
            self.geo = GeoMap(files, *reading)
        self.fingerprint = digest([file.digest for file in self.files], self.geo.corners, reading)

    def tiles(self, metres: float | None) -> list[Sample]:
        """Squares that overlap by half, of about `metres` across or, if that is unknown, of several sizes."""
        resolution = float(np.median([sheet.resolution for sheet in self.geo.sheets]))
        smallest = _SMALLEST_TILE * 2 ** max(0, math.ceil(math.log2(_FEWEST_MAP_PIXELS * resolution / _SMALLEST_TILE)))
        sizes = [metres] if metres else [smallest * 2**step for step in range(_TILE_SIZES)]
        tiles = [
            MapTile(self, number, left, top, size)
            for size in sizes
            for number, sheet in enumerate(self.geo.sheets)
            if size == sizes[0] or size <= 1.2 * min(sheet.size)
            for top in _starts(sheet.size[1], size)
            for left in _starts(sheet.size[0], size)
            if sheet.covers(left, top, left + size, top + size)
        ]
        return [Sample(tile.fingerprint, MAP_VIEW, "", render=tile) for tile in tiles]


def _starts(length: float, size: float) -> list[float]:
    spare = length - size
    return np.linspace(0, spare, 1 + math.ceil(spare / size * 2 - 0.05)).tolist() if spare > 0 else [spare / 2]


@dataclass(frozen=True)
class MapTile:
    map: IndexedMap
    sheet: int
    left: float
    top: float
    metres: float

    @property
    def fingerprint(self) -> str:
        return f"{self.map.fingerprint[:32]}/{self.sheet}/{self.left:.2f}/{self.top:.2f}/{self.metres:.2f}"

    def __call__(self, source: Image.Image | None) -> Image.Image:
        to_sheet = similarity(self.metres / _TILE_PIXELS, shift=(self.left, self.top))
        return Image.fromarray(self.map.geo.sheets[self.sheet].view(to_sheet, (_TILE_PIXELS, _TILE_PIXELS))[0])

    def placement(self, similarity: float) -> Placement:
        """A tile says nothing of the heading, and the best one always counts as found."""
        corners = corners_of(self.metres, self.metres) + (self.left, self.top)  # noqa: RUF005
        x, y = corners.mean(axis=0).tolist()
        return Placement(self.sheet, x, y, None, min(max(similarity, 0), 1), True, corners)


@dataclass(frozen=True)
class MethodsMap:
    """Implements `geobench.api.Map`."""

    indexed: IndexedMap
    folder: Path | None

    @property
    def sheets(self) -> Sequence[Sheet]:
        return self.indexed.geo.sheets

    def cached(self, name: str, build: Callable[[], Arrays]) -> Arrays:
        path = self.folder and self.folder / f"{digest(self.indexed.fingerprint, name)[:16]}.npz"
        if (arrays := load_cached(path) if path else None) is None:
            with unchanged(self.indexed.files):
                arrays = build()
            if odd := [key for key, array in arrays.items() if np.asarray(array).dtype.hasobject]:
                raise GeobenchError(f"The map's index must hold arrays of numbers or texts, and {odd[0]!r} is none.")
            if path:
                save_arrays(path, arrays)
        return arrays
