"""The perturbation interface."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal

import numpy as np

from geobench.api.config import Config, Configurable
from geobench.api.dataset import Priors
from geobench.api.method import Labels, Pixels

Role = Literal["query", "gallery", "training"]


class Perturbation(Configurable, ABC):
    """Changes the test images of the given views in the given roles."""

    views: ClassVar[tuple[str, ...]]
    roles: ClassVar[tuple[Role, ...]]
    stage: ClassVar[Literal["native", "resized", "labels", "priors"]]
    """Before or after the method's resize."""
    severity_axis: ClassVar[str] = "severity"
    """What `severity` measures, with its unit, for the axis of a report's curves."""

    def __init__(self, config: Config) -> None:
        self.config = config

    @property
    def severity(self) -> float | None:
        """Its place on its series' curve, where 0 is the clean picture. None if it lies on no curve."""
        return None

    def series(self, name: str) -> str:
        """The title of the curve that it shares with its other severities. `name` is what it is registered as."""
        return name

    def displacement(self) -> tuple[float, float] | None:
        """How far it moves the picture right and down, in pixels of 512, if reports should map scores by that."""
        return None

    @abstractmethod
    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        """A changed copy. `rng` is seeded by the image, so order, batch size and workers change nothing."""


class PriorError(Perturbation):
    """Changes what a method is told about each query, such as its height, and leaves the pixels alone."""

    views = ("drone",)
    roles = ("query",)
    stage = "priors"
    changes: ClassVar[tuple[str, ...]]
    """The priors that it needs. An image without them is left alone."""

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        return image

    @abstractmethod
    def alter(self, priors: Priors, rng: np.random.Generator) -> Priors:
        """A changed copy of those that the image has and the task allows. `rng` is seeded by the image."""


class LabelNoise(Perturbation):
    """Changes the training labels of a multi-label task, so the method is trained again. Test labels stay clean."""

    views = ("photo",)
    roles = ("training",)
    stage = "labels"

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        return image

    @abstractmethod
    def corrupt(self, labels: Labels, rng: np.random.Generator) -> Labels:
        """A changed copy. The rows are in the order of the photos' ids, and `rng` has the run's seed."""
