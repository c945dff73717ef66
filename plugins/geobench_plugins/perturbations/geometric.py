"""Turning and zooming about the picture's centre."""

import cv2
import numpy as np
from pydantic import Field

from geobench.api import Config, Perturbation, Pixels
from geobench_plugins.perturbations.graded import CAMERA_VIEWS, Fill


class FillConfig(Config):
    fill: Fill = "mirror"


class RotationConfig(FillConfig):
    degrees: int = Field(45, gt=-360, lt=360)
    """Anticlockwise."""


class ScaleConfig(FillConfig):
    factor: float = Field(1.5, ge=0.1, le=10)
    """Above 1 zooms in, as from a lower height."""


def _warp(image: Pixels, degrees: float, factor: float, fill: Fill) -> Pixels:
    height, width, _ = image.shape
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, factor)
    border = cv2.BORDER_REFLECT_101 if fill == "mirror" else cv2.BORDER_CONSTANT
    return cv2.warpAffine(image, matrix, (width, height), flags=cv2.INTER_LINEAR, borderMode=border)


class Rotation(Perturbation):
    """Turns the picture and keeps its frame."""

    config: RotationConfig
    severity_axis = "turn, degrees"
    views = CAMERA_VIEWS
    roles = ("query",)
    stage = "native"

    @property
    def severity(self) -> int:
        return abs(self.config.degrees)

    def series(self, name: str) -> str:
        return name + " clockwise" * (self.config.degrees < 0) + " black" * (self.config.fill == "black")

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        return _warp(image, self.config.degrees, 1, self.config.fill) if self.config.degrees else image


class Scale(Perturbation):
    """Zooms in or out and keeps the frame. Its severity is the change in percent."""

    config: ScaleConfig
    severity_axis = "change of scale, %"
    views = CAMERA_VIEWS
    roles = ("query",)
    stage = "native"

    @property
    def severity(self) -> int:
        return round(100 * abs(self.config.factor - 1))

    def series(self, name: str) -> str:
        return f"{name} {'in' if self.config.factor >= 1 else 'out'}" + " black" * (self.config.fill == "black")

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        factor = self.config.factor
        if factor < 1:  # or fine detail would alias
            image = cv2.GaussianBlur(image, (0, 0), (1 / factor - 1) / 2)
        return image if factor == 1 else _warp(image, 0, factor, self.config.fill)
