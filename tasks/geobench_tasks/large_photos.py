"""Very large photos composed from UC Merced's tiles: a few small objects on common ground."""

import hashlib
import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path

from PIL import Image
from pydantic import Field

from geobench.api import GeobenchError, Sample, Split
from geobench.engine.decoding import decode
from geobench.engine.files import SourceFile, unchanged
from geobench_tasks.ucmerced import UcMerced, UcMercedConfig, scene_of

TILE = 256
OBJECTS = ("airplane", "court", "mobile-home", "ship", "tanks")
GROUNDS = ("agricultural", "beach", "chaparral", "forest", "golfcourse", "river")
_CHANCE_OF_OBJECT, _TILES_OF_OBJECT = 0.35, 2

Placement = tuple[SourceFile, int, int, int]
"""A tile's file, its left and top, and which of its eight turns and mirrors is shown."""


@dataclass(frozen=True)
class Mosaic:
    side: int
    digest: str
    """Of the placements, with the tiles' content in place of their paths."""
    placements: tuple[Placement, ...]

    @property
    def fingerprint(self) -> str:
        return f"Mosaic(side={self.side}, digest='{self.digest}')"

    def __call__(self, source: Image.Image | None) -> Image.Image:
        photo = Image.new("RGB", (self.side, self.side))
        for file, left, top, turn in self.placements:
            photo.paste(turned_tile(file, turn), (left, top))
        return photo


def turned_tile(file: SourceFile, turn: int) -> Image.Image:
    return _tile(file).transpose(Image.Transpose(turn - 1)) if turn else _tile(file)


@lru_cache(maxsize=512)
def _tile(file: SourceFile) -> Image.Image:
    with unchanged([file]):
        return decode(file.path, ignore_exif=True).resize((TILE, TILE), Image.Resampling.BICUBIC)


class LargePhotoConfig(UcMercedConfig):
    photos: int = Field(ge=10, le=100_000)
    """Half of them are for training."""
    side: int = Field(ge=4 * TILE, le=20_000)
    """In pixels."""


class LargePhotos(UcMerced):
    """Each photo is tiled with two kinds of ground. Each of five objects is in 35% of them, as two tiles.

    Training photos are made of ucmerced's training tiles, and test photos of its test tiles.
    """

    config: LargePhotoConfig
    composed = True

    def labels(self) -> list[str]:
        return list(OBJECTS)

    def train(self) -> list[Sample]:
        return self._compose("train", super().train(), (self.config.photos + 1) // 2)

    def test(self) -> dict[str, Split]:
        return {"test": Split(self._compose("test", super().test()["test"].queries, self.config.photos // 2))}

    def _compose(self, part: str, tiles: Sequence[Sample], count: int) -> list[Sample]:
        plain = [tile for tile in tiles if not set(tile.labels) & set(OBJECTS)]
        grounds = [own for scene in GROUNDS if (own := [tile for tile in plain if scene_of(tile) == scene])]
        objects = {label: [tile for tile in tiles if label in tile.labels] for label in OBJECTS}
        if not grounds or not all(objects.values()):
            raise GeobenchError(
                f"The {part} tiles lack common ground or one of {', '.join(OBJECTS)}. {self.how_to_get}"
            )
        used = {tile.path for own in (*grounds, *objects.values()) for tile in own if tile.path}
        files = {path: SourceFile.of(path) for path in used}
        return [self._photo(f"{part}/{number:05d}", grounds, objects, files) for number in range(count)]

    def _photo(
        self, name: str, grounds: list[list[Sample]], objects: dict[str, list[Sample]], files: dict[Path, SourceFile]
    ) -> Sample:
        rng, side = random.Random(name), self.config.side
        kinds, border = rng.choices(grounds, k=2), rng.uniform(0, 2 * side)
        starts = range(0, side, TILE)
        placed = [(rng.choice(kinds[left + top > border]), left, top) for top, left in product(starts, starts)]
        chosen = [
            rng.choice(own)
            for own in objects.values()
            if rng.random() < _CHANCE_OF_OBJECT
            for _ in range(_TILES_OF_OBJECT)
        ]
        # Each object has a cell of a 4 x 4 grid to itself, and lies anywhere in it, so that none hides another.
        cell = side // 4
        for tile, spot in zip(chosen, rng.sample(range(16), len(chosen)), strict=True):
            placed.append((tile, *(cell * index + rng.randint(0, cell - TILE) for index in divmod(spot, 4))))  # type: ignore[arg-type]
        placements = tuple((files[tile.path], left, top, rng.randrange(8)) for tile, left, top in placed if tile.path)
        digest = hashlib.sha256(str([(file.digest, *rest) for file, *rest in placements]).encode()).hexdigest()
        labels = tuple(label for label in OBJECTS if any(label in tile.labels for tile in chosen))
        # Its first tile stands as its file, so that a run on JPEG copies of the tiles is marked as one.
        return Sample(name, "photo", name, placements[0][0].path, Mosaic(side, digest, placements), labels=labels)
