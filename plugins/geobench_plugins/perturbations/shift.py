"""The shift test of the SDPL paper (Table VII)."""

import math

import numpy as np
from pydantic import Field

from geobench.api import Config, Perturbation, Pixels
from geobench.engine.shifting import FRAME, shifted
from geobench_plugins.perturbations.graded import CAMERA_VIEWS, Fill


class ShiftConfig(Config):
    x: int = Field(0, gt=-FRAME, lt=FRAME)
    """Pixels of a 512 px frame; positive is right."""
    y: int = Field(0, gt=-FRAME, lt=FRAME)
    """Pixels of a 512 px frame; positive is down."""
    fill: Fill = "mirror"


class Shift(Perturbation):
    """Moves the picture after the method's resize, by the same share of the frame at any input size."""

    config: ShiftConfig
    views = CAMERA_VIEWS
    roles = ("query",)
    stage = "resized"
    severity_axis = "shift, pixels of 512"

    @property
    def severity(self) -> int:
        return max(abs(self.config.x), abs(self.config.y))

    def series(self, name: str) -> str:
        """Such as "shift right down", or "shift 2 right 1 up"."""
        x, y = self.config.x, self.config.y
        words = [name]
        for length, word in ((abs(x), "right" if x > 0 else "left"), (abs(y), "down" if y > 0 else "up")):
            if length:
                words.append(f"{length // math.gcd(x, y)} {word}" if x and y and abs(x) != abs(y) else word)
        return " ".join(words) + " black" * (self.config.fill == "black")

    def displacement(self) -> tuple[int, int] | None:
        return (self.config.x, self.config.y) if self.config.fill == "mirror" else None

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        return shifted(image, self.config.x, self.config.y, self.config.fill)
