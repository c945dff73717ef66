"""Errors in what a drone says of itself."""

import numpy as np
from pydantic import Field

from geobench.api import Config, PriorError, Priors


class WrongHeightConfig(Config):
    factor: float = Field(1.5, ge=1, le=100)
    """Each height is multiplied or divided by this, at random."""


class WrongHeight(PriorError):
    """As over ground that lies above or below the take-off."""

    config: WrongHeightConfig
    changes = ("height",)
    severity_axis = "error in the height, %"

    @property
    def severity(self) -> float:
        return 100 * (self.config.factor - 1)

    def alter(self, priors: Priors, rng: np.random.Generator) -> Priors:
        return {**priors, "height": priors["height"] * self.config.factor ** float(rng.choice([-1, 1]))}


class WrongYawConfig(Config):
    degrees: float = Field(30, ge=0, le=180)
    """Each heading is turned by this, to the left or the right at random."""


class WrongYaw(PriorError):
    """As from a disturbed compass, or a gimbal that reports the opposite direction."""

    config: WrongYawConfig
    changes = ("heading",)
    severity_axis = "error in the heading, degrees"

    @property
    def severity(self) -> float:
        return self.config.degrees

    def alter(self, priors: Priors, rng: np.random.Generator) -> Priors:
        return {**priors, "heading": (priors["heading"] + self.config.degrees * float(rng.choice([-1, 1]))) % 360}
