"""The ground that a photo shows, as Game4Loc assumes it for UAV-VisLoc, and its overlap with a square."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from geobench.engine.geodesy import EARTH_RADIUS

_ALONG, _ACROSS = (math.tan(math.radians(degrees / 2)) for degrees in (36, 52))
_CORNERS_OF_DISC = 32

Point = tuple[float, float]


def footprint(position: Point, height: float, heading: float | None) -> NDArray[np.float64]:
    """The latitude and longitude of its corners, in order. Without a heading, it is a disc of the same area."""
    if heading is None:
        step = math.tau / _CORNERS_OF_DISC
        radius = math.sqrt(8 * _ALONG * _ACROSS / (_CORNERS_OF_DISC * math.sin(step)))
        corners = radius * np.exp(1j * step * np.arange(_CORNERS_OF_DISC))
    else:
        # North is real and east imaginary, so that a product turns clockwise.
        corners = _ALONG * np.array([1, 1, -1, -1]) + 1j * _ACROSS * np.array([1, -1, -1, 1])
        corners = corners * np.exp(1j * math.radians(heading))
    north, east = corners.real, corners.imag / math.cos(math.radians(position[0]))
    return np.add(position, np.degrees(np.column_stack([north, east]) * height / EARTH_RADIUS))


def iou_with_square(polygon: Sequence[Point], left: float, top: float, side: float) -> float:
    """For a convex polygon."""
    inside = polygon
    for axis, limit, sign in ((0, left, 1), (0, left + side, -1), (1, top, 1), (1, top + side, -1)):
        inside = _clipped(inside, axis, limit, sign)
    shared = _area(inside)
    return shared / (_area(polygon) + side**2 - shared)


def _edges(polygon: Sequence[Point]) -> list[tuple[Point, Point]]:
    return [(polygon[index - 1], point) for index, point in enumerate(polygon)]


def _area(polygon: Sequence[Point]) -> float:
    return abs(sum(a[0] * b[1] - a[1] * b[0] for a, b in _edges(polygon))) / 2


def _clipped(polygon: Sequence[Point], axis: int, limit: float, sign: int) -> list[Point]:
    kept = []
    for a, b in _edges(polygon):
        before, after = sign * (a[axis] - limit), sign * (b[axis] - limit)
        if before * after < 0:
            share = before / (before - after)
            kept.append((a[0] + share * (b[0] - a[0]), a[1] + share * (b[1] - a[1])))
        if after >= 0:
            kept.append(b)
    return kept
