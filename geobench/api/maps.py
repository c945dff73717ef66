"""Maps as a dataset lists them and as a method sees them, and what locating a photo gives."""

import math
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Homography = NDArray[np.floating[Any]]
"""3 x 3, on coordinates in which the first pixel runs from 0 to 1."""
Points = NDArray[np.float64]
"""[point, 2]."""
Arrays = dict[str, NDArray[Any]]


class MapFile(NamedTuple):
    """A georeferenced image, which is read by windows."""

    path: Path
    crs: str | None = None
    transform: tuple[float, ...] | None = None
    """With `crs`, for a file that has no georeference of its own: rasterio's six affine coefficients."""


class Sheet(typing.Protocol):
    """One connected piece of a map, in metres east and south of its corner, whatever its files' projections."""

    @property
    def size(self) -> tuple[float, float]:
        """Its width and height."""

    @property
    def resolution(self) -> float:
        """Metres in one pixel of its files."""

    def covers(self, left: float, top: float, right: float, bottom: float) -> bool:
        """Whether any of its files reaches into this box."""

    def view(self, to_sheet: Homography, shape: tuple[int, int]) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
        """The picture of this height and width whose pixels lie at `to_sheet`, and where it has data."""


def covered_squares(sheet: Sheet, metres: float) -> list[tuple[int, int]]:
    """The column and row of each square of this side that has files. Empty parts of a sheet cost next to nothing."""
    across, down = (max(1, math.ceil(side / metres - 0.003)) for side in sheet.size)

    def within(column: int, row: int, span: int) -> list[tuple[int, int]]:
        box = (metres * own for own in (column, row, column + span, row + span))
        if column >= across or row >= down or not sheet.covers(*box):
            return []
        if span == 1:
            return [(column, row)]
        half = span // 2
        return [square for y in (row, row + half) for x in (column, column + half) for square in within(x, y, half)]

    return sorted(within(0, 0, 1 << (max(across, down) - 1).bit_length()), key=lambda square: square[::-1])


class Map(typing.Protocol):
    @property
    def sheets(self) -> Sequence[Sheet]: ...

    def cached(self, name: str, build: Callable[[], Arrays]) -> Arrays:
        """An index that is built once for this map and this method, with its settings and weights."""


class Placement(NamedTuple):
    """A method's best guess for the ground under a photo's centre."""

    sheet: int
    x: float
    y: float
    heading: float | None
    """Where the photo's top points, in degrees clockwise from north."""
    confidence: float
    """From 0 to 1."""
    found: bool
    corners: Points | None = None
    """Where the photo's corners lie on the sheet, clockwise from the top left."""


class Location(NamedTuple):
    """A placement in WGS 84. A method that has no guess at all gives no position."""

    latitude: float | None = None
    longitude: float | None = None
    heading: float | None = None
    confidence: float = 0.0
    found: bool = False
    footprint: Sequence[tuple[float, float]] = ()
    """The latitude and longitude of each corner."""
