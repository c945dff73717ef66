"""A picture's cells under many turns and zooms, from few passes of the network."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from geobench.api import Pixels
from geobench.api.maps import Homography
from geobench.engine.geodesy import between_pixel_centres, corners_of, project, similarity
from geobench_plugins.aligned.cells import Describer, Whitening, unit

WIDEST_RESAMPLING = 1.75
"""The range of zooms that share a pass of the network."""


class Pose(NamedTuple):
    scale: float
    degrees: float


def spaced(low: float, high: float, ratio: float) -> list[float]:
    """Both ends, and evenly spaced values between them that are at most `ratio` apart."""
    return np.geomspace(low, high, 1 + math.ceil(math.log(high / low, ratio) - 1e-9)).tolist()


def shrunk(picture: Pixels, side: float) -> Pixels:
    """To the area of a square of this side, if it is larger."""
    height, width, _ = picture.shape
    if (scale := side / math.sqrt(width * height)) >= 1:
        return picture
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return np.asarray(cv2.resize(picture, size, interpolation=cv2.INTER_AREA), np.uint8)


def warp(picture: Pixels, to_frame: Homography, shape: tuple[int, int]) -> tuple[Pixels, np.ndarray]:
    """The picture in a frame of `shape`, mirrored beyond its edges, and where it truly lies."""
    height, width, _ = picture.shape
    middle = project(to_frame, np.array([width / 2, height / 2]) + corners_of(1, 1))
    if (scale := math.sqrt(cv2.contourArea(middle.astype(np.float32)))) < 0.7:
        picture = shrunk(picture, scale * math.sqrt(width * height))
        to_frame = to_frame @ np.diag([width / picture.shape[1], height / picture.shape[0], 1])
    moved = between_pixel_centres(to_frame)
    pixels = cv2.warpPerspective(picture, moved, shape[::-1], None, cv2.INTER_LINEAR, cv2.BORDER_REFLECT)
    inside = cv2.warpPerspective(np.ones(picture.shape[:2], np.uint8), moved, shape[::-1], None, cv2.INTER_NEAREST)
    return np.asarray(pixels, np.uint8), inside > 0


class PosedPicture:
    """`upright` takes its pixels to a plane in which its centre is the origin, and a pose that plane to pixels."""

    def __init__(
        self,
        describer: Describer,
        picture: Pixels,
        upright: Homography,
        poses: Sequence[Pose],
        side: int,
        network_turns: int,
    ) -> None:
        """Under each pose it gives `side` cells across, around its centre."""
        stride, (height, width, _) = describer.network.stride, picture.shape
        steps = (np.arange(side) - (side - 1) / 2) * stride
        centres = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
        on_plane = project(np.linalg.inv([similarity(*pose) for pose in poses]), centres)
        in_picture = project(np.linalg.inv(upright), on_plane)
        valid = np.asarray(((in_picture > 0) & (in_picture < (width, height))).all(axis=2))

        self._passes: list[tuple[list[int], Tensor, Tensor]] = []
        for scale, by_turn in _shared_passes(poses, network_turns):
            turns = [(similarity(scale, degrees), numbers) for degrees, numbers in by_turn.items()]
            points = [project(turn, on_plane[numbers]) for turn, numbers in turns]
            wanted = np.concatenate([own[valid[numbers]] for own, (_, numbers) in zip(points, turns, strict=True)])
            half = stride * np.ceil(abs(wanted).max(axis=0, initial=0) / stride + 0.75).astype(int)
            drawn = [
                warp(picture, similarity(shift=half) @ turn @ upright, (2 * int(half[1]), 2 * int(half[0])))[0]
                for turn, _ in turns
            ]
            features = describer.network.run(drawn, describer.runtime).coarse
            for own, grid, (_, numbers) in zip(features, points, turns, strict=True):
                self._passes.append((numbers, own, torch.from_numpy(grid / half).to(own.device, torch.float32)))
        self._valid = torch.from_numpy(valid).to(features.device, torch.float32).view(len(poses), side, side, 1)

    def cells(self, whitening: Whitening) -> Tensor:
        """[pose, side, side, C] unit cells, which are zero beyond the picture."""
        cells = self._valid.new_empty(len(self._valid), self._valid[0].numel(), whitening.axes.shape[1])
        for numbers, features, grid in self._passes:
            sampled = F.grid_sample(whitening(features).permute(2, 0, 1)[None], grid[None], align_corners=False)
            cells[numbers] = sampled[0].permute(1, 2, 0)
        return unit(cells.unflatten(1, self._valid.shape[1:3]), self._valid)


def _shared_passes(poses: Sequence[Pose], turns: int) -> Iterator[tuple[float, dict[float, list[int]]]]:
    """Each scale at which the network runs, with its turns and the numbers of the poses that each of them serves."""
    scales, first = np.log([pose.scale for pose in poses]), poses[0].degrees
    groups = max(1, math.ceil(np.ptp(scales) / math.log(WIDEST_RESAMPLING)))
    bins = np.minimum((scales - scales.min()) / (np.ptp(scales) + 1e-9) * groups, groups - 1).astype(int)
    for group in np.unique(bins):
        by_turn = defaultdict(list)
        for number in np.flatnonzero(bins == group).tolist():
            nearest = math.floor((poses[number].degrees - first) * turns / 360 + 0.49) % turns
            by_turn[first + nearest * 360 / turns].append(number)
        yield math.exp(scales[bins == group].mean()), by_turn
