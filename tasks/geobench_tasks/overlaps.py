"""Datasets in which a photo overlaps several tiles of a map, as in Game4Loc (Ji et al., AAAI 2025)."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from pydantic import Field

from geobench.api import Config, Dataset, GeobenchError, Sample, Split

Part = Literal["train", "test"]


class Photo(NamedTuple):
    sample: Sample
    overlaps: Mapping[str, float]
    """The IoU on the ground with each positive and semi-positive tile, by the tile's id."""
    positives: Collection[str]

    def best_of(self, tiles: Collection[str]) -> str:
        return max(sorted(tiles), key=self.overlaps.__getitem__)


class OverlapsConfig(Config):
    directions: tuple[Literal["drone2sat", "sat2drone"], ...] = Field(("drone2sat", "sat2drone"), min_length=1)
    """The splits to test."""


class Overlaps(Dataset):
    config: OverlapsConfig

    @property
    @abstractmethod
    def tiles(self) -> Mapping[str, Sample]:
        """All of them, by id. Each is a place of its own."""

    @abstractmethod
    def photos(self, part: Part) -> Sequence[Photo]: ...

    def train(self) -> list[Sample]:
        """A photo's place is the tile that it overlaps most."""
        pairs = [(photo, photo.best_of(photo.overlaps)) for photo in self.photos("train") if photo.overlaps]
        tiles = [self.tiles[tile] for tile in sorted({tile for _, tile in pairs})]
        return tiles + [replace(photo.sample, place=self.tiles[tile].place) for photo, tile in pairs]

    def test(self) -> dict[str, Split]:
        return self._splits(self.photos("test"))

    def hold_out(self, samples: Sequence[Sample]) -> dict[str, Split]:
        names = {sample.id for sample in samples}
        return self._splits([photo for photo in self.photos("train") if photo.sample.id in names])

    def _splits(self, asked: Sequence[Photo]) -> dict[str, Split]:
        photos, tiles_of, photos_of = [], {}, defaultdict[str, dict[str, float]](dict)
        for photo in (photo for photo in asked if photo.positives):
            # Photos over one tile are resampled together. In a same-area split that tile may train, by design.
            photos.append(replace(photo.sample, place=f"over {self.tiles[photo.best_of(photo.positives)].place}"))
            tiles_of[photo.sample.id] = dict.fromkeys(photo.positives, 1.0)
            for tile in photo.positives:
                photos_of[tile][photo.sample.id] = 1.0
        if not photos:
            raise GeobenchError(f"No photo to score in {self.root} overlaps a tile enough to match it.")
        matched = [tile for tile in self.tiles.values() if tile.id in photos_of]
        splits = {
            "drone2sat": Split(photos, [*self.tiles.values()], tiles_of),
            "sat2drone": Split(matched, photos, dict(photos_of), unseen="gallery"),
        }
        return {name: splits[name] for name in self.config.directions}
