"""Retrieval: each tile is turned and zoomed once, and one matrix product compares it with all photos."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from geobench.api import Images, Pixels, Runtime
from geobench.api.maps import Homography
from geobench.engine.geodesy import similarity
from geobench.engine.layers import linear
from geobench_plugins.aligned.cells import CellNetwork, Describer, unit
from geobench_plugins.aligned.config import AlignedConfig
from geobench_plugins.aligned.poses import Pose, posed_cells, spaced, warp
from geobench_plugins.aligned.refinement import Guess, Refiner, View

WHITENED_IMAGES = 128
_PHOTOS_AT_ONCE = 4096


def read_square(images: Images, index: int, side: int) -> Pixels:
    """The middle of an image, not squeezed."""
    shape = images.shape(index)
    height, width = (min(4 * side, round(side * own / min(shape))) for own in shape)
    top, left = (height - side) // 2, (width - side) // 2
    return images.read(index, (height, width))[top : top + side, left : left + side]


def padded(picture: Pixels, margin: int) -> tuple[Pixels, np.ndarray]:
    """So that no cell sees the network's own padding."""
    around = [(margin, margin)] * 2
    return np.pad(picture, [*around, (0, 0)], "symmetric"), np.pad(np.ones(picture.shape[:2], bool), around)


def tile_view(tile: Pixels) -> View:
    return lambda to_tile, shape: warp(tile, np.linalg.inv(to_tile), shape)


class TileMatcher:
    """Photos are squares of `side` pixels, and tiles of twice that."""

    def __init__(
        self, network: CellNetwork, runtime: Runtime, config: AlignedConfig, gallery: Sequence[Pixels]
    ) -> None:
        self._config, self._stride, self.side = config, network.stride, config.cells * network.stride
        self.describer = Describer.fit(
            network, runtime, [padded(own, network.stride) for own in gallery], config.channels
        )
        self._reach = round(config.cells / 4)
        zooms = spaced(*config.zooms, config.zoom_step)
        self._poses = [
            Pose(self.side / zoom, 360 * turn / config.turns) for zoom in zooms for turn in range(config.turns)
        ]

    def photo_rows(self, photos: Sequence[Pixels]) -> Tensor:
        cells = self.describer.coarse_cells([padded(photo, self._stride)[0] for photo in photos])[:, 1:-1, 1:-1]
        return unit(cells, torch.ones_like(cells[..., :1])).flatten(1)

    def tile_rows(self, tile: Pixels) -> Tensor:
        """What a photo would show of it under each pose and shift."""
        cells, config = self._config.cells, self._config
        sides = [cells + 2 * self._reach] * len(self._poses)
        posed = posed_cells(self.describer, tile, self._upright(tile), self._poses, sides, config.network_turns)
        windows = (
            torch.stack(posed)
            .unfold(1, cells, 1)
            .unfold(2, cells, 1)
            .permute(0, 1, 2, 4, 5, 3)
            .flatten(0, 2)
            .flatten(1)
        )
        return windows / torch.linalg.vector_norm(windows, dim=1, keepdim=True).clamp(min=1)

    @staticmethod
    def _upright(tile: Pixels) -> Homography:
        return similarity(1 / len(tile), shift=(-0.5, -0.5))

    def compare(self, photos: Tensor, tile: Pixels) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Each photo's best score on the tile, and the number of the pose and shift that gave it."""
        rows = self.tile_rows(tile)
        best = [linear(part, rows).max(1) for part in photos.split(_PHOTOS_AT_ONCE)]
        scores, choices = (torch.cat(parts).cpu().numpy() for parts in zip(*best, strict=True))
        return scores / self._config.cells, choices

    def guess(self, source: int, tile: Pixels, choice: int, score: float) -> Guess:
        across = 2 * self._reach + 1
        pose, row, column = np.unravel_index(choice, (len(self._poses), across, across))
        shift = self.side / 2 + (self._reach - np.array([column, row])) * self._stride
        return Guess(source, np.linalg.inv(similarity(*self._poses[pose], shift) @ self._upright(tile)), score)

    def refined(
        self, photo: Pixels, tiles: Callable[[int], Pixels], guesses: Sequence[Guess], rounds: int = 1
    ) -> list[Guess]:
        refiner = Refiner(self.describer, photo, self._config.cells)
        return refiner.best(guesses, lambda number: tile_view(tiles(number)), [len(guesses)] * rounds)
