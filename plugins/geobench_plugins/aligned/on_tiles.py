"""Retrieval: each tile is turned and zoomed once, and then compared with all photos under every shift."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from geobench.api import Images, Pixels, Runtime
from geobench.api.maps import Homography
from geobench.engine.geodesy import similarity
from geobench_plugins.aligned.cells import CellNetwork, Describer, unit
from geobench_plugins.aligned.config import AlignedConfig
from geobench_plugins.aligned.correlation import Correlation
from geobench_plugins.aligned.poses import Pose, PosedPicture, spaced, warp
from geobench_plugins.aligned.refinement import Guess, Refiner, View

WHITENED_IMAGES = 128
_PHOTOS_AT_ONCE = {"cpu": 512, "mps": 1024, "cuda": 8192}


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
        around = [padded(own, network.stride) for own in gallery]
        self.describer = describer = Describer.fit(network, runtime, around, config.channels)
        free_of_padding = describer.coarse_cells([pixels for pixels, _ in around])[:, 1:-1, 1:-1]
        self._border = (describer.coarse_cells(gallery) - free_of_padding).mean(0)
        """What the network's padding adds to each cell of a photo."""
        self._reach = round(config.cells / 4)
        self._correlation = Correlation(config.cells, config.cells + 2 * self._reach, self._border.device)
        zooms = spaced(*config.zooms, config.zoom_step)
        self._poses = [
            Pose(self.side / zoom, 360 * turn / config.turns) for zoom in zooms for turn in range(config.turns)
        ]

    def photo_cells(self, photos: Sequence[Pixels]) -> Tensor:
        """In half precision, since all photos' are held at once."""
        cells = self.describer.coarse_cells(photos) - self._border
        return unit(cells, torch.ones_like(cells[..., :1])).half()

    def _posed(self, tile: Pixels) -> tuple[Tensor, Tensor]:
        """Its transform under each pose, and a weight for each shift and pose that makes their scores comparable."""
        cells, turns = self._config.cells, self._config.network_turns
        posed = PosedPicture(self.describer, tile, self._upright(tile), self._poses, cells + 2 * self._reach, turns)
        grids = posed.cells(self.describer.coarse)
        overlaps = F.avg_pool2d(grids.square().sum(3), cells, 1, divisor_override=1).flatten(1).T
        return self._correlation.of_large(grids), overlaps.clamp(min=1).rsqrt() / cells

    @staticmethod
    def _upright(tile: Pixels) -> Homography:
        return similarity(1 / len(tile), shift=(-0.5, -0.5))

    def compare(self, photos: Tensor, tiles: Sequence[Pixels]) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
        """As [tile, photo], the best score and the number of the shift and pose that gave it."""
        posed, size = [*map(self._posed, tiles)], _PHOTOS_AT_ONCE[photos.device.type]
        scores = torch.empty(len(tiles), len(photos), device=photos.device)
        choices = torch.empty_like(scores, dtype=torch.int32)
        for start in range(0, len(photos), size):
            transformed = self._correlation.of_small(photos[part := slice(start, start + size)])
            for number, (tile, weights) in enumerate(posed):
                every = self._correlation(transformed, tile).flatten(1, 2) * weights
                scores[number, part], pose = every.amax(1).max(1)
                shift = every.take_along_dim(pose[:, None, None], 2)[..., 0].argmax(1)
                choices[number, part] = shift * len(self._poses) + pose
        return scores.cpu().numpy(), choices.cpu().numpy()

    def guess(self, source: int, tile: Pixels, choice: int, score: float) -> Guess:
        across = 2 * self._reach + 1
        row, column, pose = np.unravel_index(choice, (across, across, len(self._poses)))
        shift = self.side / 2 + (self._reach - np.array([column, row])) * self._stride
        return Guess(source, np.linalg.inv(similarity(*self._poses[pose], shift) @ self._upright(tile)), score)

    def refined(self, photo: Pixels, tiles: Callable[[int], Pixels], guesses: Sequence[Guess]) -> list[Guess]:
        refiner = Refiner(self.describer, photo, self._config.cells)
        return refiner.improved(guesses, lambda number: tile_view(tiles(number)))
