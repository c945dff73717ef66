"""The geometry of training augmentation, done for a whole batch on the device. The pixels are those of Pillow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from geobench.api import Pixels, Runtime
from geobench.engine.devices import to_device
from geobench.engine.shifting import shifted

_FRACTION_BITS = 16  # Pillow finds the nearest pixel in fixed point
_IMAGENET_MEAN = (124, 116, 104)
Box = tuple[int, int, int, int]
"""Top, left, bottom and right."""


@dataclass
class Warp:
    """A square image, and what is still to be done to it, in the order of these fields."""

    pixels: Pixels
    to_source: NDArray[np.float64] = field(default_factory=lambda: np.array([[1, 0, 0.5], [0, 1, 0.5]]))
    """From a pixel's (column, row, 1) to where it lies in `pixels`, whose first pixel reaches from 0 to 1."""
    pad: int = 0
    """The edge is repeated so far, and beyond it is black."""
    smooth: bool = False
    """Interpolate, and fill by reflection instead."""
    erased: Box | None = None
    """It takes the colour that normalises to zero."""
    shift: Sequence[int] = (0, 0)
    """As in the shift test."""

    def after(self, to_source: Sequence[Sequence[float]]) -> "Warp":
        """In place. `to_source` leads from a pixel's (column, row, 1) to its column and row until now."""
        self.to_source = self.to_source @ np.array([*to_source, (0, 0, 1)], float)
        return self


def padded_and_turned(pixels: Pixels, pad: int, degrees: float) -> Warp:
    """Anticlockwise about the centre, as `Image.rotate` turns the padded image."""
    cos, sin = (round(function(-math.radians(degrees % 360)), 15) for function in (math.cos, math.sin))
    turn, centre = np.array([[cos, sin], [-sin, cos]]), len(pixels) / 2 + pad
    to_source = np.column_stack([turn, turn.sum(1) * (0.5 - centre) + centre - pad])
    return Warp(pixels, np.floor(to_source * 2**_FRACTION_BITS + 0.5) / 2**_FRACTION_BITS, pad)


def warped(warps: Sequence[Warp], runtime: Runtime) -> Tensor:
    """uint8 [B, H, W, 3] on the device. All must have the same `pad` and `smooth`."""
    side = len(warps[0].pixels)
    unshifted = np.stack([[_before_shift(side, length) for length in warp.shift] for warp in warps])  # [B, xy, side]
    per_column, per_row, start = np.stack([warp.to_source for warp in warps]).transpose(2, 0, 1)[..., None]
    # A source position is a term of the column plus a term of the row: [2, B, xy, side].
    terms = np.stack([per_column * unshifted[:, :1] + start, per_row * unshifted[:, 1:]])
    images = (_interpolated if warps[0].smooth else _nearest)(warps, terms, runtime)
    if any(warp.erased for warp in warps):
        starts, ends = np.array([warp.erased or (0, 0, 0, 0) for warp in warps]).reshape(-1, 2, 2, 1).swapaxes(0, 1)
        rows, columns = to_device((starts <= unshifted[:, ::-1]) & (unshifted[:, ::-1] < ends), runtime).unbind(1)
        colour = to_device(np.array(_IMAGENET_MEAN, np.uint8), runtime)
        # In place, since a batch with other strides would be compiled again.
        torch.where((rows[:, :, None] & columns[:, None])[..., None], colour, images, out=images)
    return images


def _before_shift(side: int, length: int) -> NDArray[np.int32]:
    positions = np.arange(side, dtype=np.int32)
    return shifted(positions[None], length, 0)[0] if length else positions


def _positions(terms: NDArray[np.generic], runtime: Runtime) -> Tensor:
    """[B, xy, H, W]."""
    of_column, of_row = to_device(terms, runtime)
    return of_column[:, :, None] + of_row[:, :, :, None]


def _nearest(warps: Sequence[Warp], terms: NDArray[np.float64], runtime: Runtime) -> Tensor:
    """A pixel moves as one int32, several times faster than as three bytes."""
    margin = warps[0].pad + 1
    framed = to_device([_framed(warp.pixels, margin) for warp in warps], runtime).view(torch.int32)
    side = framed.shape[1]
    positions = _positions(((terms + margin / 2) * 2**_FRACTION_BITS).astype(np.int32), runtime)
    x, y = positions.bitwise_right_shift_(_FRACTION_BITS).clamp_(0, side - 1).unbind(1)
    firsts = torch.arange(0, framed.numel(), side * side, dtype=torch.int32, device=framed.device)
    sources = x.add(y, alpha=side).add_(firsts[:, None, None])
    return framed.flatten().index_select(0, sources.flatten()).view(torch.uint8).view(*sources.shape, 4)[..., :3]


def _framed(pixels: Pixels, margin: int) -> Pixels:
    """With a fourth channel, and a margin that repeats the edge but ends in black."""
    framed = cv2.copyMakeBorder(cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA), *[margin] * 4, cv2.BORDER_REPLICATE)
    framed[[0, -1]] = framed[:, [0, -1]] = 0
    return framed


def _interpolated(warps: Sequence[Warp], terms: NDArray[np.float64], runtime: Runtime) -> Tensor:
    # Pillow rounds down, so that the least error in a flat area would cost a whole level. MPS has no float64.
    kind, slack = (np.float32, 1e-3) if runtime.device == "mps" else (np.float64, 1e-10)
    images, side = to_device([warp.pixels for warp in warps], runtime), terms.shape[-1]
    grid = _positions(((terms - side / 4) * 2 / (side - 1)).astype(kind), runtime).permute(0, 2, 3, 1)
    values = F.grid_sample(images.permute(0, 3, 1, 2).to(grid.dtype), grid, "bilinear", "reflection", True)
    return values.add_(slack).permute(0, 2, 3, 1).to(torch.uint8, memory_format=torch.contiguous_format)
