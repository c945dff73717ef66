"""Between degrees, metres on the ground and pixels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from geobench.api.maps import Homography, Points

EARTH_RADIUS, _ECCENTRICITY_SQUARED = 6_378_137, 6.69437999014e-3  # of WGS 84


def earth_centred(degrees: ArrayLike) -> NDArray[np.float64]:
    """Latitude and longitude, on the last axis, to x, y and z in metres."""
    latitude, longitude = np.moveaxis(np.radians(np.asarray(degrees)), -1, 0)
    normal = EARTH_RADIUS / np.sqrt(1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2)
    across, up = normal * np.cos(latitude), normal * (1 - _ECCENTRICITY_SQUARED) * np.sin(latitude)
    return np.stack([across * np.cos(longitude), across * np.sin(longitude), up], axis=-1)


def _degrees(points: NDArray[np.float64]) -> Points:
    """Of points on the ellipsoid, or close to it."""
    x, y, z = np.moveaxis(points, -1, 0)
    return np.degrees(
        np.stack([np.arctan2(z, np.hypot(x, y) * (1 - _ECCENTRICITY_SQUARED)), np.arctan2(y, x)], axis=-1)
    )


@dataclass(frozen=True)
class LocalFrame:
    """Metres east and south in the plane that touches the Earth at a position."""

    latitude: float
    longitude: float

    @classmethod
    def around(cls, degrees: Points) -> "LocalFrame":
        return cls(*_degrees(earth_centred(degrees).mean(axis=0)).tolist())

    @cached_property
    def _axes(self) -> NDArray[np.float64]:
        (sin, sin_east), (cos, cos_east) = (of(np.radians([self.latitude, self.longitude])) for of in (np.sin, np.cos))
        east, south = (-sin_east, cos_east, 0), (sin * cos_east, sin * sin_east, -cos)
        return np.array([east, south, (cos * cos_east, cos * sin_east, sin)])

    def to_metres(self, degrees: ArrayLike) -> Points:
        return (earth_centred(degrees) - earth_centred([self.latitude, self.longitude])) @ self._axes[:2].T

    def to_degrees(self, metres: ArrayLike) -> Points:
        flat = np.asarray(metres, float)
        drop = (flat**2).sum(axis=-1, keepdims=True) / (2 * EARTH_RADIUS)
        return _degrees(earth_centred([self.latitude, self.longitude]) + np.append(flat, -drop, axis=-1) @ self._axes)


def project(homography: Homography, points: ArrayLike) -> Points:
    moved = np.asarray(points, float) @ homography[..., :2].swapaxes(-1, -2) + homography[..., None, :, 2]
    return moved[..., :2] / moved[..., 2:]


def similarity(scale: float = 1, degrees: float = 0, shift: Any = (0, 0)) -> Homography:
    """Scales, turns clockwise where y points down, and then shifts."""
    cos, sin = scale * np.cos(np.radians(degrees)), scale * np.sin(np.radians(degrees))
    return np.array([[cos, -sin, shift[0]], [sin, cos, shift[1]], [0, 0, 1]], float)


def corners_of(width: float, height: float) -> Points:
    """Clockwise from the top left."""
    return np.array([[0, 0], [width, 0], [width, height], [0, height]], float)


def between_pixel_centres(homography: Homography) -> Homography:
    """For OpenCV, whose first pixel runs from -0.5 to 0.5."""
    return similarity(shift=(-0.5, -0.5)) @ homography @ similarity(shift=(0.5, 0.5))
