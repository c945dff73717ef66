"""The two views of a flat tile."""

import math
import random
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from geobench_tasks.camera import Camera

TILTS = (10, 35)
FIELD_OF_VIEW = 30
HEIGHTS = (0.85, 1.0)
"""As a share of the greatest height at which the whole picture lies on the tile."""
STEEPEST, SHARES_OF_TILE = 30, (1 / 3, 0.52)
"""Of an off-centre view, which is 51 to 80 m across on a NAIP tile."""


@dataclass(frozen=True)
class CentreView:
    """The middle of the tile from above, about as much ground as a `TiltedView` shows."""

    share: float = 0.625

    def __call__(self, source: Image.Image | None) -> Image.Image:
        assert source is not None
        left, top = (round(side * (1 - self.share) / 2) for side in source.size)
        return source.crop((left, top, source.width - left, source.height - top))


@dataclass(frozen=True)
class TiltedView:
    """Looks at the tile's centre from a heading, tilt and height drawn from `seed`. No pixel is filled in."""

    seed: str

    def camera(self) -> Camera:
        """Its ground runs from -1 to 1 across the tile."""
        rng = random.Random(self.seed)  # unlike NumPy's, its stream is the same in every version
        camera = Camera(rng.uniform(0, 360), rng.uniform(*TILTS), 1.0, FIELD_OF_VIEW)
        return replace(camera, distance=rng.uniform(*HEIGHTS) / np.abs(camera.footprint()).max())

    def __call__(self, source: Image.Image | None) -> Image.Image:
        return _photograph(source, self.camera(), (0, 0))


@dataclass(frozen=True)
class OffCentreView:
    """Like a `TiltedView`, but of a smaller patch anywhere on the tile."""

    seed: str

    def shot(self) -> tuple[Camera, tuple[float, float]]:
        """The camera, and the point that it looks at. The ground runs from -1 to 1 across the tile."""
        rng = random.Random(self.seed)
        heading, tilt, across = rng.uniform(0, 360), rng.uniform(0, STEEPEST), 2 * rng.uniform(*SHARES_OF_TILE)
        camera = Camera(heading, tilt, across / 2 / math.tan(math.radians(FIELD_OF_VIEW / 2)), FIELD_OF_VIEW)
        x, y = (rng.uniform(-1 - own.min(), 1 - own.max()) for own in camera.footprint().T)
        return camera, (x, y)

    def __call__(self, source: Image.Image | None) -> Image.Image:
        return _photograph(source, *self.shot())


def _photograph(tile: Image.Image | None, camera: Camera, target: tuple[float, float]) -> Image.Image:
    assert tile is not None
    (width, height), (x, y) = tile.size, target
    ground_to_tile = np.array([[width / 2, 0, width / 2 * (1 + x)], [0, height / 2, height / 2 * (1 + y)], [0, 0, 1]])
    to_tile = ground_to_tile @ camera.picture_to_ground() @ np.diag([1 / width, 1 / height, 1])
    coefficients = (to_tile / to_tile[2, 2]).ravel()[:8].tolist()
    return tile.transform(tile.size, Image.Transform.PERSPECTIVE, coefficients, Image.Resampling.BILINEAR)
