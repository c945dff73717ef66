"""A photo's tiles at full resolution, and their features. This is the costly step, and it is cached."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import batched

import numpy as np
from pydantic import Field
from torch import Tensor

from geobench.api import Config, Evidence, Features, Images, Pixels, Runtime
from geobench.engine import inference
from geobench.engine.backbone_config import FrozenBackboneConfig
from geobench.engine.images import covering_corners
from geobench_plugins.categorization import frozen_backbone


class TileConfig(FrozenBackboneConfig):
    backbone: str = "mobilenetv3_small_100.lamb_in1k"
    """A timm model name. It sees every pixel, so a small one is the practical choice."""
    tile_size: int = Field(256, ge=16, le=1024)
    """In the photo's own pixels."""


def tiles(photo: Pixels, side: int) -> Iterator[Pixels]:
    """A smaller photo is mirrored out."""
    if min(photo.shape[:2]) < side:
        photo = np.pad(photo, [(0, max(0, side - length)) for length in photo.shape[:2]] + [(0, 0)], "symmetric")
    return (photo[top : top + side, left : left + side] for top, left in covering_corners(photo.shape, side))


def tile_boxes(shape: tuple[int, ...], side: int) -> Features:
    """Left, top, right and bottom, as shares of the photo's width and height."""
    boxes = np.array([(left, top, left + side, top + side) for top, left in covering_corners(shape, side)])
    return (boxes / np.tile(shape[1::-1], 2)).clip(max=1).astype(np.float32)


def tile_evidence(images: Images, side: int, logits: Iterable[Tensor]) -> Iterator[Evidence]:
    """For a photo's score that is the smooth maximum of its tiles' `logits`."""
    for index, own in enumerate(logits):
        yield Evidence(tile_boxes(images.shape(index), side), own.detach().softmax(0).numpy())


@dataclass(frozen=True)
class ShapeExtractor:
    """A photo's height and width. Learning those can take as long as reading it."""

    config: Config = field(default_factory=Config)

    def __call__(self, images: Images) -> Iterator[Features]:
        return (np.array([images.shape(index)], np.float32) for index in range(len(images)))


@dataclass(frozen=True)
class TileExtractor:
    config: TileConfig
    runtime: Runtime

    def __call__(self, images: Images) -> Iterator[Features]:
        side, network_is_free = self.config.tile_size, threading.Lock()

        def describe(photo: Pixels) -> Features:
            batches = map(np.stack, batched(tiles(photo, side), inference.batch_size(side, False, self.runtime)))
            with network_is_free:  # it uses every core, while other threads decode the next photos
                return frozen_backbone.describe_batches(self.config, batches, side, False, self.runtime)

        return images.map(describe)
