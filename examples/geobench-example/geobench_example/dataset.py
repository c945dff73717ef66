"""A dataset. One that reads files sets `folders`, and gives each sample a `path` below `self.root`."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from geobench.api import Config, Dataset, Sample, Split


@dataclass(frozen=True)
class Quilt:
    place: int
    degrees: int

    def __call__(self, source: Image.Image | None) -> Image.Image:
        squares = Image.fromarray(np.random.default_rng(self.place).integers(0, 256, (4, 4, 3), dtype=np.uint8))
        return squares.resize((64, 64), Image.Resampling.NEAREST).rotate(self.degrees)


class QuiltConfig(Config):
    places: int = 20
    """For training, and as many for testing and for validation."""
    degrees: int = 10
    """By which the drone view is turned."""


class Quilts(Dataset):
    config: QuiltConfig
    synthetic = True

    def _samples(self, view: str, first: int) -> list[Sample]:
        places = range(first, first + self.config.places)
        return [
            Sample(f"{view}/{n}", view, str(n), render=Quilt(n, self.config.degrees * (view == "drone")))
            for n in places
        ]

    def train(self) -> list[Sample]:
        return self._samples("satellite", 0) + self._samples("drone", 0)

    def _splits(self, first: int) -> dict[str, Split]:
        return {"drone2sat": Split(self._samples("drone", first), self._samples("satellite", first))}

    def test(self) -> dict[str, Split]:
        return self._splits(self.config.places)

    def validation(self) -> dict[str, Split]:
        return self._splits(2 * self.config.places)
