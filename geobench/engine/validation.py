"""Scoring the validation splits while a method trains, and keeping the best epoch."""

from collections.abc import Callable
from typing import NamedTuple

from pydantic import Field

from geobench.api import Config, GeobenchError, Method, Training, ValidationScores
from geobench.api.config import OptIn


class Validation(NamedTuple):
    every: int
    keeps_best: bool
    score: Callable[[], ValidationScores]


class ValidationConfig(Config):
    validate_every: OptIn[int] = Field(0, ge=0)
    """Score the validation splits after every so many epochs, and after the last. 0 never does."""
    best_epoch: OptIn[bool] = False
    """Keep the epoch that validates best, and not the last. Without `validate_every`, each epoch is scored."""

    @property
    def validates(self) -> bool:
        return bool(self.validate_every or self.best_epoch)

    def validation(self, method: Method, training: Training) -> Validation | None:
        """What `train` takes. It scores whatever the method's `save` gives at that moment."""
        if not self.validates:
            return None
        if (validate := training.validate) is None:
            raise GeobenchError(f"{type(method).__name__} was given no validation data. Its `validates` must be true.")
        return Validation(self.validate_every or 1, self.best_epoch, lambda: validate(method.save()))
