"""A pinhole camera that looks at the origin of the ground. x points east, y south and z up."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

Points = NDArray[np.float64]


@dataclass(frozen=True)
class Camera:
    """Angles are in degrees. Picture coordinates run from 0 to 1, right and down."""

    heading: float
    """Clockwise from north."""
    tilt: float
    """From straight down."""
    distance: float
    field_of_view: float

    @cached_property
    def _axes(self) -> Points:
        """Rows: right, down and forward."""
        heading, tilt = math.radians(self.heading), math.radians(self.tilt)
        ahead, up = np.array([math.sin(heading), -math.cos(heading), 0]), np.array([0, 0, 1])
        right = np.array([math.cos(heading), math.sin(heading), 0])
        return np.array(
            [right, -ahead * math.cos(tilt) - up * math.sin(tilt), ahead * math.sin(tilt) - up * math.cos(tilt)]
        )

    @cached_property
    def position(self) -> Points:
        return -self.distance * self._axes[2]

    @cached_property
    def _matrix(self) -> Points:
        focal = 0.5 / math.tan(math.radians(self.field_of_view) / 2)
        intrinsics = np.array([[focal, 0, 0.5], [0, focal, 0.5], [0, 0, 1]])
        return intrinsics @ np.column_stack([self._axes, -self._axes @ self.position])

    def project(self, points: ArrayLike) -> Points:
        """Points [N, 3] to picture coordinates [N, 2]."""
        projected = np.asarray(points) @ self._matrix[:, :3].T + self._matrix[:, 3]
        return projected[:, :2] / projected[:, 2:]

    def picture_to_ground(self) -> Points:
        """The homography from picture coordinates to the plane z = 0."""
        return np.linalg.inv(self._matrix[:, [0, 1, 3]]).astype(np.float64)

    def footprint(self) -> Points:
        """Where the picture's corners meet the ground: [4, 2]."""
        corners = np.array([[0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]]) @ self.picture_to_ground().T
        return corners[:, :2] / corners[:, 2:]
