"""A picture's cells under many turns and zooms, from few passes of the network."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from geobench.api import Pixels
from geobench.api.maps import Homography
from geobench.engine.geodesy import between_pixel_centres, corners_of, project, similarity
from geobench_plugins.aligned.cells import Describer, unit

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


def posed_cells(
    describer: Describer,
    picture: Pixels,
    upright: Homography,
    poses: Sequence[Pose],
    sides: Sequence[int],
    network_turns: int,
) -> list[Tensor]:
    """For each pose, [side, side, C] unit cells around the picture's centre, which are zero beyond the picture.

    `upright` takes the picture's pixels to a plane in which its centre is the origin, and a pose that plane to pixels.
    """
    stride, (height, width, _) = describer.network.stride, picture.shape
    reach = np.linalg.norm(project(upright, corners_of(width, height)), axis=1).max()
    scales, first = np.log([pose.scale for pose in poses]), poses[0].degrees
    groups = max(1, math.ceil(np.ptp(scales) / math.log(WIDEST_RESAMPLING)))
    bins = np.minimum((scales - scales.min()) / (np.ptp(scales) + 1e-9) * groups, groups - 1).astype(int)
    result: dict[int, Tensor] = {}
    for group in np.unique(bins):
        members, by_turn = np.flatnonzero(bins == group).tolist(), defaultdict(list)
        scale = math.exp(scales[members].mean())
        for number in members:
            by_turn[math.floor((poses[number].degrees - first) * network_turns / 360 + 0.49) % network_turns].append(
                number
            )
        needed = max(min(sides[n] * stride / 2 / poses[n].scale, reach) for n in members) * scale
        side = 2 * stride * math.ceil(needed / stride + 0.5)
        passes = [similarity(scale, first + turn * 360 / network_turns, (side / 2, side / 2)) for turn in by_turn]
        cells = describer.coarse_cells([warp(picture, own @ upright, (side, side))[0] for own in passes])
        for to_pass, own, numbers in zip(passes, cells.permute(0, 3, 1, 2), by_turn.values(), strict=True):
            largest = max(sides[n] for n in numbers)
            steps = (np.arange(largest) - (largest - 1) / 2) * stride
            centres = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
            on_plane = project(np.linalg.inv([similarity(*poses[n]) for n in numbers]), centres)
            in_picture, in_pass = project(np.linalg.inv(upright), on_plane), project(to_pass, on_plane) * 2 / side - 1
            valid = ((in_picture > 0) & (in_picture < (width, height)) & (abs(in_pass) < 1 - stride / side)).all(axis=2)
            grid, mask = (torch.from_numpy(part).to(own.device, torch.float32) for part in (in_pass, valid))
            sampled = F.grid_sample(own[None], grid[None], align_corners=False)[0].permute(1, 2, 0)
            shape = (len(numbers), largest, largest, -1)
            for number, posed in zip(numbers, unit(sampled.reshape(shape), mask.reshape(shape)), strict=True):
                margin = (largest - sides[number]) // 2
                result[number] = posed[margin : largest - margin, margin : largest - margin]
    return [result[number] for number in range(len(poses))]


def as_kernels(posed: Sequence[Tensor]) -> Tensor:
    """Divided by the root of their number of cells, so that chance gives large and small ones the same scores."""
    kernels = torch.stack(list(posed))
    return kernels / kernels.square().sum((1, 2, 3), keepdim=True).clamp(min=1).sqrt()
