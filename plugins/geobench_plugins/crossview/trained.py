"""What the trained methods share: a loader of drone and satellite images for the shared trainer."""

import logging
from abc import abstractmethod
from collections.abc import Sequence

from pydantic import Field
from torch import nn

from geobench.api import Curves, FitOnly, Sample, Training
from geobench.engine.optimisation import TrainingConfig
from geobench.engine.trainer import train
from geobench_plugins.crossview.loader import LoaderConfig, PairLoader, steps_per_epoch
from geobench_plugins.crossview.neural import NeuralConfig, NeuralMethod

log = logging.getLogger("geobench.plugins")


class TrainedConfig(LoaderConfig, TrainingConfig, NeuralConfig):
    drop_path: FitOnly[float] = Field(0.0, ge=0, lt=1)
    """Stochastic depth of the backbone's last block."""


class Objective(nn.Module):
    """Holds the network and the layers that only training needs. Maps a batch to its "loss" and other scalars."""

    choices: int | None = None
    """If it reports a "drone_accuracy", the number of answers that a guess chooses from."""

    def head_parameters(self) -> list[nn.Parameter]:
        """The parameters that learn at the full rate."""
        return list(self.parameters())


class TrainedMethod(NeuralMethod):
    config: TrainedConfig
    check_settings = NeuralMethod.check_settings | {"epochs": 1, "batch_size": 4}

    @abstractmethod
    def objective(self, places: int) -> Objective:
        """What `self.network` is trained to minimise, given the number of training places."""

    @classmethod
    def families(cls, config: NeuralConfig) -> tuple[str, ...]:
        return ("pairs", *super().families(config))

    @property
    def trains(self) -> bool:
        return self.config.epochs > 0

    @property
    def fits_together(self) -> bool:
        return self.trains

    @property
    def marks(self) -> list[str]:
        return ["trained with shifts"] if self.trains and self.config.train_shift else []

    def training_steps(self, samples: Sequence[Sample]) -> int:
        return self.config.epochs * steps_per_epoch(samples, self.config)

    def fit(self, training: Training) -> Curves:
        if not self.trains:
            return super().fit(training)
        config = self.config
        loader = PairLoader(training, config, self.runtime, config.image_size, config.resize)
        self.network = self._build(config.pretrained, config.drop_path)
        objective = self.objective(loader.places)
        steps = config.epochs * loader.steps_per_epoch
        log.info(
            "Training on %d places: %d steps, %d images seen.", loader.places, steps, 2 * steps * config.batch_size
        )
        heads = objective.head_parameters()
        curves = train(objective, heads, loader, config, self.runtime, training.resume_folder, fixed_shapes=True)
        if objective.choices and (accuracy := curves["drone_accuracy"][-1]) < 1.5 / objective.choices:
            log.warning("Training ended at chance level (accuracy %.1f%%). Check lr and epochs.", 100 * accuracy)
        return curves
