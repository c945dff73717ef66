"""Improves guesses of where a photo lies to well below a cell, with its tilt, and says how well each then fits."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from geobench.api import Pixels
from geobench.api.maps import Homography
from geobench.engine.geodesy import corners_of, similarity
from geobench_plugins.aligned.cells import Describer
from geobench_plugins.aligned.poses import warp

View = Callable[[Homography, tuple[int, int]], tuple[Pixels, np.ndarray]]
"""As `Sheet.view`."""
_REACH = 2  # fine cells that a part of the photo may move in one round
CLOSE = 0.7
"""A guess with less than this share of the best one's score is not worth refining."""
_SHARPNESS, _OUTLIER = 12.0, 0.25
_STIFFNESS = (0.01, 0.01, 0.05, 0.05, 0.05, 0.05, 0.3, 0.3)
"""Against shifting, against turning and stretching, and against perspective."""


class Guess(NamedTuple):
    source: int
    """The number of a sheet or a tile."""
    to_source: Homography
    """From the photo's pixels."""
    coarse: float
    """The score of the search that found it."""
    similarity: float = 0
    """Once refined, that of the aligned cells, as a mean that counts those without data in part."""

    @property
    def score(self) -> float:
        return self.similarity + self.coarse / 2


def contenders(guesses: Iterable[Guess], most: int) -> list[Guess]:
    """The best first, without those that are too far behind to win."""
    ranked = sorted(guesses, key=lambda guess: -guess.score)[:most]
    return ranked[:1] + [guess for guess in ranked[1:] if guess.score >= CLOSE * ranked[0].score]


class Refiner:
    """The source is drawn as the photo would see it, and each cell of the photo votes for where it has gone."""

    def __init__(self, describer: Describer, photo: Pixels, cells: int) -> None:
        self._describer, self._stride, stride = describer, describer.network.fine_stride, describer.network.stride
        height, width, _ = photo.shape
        across, down = (
            max(3, min(2 * cells, round(cells * side / math.sqrt(width * height)))) for side in (width, height)
        )
        self._margin = margin = stride * math.ceil(_REACH * self._stride / stride)
        self._size, self._shape = (
            (across * stride, down * stride),
            (down * stride + 2 * margin, across * stride + 2 * margin),
        )
        self._to_frame = similarity(shift=(margin, margin)) @ np.diag(
            [self._size[0] / width, self._size[1] / height, 1]
        )
        pixels, valid = warp(photo, self._to_frame, self._shape)
        inner = slice(margin // self._stride, -margin // self._stride)
        self._cells = describer.fine_cells([pixels], valid[None])[0][0, inner, inner]

        device, (rows, columns, _) = self._cells.device, self._cells.shape
        self._radius = max(rows, columns) / 2
        y, x = torch.meshgrid(
            *((torch.arange(n, device=device) - (n - 1) / 2) / self._radius for n in (rows, columns)), indexing="ij"
        )
        self._jacobian = _jacobian(x.flatten(), y.flatten())
        steps = torch.arange(-_REACH, _REACH + 1.0, device=device)
        self._moves = torch.cartesian_prod(steps, steps).flip(1)

    def improved(self, guesses: Sequence[Guess], views: Callable[[int], View]) -> list[Guess]:
        from_frame = np.linalg.inv(self._to_frame)
        pixels, valid = zip(*(views(g.source)(g.to_source @ from_frame, self._shape) for g in guesses), strict=True)
        cells, mask = self._describer.fine_cells(pixels, np.stack(valid))
        (rows, columns, _), first = self._cells.shape, self._margin // self._stride
        moved = (
            cells[:, first + y : first + y + rows, first + x : first + x + columns]
            for x, y in self._moves.int().tolist()
        )
        volume = torch.stack([(own * self._cells).sum(3).flatten(1) for own in moved], dim=2)
        parameters = self._fit(volume)

        flow = (self._jacobian @ parameters[:, None, :, None])[..., 0]
        grid = (flow / _REACH).reshape(-1, 1, 1, 2)
        aligned = F.grid_sample(volume.reshape(-1, 1, 2 * _REACH + 1, 2 * _REACH + 1), grid, align_corners=True)
        share = mask[:, first : first + rows, first : first + columns].mean((1, 2, 3)).clamp(min=0.1)
        scores = aligned.reshape(len(guesses), -1).mean(1) / share.sqrt()

        corners = corners_of(*self._size) + self._margin
        x, y = torch.from_numpy((corners - corners.mean(axis=0)) / self._stride / self._radius).float().T
        shifts = (_jacobian(x, y) @ parameters.cpu()[:, None, :, None])[..., 0].numpy() * self._stride
        changes = (
            cv2.getPerspectiveTransform(corners.astype(np.float32), (corners + own).astype(np.float32))
            for own in shifts
        )
        return [
            Guess(guess.source, guess.to_source @ from_frame @ change @ self._to_frame, guess.coarse, score)
            for guess, change, score in zip(guesses, changes, scores.tolist(), strict=True)
        ]

    def _fit(self, volume: Tensor) -> Tensor:
        """From similarities [guess, cell, move] to a small homography's parameters, by expectation maximisation."""
        jacobian, likelihood = self._jacobian, (_SHARPNESS * (volume - _OUTLIER)).exp()
        parameters = F.pad(self._moves[volume.sum(1).argmax(1)], (0, 6))
        stiffness = torch.diag(torch.tensor(_STIFFNESS, device=volume.device)) * volume.shape[1] / 10
        for spread in (1.2, 1.0, 0.8, 0.7, 0.6, 0.6):
            expected = (jacobian @ parameters[:, None, :, None])[..., 0]
            nearness = (-(self._moves - expected[:, :, None]).square().sum(3) / (2 * spread**2)).softmax(2)
            votes = likelihood * nearness
            total = votes.sum(2, keepdim=True)
            targets, weights = votes @ self._moves / total, total / (total + 1)
            weighted = (jacobian * weights[..., None]).flatten(1, 2).mT
            parameters = torch.linalg.solve(
                weighted @ jacobian.flatten(0, 1) + stiffness, weighted @ targets.flatten(1)[..., None]
            )[..., 0]
        return parameters


def _jacobian(x: Tensor, y: Tensor) -> Tensor:
    """How each point moves with each parameter: [point, 2, 8]."""
    one, zero = torch.ones_like(x), torch.zeros_like(x)
    right, down = [one, zero, x, y, zero, zero, x * x, x * y], [zero, one, zero, zero, x, y, x * y, y * y]
    return torch.stack([torch.stack(right, 1), torch.stack(down, 1)], 1)
