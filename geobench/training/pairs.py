"""Methods that learn from batches of drone and satellite images."""

import copy
import logging
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from geobench.api import Curves, FitOnly, GeobenchError, Method, Sample, Training
from geobench.engine.devices import full_precision
from geobench.engine.distributed import whole_batch
from geobench.engine.modules import timm_parts
from geobench.engine.optimisation import TrainingConfig
from geobench.engine.trainer import Batch, train
from geobench.engine.validation import ValidationConfig
from geobench.training.loader import LoaderConfig, PairLoader, steps_per_epoch
from geobench.training.neural import Network, NeuralConfig, NeuralMethod

log = logging.getLogger(__name__)

Losses = Tensor | Mapping[str, Tensor]


class PairConfig(ValidationConfig, LoaderConfig, TrainingConfig):
    pass


class Objective(nn.Module):
    """Holds the network and the layers that only training needs. Maps a batch to its "loss" and other scalars."""

    choices: int | None = None
    """If it reports a "drone_accuracy", the number of answers that a guess chooses from."""

    def head_parameters(self) -> list[nn.Parameter]:
        """The parameters that learn at the full rate: by default, all that are not in a timm model."""
        body = {id(parameter) for part in timm_parts(self) for parameter in part.parameters()}
        return [parameter for parameter in self.parameters() if id(parameter) not in body]


def layers_of(method: Method) -> dict[str, nn.Module | nn.Parameter]:
    return {name: own for name, own in vars(method).items() if isinstance(own, nn.Module | nn.Parameter)}


class _OwnLoss(Objective):
    network: nn.Module

    def __init__(self, method: "PairMethod") -> None:
        super().__init__()
        for name, layer in layers_of(method).items():
            setattr(self, name if name == "network" else f"own_{name}", layer)
        # A module that the class holds would carry its learned parameters into the next seed.
        self.loss = (
            copy.deepcopy(method.loss)
            if isinstance(method.loss, nn.Module) and "loss" not in vars(method)
            else method.loss
        )

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        drone, satellite = (self.network(batch[view]).float().squeeze(1) for view in ("drone", "satellite"))
        with full_precision(drone):
            terms = self.loss(*map(whole_batch, (drone, satellite, batch["drone_place"], batch["satellite_place"])))
        terms = dict(terms) if isinstance(terms, Mapping) else {"loss": terms}
        if "loss" not in terms or not all(isinstance(term, Tensor) and term.numel() == 1 for term in terms.values()):
            raise GeobenchError('`loss` must give a tensor of one number, or a dictionary of such with the key "loss".')
        return terms


class PairMethod(Method):
    """A subclass gives the network. Any of the five functions from `loss` to `on_epoch` can be one's own."""

    config: PairConfig
    network: nn.Module

    def loss(self, drone: Tensor, satellite: Tensor, drone_places: Tensor, satellite_places: Tensor) -> Losses:
        """Of the whole batch's float32 outputs, with their places as class numbers."""
        raise GeobenchError(f"{type(self).__name__} needs a `loss`, or an `objective`.")

    def objective(self, places: int) -> Objective:
        """What `self.network` is trained to minimise, given the number of training places.

        By default that is `loss`, and every layer that is an attribute of the method by now learns too.
        """
        return _OwnLoss(self)

    def augment(self, image: Tensor, view: str) -> Tensor:
        """Changes one training image, uint8 [3, H, W], after the setting `augmentation` has."""
        return image

    def sample_pairs(self, training: Training, rng: np.random.Generator) -> Iterable[Sequence[tuple[int, int]]]:
        """An epoch's batches, each of `batch_size` (drone, satellite) positions in `training.samples`."""
        raise NotImplementedError

    def on_epoch(self, epoch: int) -> None:
        """Called before each epoch, counting from 0. A resumed run repeats the earlier calls first."""

    def _is_own(self, function: str) -> bool:
        return getattr(type(self), function) is not getattr(PairMethod, function)

    @abstractmethod
    def _initial_network(self) -> nn.Module: ...

    @property
    def _takes_channels_last(self) -> bool:
        return True

    @property
    def trains(self) -> bool:
        return self.config.epochs > 0

    @property
    def validates(self) -> bool:
        return self.trains and self.config.validates

    @property
    def fits_together(self) -> bool:
        return self.trains

    @property
    def marks(self) -> list[str]:
        return ["trained with shifts"] if self.trains and self.config.train_shift else []

    def training_steps(self, samples: Sequence[Sample]) -> int:
        return self.config.epochs * steps_per_epoch(samples, self.config, self._is_own("sample_pairs"))

    def fit(self, training: Training) -> Curves:
        config = self.config
        if not self.trains:
            self.network = self._initial_network()
            return {}
        sampler = partial(self.sample_pairs, training) if self._is_own("sample_pairs") else None
        loader = PairLoader(training, config, self.runtime, sampler, self.augment if self._is_own("augment") else None)
        self.network = self._initial_network()
        objective = self.objective(loader.places)
        if {*map(id, self.network.parameters())} - {*map(id, objective.parameters())}:
            raise GeobenchError(f"The objective of {type(self).__name__} must hold `self.network` as an attribute.")
        steps = config.epochs * loader.steps_per_epoch
        log.info(
            "Training on %d places: %d steps, %d images seen.", loader.places, steps, 2 * steps * config.batch_size
        )
        curves = train(
            objective,
            objective.head_parameters(),
            loader,
            config,
            self.runtime,
            training.resume_folder,
            fixed_shapes=True,
            channels_last=self._takes_channels_last,
            on_epoch=self.on_epoch if sampler or self._is_own("on_epoch") else None,
            validation=config.validation(self, training),
        )
        if objective.choices and (accuracy := curves["drone_accuracy"][-1]) < 1.5 / objective.choices:
            log.warning("Training ended at chance level (accuracy %.1f%%). Check lr and epochs.", 100 * accuracy)
        return curves


class TrainedConfig(PairConfig, NeuralConfig):
    drop_path: FitOnly[float] = Field(0.0, ge=0, lt=1)
    """Stochastic depth of the backbone's last block."""


class TrainedMethod(PairMethod, NeuralMethod):
    """A network around any timm backbone that the settings name, trained under each task's recipe."""

    config: TrainedConfig
    network: Network
    check_settings = NeuralMethod.check_settings | {"epochs": 1, "batch_size": 4}

    @classmethod
    def families(cls, config: NeuralConfig) -> tuple[str, ...]:
        return ("pairs", *super().families(config))

    def _initial_network(self) -> Network:
        return self._build(self.config.pretrained, self.config.drop_path * self.trains)
