"""UAV-VisLoc (Xu et al., 2024), with the tiles, matches and splits that Game4Loc defines for it."""

import hashlib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from geobench.api import GeobenchError, Sample, find_folder
from geobench.api.coordinates import Position, degrees, take_positions
from geobench.api.errors import warn_once
from geobench.api.tables import KeyColumn, Table, plain_name
from geobench_tasks.footprints import footprint, iou_with_square
from geobench_tasks.map_tiles import TILE, MapFile, MapTile
from geobench_tasks.overlaps import Overlaps, OverlapsConfig, Part, Photo
from geobench_tasks.place_folders import files_by_name, required_folder

POSITIVE, SEMI_POSITIVE = 0.39, 0.14
_SHRINKS = (4, 2)
_SPLIT_SEED = 0
_RANGES = "satellite_coordinates_range.csv"


@dataclass(frozen=True)
class FlightMap:
    flight: str
    file: MapFile
    top_left: Position
    bottom_right: Position

    def tiles(self) -> Iterator[Sample]:
        """Row by row, which is how a file is read fastest."""
        (north, west), (south, east) = self.top_left, self.bottom_right
        for shrink in self._zooms:
            width, height = self.file.size(shrink)
            for row, column in product(range(math.ceil(height / TILE)), range(math.ceil(width / TILE))):
                down, right = (row + 0.5) * TILE / height, (column + 0.5) * TILE / width
                centre = north + down * (south - north), west + right * (east - west)
                name, tile = self._name(shrink, column, row), MapTile(self.file, shrink, column, row)
                yield Sample(name, "satellite", name.removesuffix(".png"), render=tile, coordinates=centre)

    def overlaps(self, corners: NDArray[np.float64]) -> dict[str, float]:
        """The IoU of a footprint with each tile that is at least semi-positive."""
        found, pixels = {}, self._pixels(corners)
        for shrink in self._zooms:
            polygon = np.ceil(pixels / shrink)
            first = (polygon.min(axis=0) // TILE).clip(min=0).astype(int)
            stop = np.ceil(np.minimum(polygon.max(axis=0), self.file.size(shrink)) / TILE).astype(int)
            points = [(x, y) for x, y in polygon.tolist()]
            for column, row in product(*map(range, first, stop)):
                if (iou := iou_with_square(points, column * TILE, row * TILE, TILE)) > SEMI_POSITIVE:
                    found[self._name(shrink, column, row)] = iou
        return found

    def _pixels(self, positions: NDArray[np.float64]) -> NDArray[np.float64]:
        """Scaled and rounded as in Game4Loc, since a few pixels decide the matches whose IoU is near the threshold."""
        (north, west), (south, east), (latitudes, longitudes) = self.top_left, self.bottom_right, positions.T
        stretch = np.cos(np.radians((north + latitudes) / 2)) / math.cos(math.radians((north + south) / 2))
        shares = np.column_stack([stretch * (longitudes - west) / (east - west), (latitudes - north) / (south - north)])
        return np.trunc(shares * self.file.size(1))

    @cached_property
    def _zooms(self) -> dict[int, int]:
        """By how much each shrinks the map. At zoom 0, one tile holds it all."""
        full_size = math.ceil(math.log2(max(self.file.size(1)) / TILE))
        return {shrink: zoom for shrink in _SHRINKS if (zoom := full_size - int(math.log2(shrink))) >= 0}

    def _name(self, shrink: int, column: int, row: int) -> str:
        return f"{self.flight}_{self._zooms[shrink]}_{column:03d}_{row:03d}.png"


class UavVisLocConfig(OverlapsConfig):
    train_flights: tuple[PositiveInt, ...]
    """By number. Of the photos of flights that are tested too, a fixed four fifths train."""
    test_flights: tuple[PositiveInt, ...] = Field(min_length=1)
    """By number. The gallery holds the tiles of these flights and of the training flights."""


class UavVisLoc(Overlaps):
    """Reads satellite_coordinates_range.csv and, for each flight, 03/03.csv, 03/satellite03.tif and 03/drone."""

    config: UavVisLocConfig
    folders = ("UAV_VisLoc_dataset", "UAV-VisLoc", "UAV_VisLoc", "UAV_VisLoc_example")
    how_to_get = "Download UAV-VisLoc as described at https://github.com/IntelliSensing/UAV-VisLoc and unpack it."

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return _range_table(folder) is not None

    @cached_property
    def tiles(self) -> dict[str, Sample]:
        return {tile.id: tile for own in self._maps.values() for tile in own.tiles()}

    def photos(self, part: Part) -> list[Photo]:
        train, test = set(self.config.train_flights), set(self.config.test_flights)
        shared = sorted((photo for flight in train & test for photo in self._photos[flight]), key=_lot)
        cut = len(shared) // 5 * 4
        flights, photos = (train - test, shared[:cut]) if part == "train" else (test - train, shared[cut:])
        photos += [photo for flight in flights for photo in self._photos[flight]]
        return sorted(photos, key=lambda photo: photo.sample.id)

    @cached_property
    def _maps(self) -> dict[int, FlightMap]:
        flights = sorted({*self.config.train_flights, *self.config.test_flights})
        paths = {flight: self._file(flight, f"satellite{flight:02d}.tif") for flight in flights}
        ranges = {flight: _read_range(_range_table(self.root) or self.root / _RANGES, flight) for flight in flights}
        return {flight: FlightMap(f"{flight:02d}", MapFile.of(paths[flight]), *ranges[flight]) for flight in flights}

    @cached_property
    def _photos(self) -> dict[int, list[Photo]]:
        """Those of each flight that overlap a tile, which some off the map's edge do not."""
        return {flight: [photo for photo in self._read_photos(flight) if photo.overlaps] for flight in self._maps}

    def _read_photos(self, flight: int) -> Iterator[Photo]:
        table = Table([self._file(flight, f"{flight:02d}.csv")], KeyColumn(("filename",), ()))
        folder = required_folder(self.root, f"{flight:02d}/drone")
        files, seen = files_by_name(folder), set[str]()
        names, heights = table.take(_column(table, "filename"), str), table.take(_column(table, "height"), _number)
        headings = next((table.take(key, _number) for key in table.named(["phi1"])), [None] * len(table))
        if None in headings:
            warn_once(f"{table.label} gives no Phi1 for {headings.count(None):,} photos. Their footprints are discs.")
        rows = zip(names, take_positions(table), heights, headings, strict=True)
        for row, (name, position, height, heading) in enumerate(rows):
            if not (path := files.get(name.lower())):
                raise table.error(row, f"there is no photo {name!r} in {folder}. Unpack the whole download.")
            if (key := f"{flight:02d}/drone/{name.lower()}") in seen:
                raise table.error(row, f"{name} is listed twice.")
            if position is None or height is None or height <= 0:
                raise table.error(row, "a photo needs lat, lon and a height above 0.")
            seen.add(key)
            priors = {"height": height} | ({} if heading is None else {"heading": heading % 360})
            sample = Sample(key, "drone", key, path, coordinates=position, ignore_exif=True, priors=priors)
            overlaps = self._maps[flight].overlaps(footprint(position, height, heading))
            yield Photo(sample, overlaps, [tile for tile, iou in overlaps.items() if iou > POSITIVE])

    def _file(self, flight: int, name: str) -> Path:
        if not (folder := find_folder(self.root, f"{flight:02d}")):
            raise GeobenchError(
                f"This run needs the flight {self.root / f'{flight:02d}'}, which does not exist. With the sample "
                "download, use --set 'task.train_flights=[3]' --set 'task.test_flights=[3]'."
            )
        if name in (files := files_by_name(folder)):
            return files[name]
        if any(other.startswith(name.replace(".tif", "_")) and other.endswith(".tif") for other in files):
            raise GeobenchError(f"The map in {folder} is in several parts, which have no tiles. Leave the flight out.")
        raise GeobenchError(f"This run needs {folder / name}, which does not exist. Unpack the whole download.")


def _lot(photo: Photo) -> bytes:
    """A shuffle that no library's version can change."""
    return hashlib.sha256(f"{_SPLIT_SEED} {photo.sample.id}".encode()).digest()


def _range_table(root: Path) -> Path | None:
    """The sample download has a space in its name."""
    return next((file for name, file in files_by_name(root).items() if plain_name(name) == plain_name(_RANGES)), None)


def _read_range(file: Path, flight: int) -> tuple[Position, Position]:
    table = Table([file], KeyColumn(("mapname",), ()))
    names = table.take(_column(table, "mapname"), str.lower)
    table.keep_rows([bool(re.fullmatch(rf"(satellite)?{flight:02d}(\.tif)?", name)) for name in names])
    if len(table) != 1:
        raise GeobenchError(f"{file} must have one row for satellite{flight:02d}.tif, and has {len(table)}.")
    north, west, south, east = (
        table.take(_column(table, f"{corner}_{axis[:3]}_map"), partial(degrees, axis))[0]
        for corner, axis in product(("LT", "RB"), ("latitude", "longitude"))
    )
    if not (north > south and east > west):
        raise table.error(0, "the corner LT must lie north and west of the corner RB.")
    return (north, west), (south, east)


def _column(table: Table, title: str) -> str:
    if not (keys := table.named([plain_name(title)])):
        raise GeobenchError(f"{table.label} needs a column named {title}.")
    return keys[0]


def _number(cell: str) -> float | None:
    try:
        value = float(cell or "nan")
    except ValueError:
        raise ValueError(f"{cell!r} is not a number.") from None
    return value if math.isfinite(value) else None
