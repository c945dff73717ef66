"""Very large photos that are harder to label than those of `large_photos`."""

import hashlib
import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from PIL import Image
from pydantic import Field

from geobench.api import Sample, Split
from geobench.engine.files import SourceFile
from geobench_tasks.large_photos import OBJECTS, LargePhotoConfig, LargePhotos, turned_tile
from geobench_tasks.ucmerced import TWINS, UcMerced

_CHANCE_OF_OBJECT = 0.2
_GROUND_SIDES, _OBJECT_SIDES = (270, 370), (140, 220)

Piece = tuple[SourceFile, int, int, int, int]
"""A tile's file, its left, top and side, and which of its eight turns and mirrors is shown."""


@dataclass(frozen=True)
class Scatter:
    side: int
    digest: str
    """Of the pieces, with the tiles' content in place of their paths."""
    pieces: tuple[Piece, ...]

    @property
    def fingerprint(self) -> str:
        return f"Scatter(side={self.side}, digest='{self.digest}')"

    def __call__(self, source: Image.Image | None) -> Image.Image:
        photo = Image.new("RGB", (self.side, self.side))
        for file, left, top, side, turn in self.pieces:
            photo.paste(turned_tile(file, turn).resize((side, side), Image.Resampling.BILINEAR), (left, top))
        return photo


class ScatteredConfig(LargePhotoConfig):
    photos: int = Field(ge=12, le=100_000)
    """Half of them are for training, a sixth for validation and a third for testing."""


class ScatteredObjects(LargePhotos):
    """Each of five objects is in 20% of the photos, as one shrunken tile. Each photo's ground has a grid of its own.

    A quarter of ucmerced's training tiles is kept for the validation photos.
    """

    config: ScatteredConfig

    def train(self) -> list[Sample]:
        tiles = [tile for number, tile in enumerate(UcMerced.train(self)) if number % 4]
        return self._compose("train", tiles, self.config.photos // 2)

    def validation(self) -> dict[str, Split]:
        tiles = [tile for tile in UcMerced.train(self)[::4] if tile.id not in TWINS]
        return {"photos": Split(self._compose("validation", tiles, self.config.photos // 6))}

    def test(self) -> dict[str, Split]:
        tiles: Sequence[Sample] = UcMerced.test(self)["test"].queries
        return {"test": Split(self._compose("test", tiles, self.config.photos // 3))}

    def _photo(
        self, name: str, grounds: list[list[Sample]], objects: dict[str, list[Sample]], files: dict[Path, SourceFile]
    ) -> Sample:
        rng, side = random.Random(f"scattered/{name}"), self.config.side
        kinds, border, step = rng.choices(grounds, k=2), rng.uniform(0, 2 * side), rng.randint(*_GROUND_SIDES)
        corners = product(*(range(-rng.randrange(step), side, step) for _ in range(2)))
        placed = [(rng.choice(kinds[left + top > border]), left, top, step) for left, top in corners]
        chosen = [rng.choice(own) for own in objects.values() if rng.random() < _CHANCE_OF_OBJECT]
        cell = side // 4  # so that no object hides another
        for tile, spot in zip(chosen, rng.sample(range(16), len(chosen)), strict=True):
            size = rng.randint(*_OBJECT_SIDES)
            left, top = (cell * index + rng.randint(0, cell - size) for index in divmod(spot, 4))
            placed.append((tile, left, top, size))
        pieces = tuple((files[t.path], left, top, size, rng.randrange(8)) for t, left, top, size in placed if t.path)
        digest = hashlib.sha256(str([(piece[0].digest, *piece[1:]) for piece in pieces]).encode()).hexdigest()
        labels = tuple(label for label in OBJECTS if any(label in tile.labels for tile in chosen))
        return Sample(name, "photo", name, pieces[0][0].path, Scatter(side, digest, pieces), labels=labels)
