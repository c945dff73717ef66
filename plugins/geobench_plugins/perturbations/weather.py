"""The nine weathers of University-1652-WX, drawn by our own code. The pixels differ, so they are only WX-like."""

from collections.abc import Callable
from typing import ClassVar

import cv2
import numpy as np
from numpy.typing import NDArray

from geobench.api import Pixels
from geobench.engine.shifting import FRAME
from geobench_plugins.perturbations.graded import Graded, as_pixels, frame_scale

Rng = np.random.Generator
Effect = Callable[[Pixels, float, Rng], Pixels]
"""Takes a picture and a strength, which is 1 at severity 3."""


def _covered(image: Pixels, opacity: NDArray[np.float32], grey: int) -> Pixels:
    """The picture behind a grey layer, whose opacity is stretched to its size."""
    layer = cv2.cvtColor(cv2.resize(as_pixels(255 * opacity), image.shape[1::-1]), cv2.COLOR_GRAY2RGB)
    return cv2.addWeighted(cv2.multiply(image, ~layer, scale=1 / 255), 1, layer, grey / 255, 0)


def _streak(length: float, degrees: float) -> NDArray[np.float32]:
    """The kernel of a straight motion, `degrees` from the vertical."""
    reach = max(1, round(length / 2))
    x, y = (round(reach * along(np.radians(degrees))) for along in (np.sin, np.cos))
    kernel = cv2.line(np.zeros((2 * reach + 1,) * 2, np.float32), (reach - x, reach - y), (reach + x, reach + y), 1)
    return kernel / kernel.sum()


def _specks(count: float, rng: Rng) -> NDArray[np.float32]:
    layer = np.zeros(FRAME**2, np.float32)
    spots = rng.random((round(count), 2))
    layer[(spots[:, 0] * len(layer)).astype(int)] = 0.5 + spots[:, 1] / 2
    return layer.reshape(FRAME, FRAME)


def _fog(image: Pixels, strength: float, rng: Rng) -> Pixels:
    octaves = (rng.standard_normal((side, side), np.float32) * 3 / side for side in (3, 6, 12))
    cloud = np.sum([cv2.resize(octave, (64, 64), interpolation=cv2.INTER_CUBIC) for octave in octaves], axis=0)
    return _covered(image, 1 - np.exp(-strength * (0.8 + 0.15 * cloud).clip(0.2)), 225)


def _rain(image: Pixels, strength: float, rng: Rng) -> Pixels:
    streak = _streak(25, rng.uniform(-15, 15))
    return _covered(image, 20 * cv2.filter2D(_specks(2500 * strength, rng), -1, streak), 210)


def _snow(image: Pixels, strength: float, rng: Rng) -> Pixels:
    streak = _streak(7, rng.uniform(-30, 30))
    flakes = cv2.GaussianBlur(_specks(1800 * strength, rng), (0, 0), 1.3)
    return _covered(image, 25 * cv2.filter2D(flakes, -1, streak), 255)


def _levels(image: Pixels, gain: float, offset: float) -> Pixels:
    return cv2.LUT(image, as_pixels(np.arange(256.0) * gain + offset))


def _dark(image: Pixels, strength: float, rng: Rng) -> Pixels:
    return _levels(image, 0.3**strength, -strength * rng.uniform(2, 8))


def _overexposure(image: Pixels, strength: float, rng: Rng) -> Pixels:
    return _levels(image, 1 + 0.6 * strength, strength * rng.uniform(0, 30))


def _wind(image: Pixels, strength: float, rng: Rng) -> Pixels:
    return cv2.filter2D(image, -1, _streak(15 * strength * frame_scale(image), rng.uniform(0, 180)))


class Weather(Graded):
    """As in that benchmark, weather falls on every drone image, in the gallery too, before the resize."""

    roles = ("query", "gallery")
    effects: ClassVar[tuple[Effect, ...]]

    def series(self, name: str) -> str:
        return f"{name} (WX-like)"

    def degrade(self, image: Pixels, rng: Rng) -> Pixels:
        for effect in self.effects:
            image = effect(image, self.severity / 3, rng)
        return image


class Fog(Weather):
    """WX-like: an uneven light-grey veil."""

    effects = (_fog,)


class Rain(Weather):
    """WX-like: slanted streaks."""

    effects = (_rain,)


class Snow(Weather):
    """WX-like: drifting flakes."""

    effects = (_snow,)


class FogRain(Weather):
    """WX-like: fog, then rain."""

    effects = (_fog, _rain)


class FogSnow(Weather):
    """WX-like: fog, then snow."""

    effects = (_fog, _snow)


class RainSnow(Weather):
    """WX-like: rain, then snow."""

    effects = (_rain, _snow)


class Dark(Weather):
    """WX-like: 0.3 of the brightness at severity 3."""

    effects = (_dark,)


class Overexposure(Weather):
    """WX-like: 1.6 times the brightness, plus up to 30 levels, at severity 3."""

    effects = (_overexposure,)


class Wind(Weather):
    """WX-like: motion blur over 15 pixels of a 512 px frame at severity 3."""

    effects = (_wind,)
