"""Which stored values are black and white, in images that are deeper than 8 bits."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Range = tuple[float, float]
"""The values that become black and white."""

# Sensors of 8, 10, 11 and 12 bits, reflectance times 10,000, and sensors of 14 and 16 bits.
_WHITES = (255, 1023, 2047, 4095, 10_000, 16_383, 65_535)
_OVERSHOOT = 1.1  # resampling and glints go a little past white
_FILL_VALUES = (-9999, -32_767, -32_768, 32_767, 65_535)  # which files use for "no data" without saying so
_LARGEST_VALUE, _SAMPLED_VALUES = 2e9, 200_000


class Levels(NamedTuple):
    """Of one image's valid values."""

    dark: float
    """The 1st percentile."""
    bright: float
    """The 99.9th percentile, which a few hot pixels do not move."""
    peak: float


def measure_levels(strips: Iterable[NDArray[Any]]) -> Levels:
    samples, peak = [np.zeros(0)], 0.0
    for strip in strips:
        values = strip[
            (strip > -_LARGEST_VALUE) & (strip < _LARGEST_VALUE) & ~np.isin(strip, _FILL_VALUES, kind="sort")
        ]
        samples.append(values[:: 1 + len(values) // _SAMPLED_VALUES].astype(float))
        peak = max(peak, float(values.max(initial=0)))
    sampled = np.concatenate(samples)
    dark, bright = np.percentile(sampled, [1, 99.9]).tolist() if len(sampled) else (0, 0)
    return Levels(dark, bright, peak)


def nominal_range(levels: Sequence[Levels], dtype: str) -> Range:
    """A usual range that holds all these images. Unlike their own extremes, it seldom moves when an image is added."""
    dark, bright, peak = (pick(own) for pick, own in zip((min, max, max), zip(*levels, strict=True), strict=True))
    usual, highest = _white_above(bright, dtype), _white_above(peak, dtype)
    is_reflectance = usual in (1, 10_000) and peak != 16_383  # which clouds exceed
    white = usual if is_reflectance or highest > 4.1 * usual else highest
    return -_white_above(-dark, dtype) if -dark > white / 4 else 0, white


def _white_above(value: float, dtype: str) -> float:
    whites = (1, 2, 4, 8, 16, 32, 64, *_WHITES) if dtype.startswith("float") else _WHITES
    white = next((own for own in whites if value <= own * _OVERSHOOT), None) or 2 ** math.ceil(math.log2(value + 1)) - 1
    return white if dtype.startswith("float") else min(white, np.iinfo(dtype).max)


def is_nearly_black(levels: Levels, scale: Range) -> bool:
    """An image with no value above black is truly empty."""
    return 0 < levels.bright - scale[0] < (scale[1] - scale[0]) / 15


def to_8_bits(values: NDArray[Any], scale: Range) -> NDArray[np.uint8]:
    """A range of whole bits keeps the highest eight, and any other is rounded."""
    black, white = scale
    is_bits = values.dtype.kind != "f" and white - black >= 255 and math.log2(white - black + 1).is_integer()
    step = (white - black + 1) / 256 if is_bits else (white - black) / 255
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = np.subtract(values, black - step / 2 * (not is_bits), dtype=np.result_type(values, np.float32))
        scaled /= step
        np.fmax(scaled, 0, out=scaled)  # NaN becomes 0
        return np.minimum(scaled, 255, out=scaled).astype(np.uint8)
