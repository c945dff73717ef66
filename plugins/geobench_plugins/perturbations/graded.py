"""What the perturbations with a severity from 0 to 5 share."""

from abc import abstractmethod
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from geobench.api import Config, Perturbation, Pixels, Role
from geobench.engine.shifting import FRAME

CAMERA_VIEWS = ("drone", "photo", "street")
Fill = Annotated[Literal["mirror", "black"], Field(description="What enters at the edge.")]


class GradedConfig(Config):
    severity: int = Field(3, ge=0, le=5)
    """0 changes nothing."""


class Graded(Perturbation):
    config: GradedConfig
    views = CAMERA_VIEWS
    roles: ClassVar[tuple[Role, ...]] = ("query",)
    stage = "native"
    severity_axis = "level, from 0 to 5"

    @property
    def severity(self) -> int:
        return self.config.severity

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        return self.degrade(image, rng) if self.severity else image

    @abstractmethod
    def degrade(self, image: Pixels, rng: np.random.Generator) -> Pixels: ...


def frame_scale(image: Pixels) -> float:
    return min(image.shape[:2]) / FRAME


def as_pixels(values: NDArray[np.floating]) -> Pixels:
    return values.round().clip(0, 255).astype(np.uint8)
