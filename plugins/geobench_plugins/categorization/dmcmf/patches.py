"""From a photo to its chosen patches and their features. This is the costly step, and it is cached."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator
from threadpoolctl import threadpool_limits

from geobench.api import Classifier, Features, Images, Pixels, Runtime, Weights
from geobench.api.config import OptIn
from geobench.engine.backbone_config import CHECK_BACKBONE, BackboneConfig, FrozenBackboneConfig
from geobench_plugins.categorization.dmcmf import features, proposals
from geobench_plugins.categorization.dmcmf.proposals import Boxes
from geobench_plugins.categorization.dmcmf.selection import select, unusual

_DEEP_SIDE = 64


class PatchConfig(FrozenBackboneConfig):
    backbone: str = "resnet18.a1_in1k"
    """The timm model that gives `deep` features."""
    patches: int = Field(16, ge=1, le=256)
    """K, the patches chosen in each photo."""
    features: Literal["colour-hog", "deep"] = "colour-hog"
    """`deep` takes the backbone's features of a 64 px crop, reduced to 137 values."""
    search_tile: int = Field(1024, ge=64)
    """A larger photo is also searched in tiles of about this side, so that small objects can be found."""
    bing_folder: Path | None = None
    """A folder with OpenCV's trained BING filter, in place of the built-in ring."""
    tiles: OptIn[int] = Field(0, ge=0, le=256)
    """If not 0, the patches are so many of the photo's most unusual tiles, at full resolution, and at most K."""

    @model_validator(mode="after")
    def _tiles_need_a_backbone(self) -> Self:
        if self.tiles and self.features != "deep":
            raise ValueError("tiles needs features=deep")
        return self

    @model_serializer(mode="wrap")
    def _without_an_unused_backbone(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Or records and leaderboards would name a network that never ran."""
        unused = () if self.features == "deep" else BackboneConfig.model_fields
        return {key: value for key, value in dump(self).items() if key not in unused}


@dataclass(frozen=True)
class PatchExtractor:
    """Gives each photo a row for each patch: its box, then its features."""

    config: PatchConfig
    runtime: Runtime

    def __call__(self, images: Images) -> Iterator[Features]:
        folder = self.config.bing_folder
        weights = proposals.trained_filter(folder) if folder else proposals.ring_filter()
        if self.config.features == "colour-hog":
            with threadpool_limits(1, "blas"):  # the photos are the parallel work; their matrices are tiny
                return iter([np.hstack(own) for own in images.map(lambda photo: self._choose(photo, weights))])
        return self._deep(images, weights)

    def _choose(self, photo: Pixels, weights: Features) -> tuple[Boxes, Features]:
        boxes = proposals.propose(photo, weights, self.config.search_tile, most=max(84, 4 * self.config.patches))
        described = features.describe(features.crop(photo, boxes, features.SIDE))
        chosen = select(described, boxes, self.config.patches)
        return boxes[chosen], described[chosen]

    def _deep(self, images: Images, weights: Features) -> Iterator[Features]:
        from geobench_plugins.categorization.frozen_backbone import describe_squares  # timm is slow to import

        def crops(photo: Pixels) -> tuple[Boxes, Pixels]:
            boxes, _ = self._choose(photo, weights)
            return boxes, features.crop(photo, boxes, _DEEP_SIDE)

        for photos in batched(images.map(crops), 128):
            boxes, pixels = zip(*photos, strict=True)
            described = describe_squares(self.config, np.concatenate(pixels), self.runtime)
            yield from map(np.hstack, zip(boxes, np.split(described, np.cumsum([*map(len, boxes)])[:-1]), strict=True))


def extract_patches(images: Images, config: PatchConfig, runtime: Runtime) -> tuple[list[Boxes], list[Features]]:
    if config.tiles:
        return _unusual_tiles(images, config, runtime)
    rows = images.features(PatchExtractor(PatchConfig.part_of(config), runtime))
    return [photo[:, :4] for photo in rows], [photo[:, 4:] for photo in rows]


def _unusual_tiles(images: Images, config: PatchConfig, runtime: Runtime) -> tuple[list[Boxes], list[Features]]:
    from geobench_plugins.categorization import tiles  # timm is slow to import

    tiling, boxes, described = tiles.TileConfig.part_of(config), [], []
    shapes = images.features(tiles.ShapeExtractor())
    for rows, shape in zip(images.features(tiles.TileExtractor(tiling, runtime)), shapes, strict=True):
        chosen = unusual(rows, min(config.tiles, config.patches))
        boxes.append(tiles.tile_boxes(tuple(shape[0].astype(int)), tiling.tile_size)[chosen])
        described.append(rows[chosen])
    return boxes, described


@dataclass(frozen=True)
class PatchScaling:
    """Brings features to 137 values of total variance 1, as learned from the training patches."""

    mean: Features
    projection: Features

    @classmethod
    def fit(cls, photos: list[Features], config: PatchConfig) -> Self:
        patches = np.concatenate(photos)
        if config.features == "colour-hog":
            mean, scale = features.standardiser(patches)
            return cls(mean, np.diag(scale))
        variances, axes = (part[..., -features.WIDTH :] for part in np.linalg.eigh(np.cov(patches.T, bias=True)))
        return cls(patches.mean(axis=0), (axes / np.sqrt(variances.sum() + 1e-12)).astype(np.float32))

    def __call__(self, photos: list[Features]) -> list[Features]:
        return [(patches - self.mean) @ self.projection for patches in photos]

    def save(self) -> Weights:
        return {"scaling.mean": self.mean, "scaling.projection": self.projection}

    @classmethod
    def load(cls, weights: Weights) -> Self:
        return cls(weights["scaling.mean"], weights["scaling.projection"])


class PatchClassifier(Classifier):
    config: PatchConfig
    scaling: PatchScaling
    check_settings = CHECK_BACKBONE

    @property
    def borrowed_parameters(self) -> int:
        if self.config.features != "deep":
            return 0
        from geobench_plugins.categorization.frozen_backbone import count_parameters

        return count_parameters(self.config)
