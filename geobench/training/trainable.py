"""A trainable method made of any PyTorch model and a loss."""

import copy
from abc import abstractmethod
from typing import Any, Literal

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from geobench.api import Embeddings, EmbedOnly, FitOnly, GeobenchError, Images, Weights
from geobench.engine import inference
from geobench.engine.layers import use_faster_layers
from geobench.engine.modules import ModuleConfig, adapt_to_size, timm_parts, timm_preprocessing, vectors
from geobench.engine.state import load_state, save_state
from geobench.training.pairs import PairConfig, PairMethod, layers_of


class TrainableConfig(PairConfig):
    """Its own defaults are in the fields, so that a subclass's `defaults` need not repeat them."""

    image_size: int = Field(224, ge=8, le=4096)
    """Images are resized, without cropping, to a square of this side."""
    mean: tuple[float, float, float] | None = None
    """Taken from values between 0 and 1. By default it is that of the timm model within, or ImageNet's."""
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    """They are then divided by this, whose default is found in the same way."""
    flip: EmbedOnly[bool] = False
    """Add the mirrored image's output before normalising."""
    epochs: FitOnly[int] = Field(10, ge=0)
    """0 leaves the model as it is built."""
    epoch_over: FitOnly[Literal["satellites", "places", "drones"]] = "drones"
    """An epoch has as many pairs as the training data has of these."""
    batch_size: FitOnly[int] = Field(32, ge=2)
    """Images of each view in a step."""
    sampling: FitOnly[Literal["independent", "paired", "distinct"]] = "distinct"
    """The views are drawn apart, in pairs of one place, or in pairs without a repeated place."""
    augmentation: FitOnly[Literal["classic", "mccg", "sample4geo", "degrade", "rotate_crop", "none"]] = "none"
    """A built-in augmentation, which comes before the method's own `augment`."""
    optimizer: FitOnly[Literal["sgd", "adamw"]] = "adamw"
    """SGD has Nesterov momentum 0.9."""
    lr: FitOnly[float] = Field(3e-4, ge=0)
    """The learning rate."""
    body_lr_factor: FitOnly[float] = Field(1.0, ge=0)
    """Learning rate of the timm models within, as a share of `lr`."""
    weight_decay: FitOnly[float] = Field(0.01, ge=0)
    """Applied to every parameter."""
    schedule: FitOnly[Literal["steps", "cosine"]] = "cosine"
    """`steps` follows `decay_every` and `decay_at`; `cosine` falls to zero at the end."""
    warmup: FitOnly[float] = Field(0.1, ge=0, lt=1)
    """Share of all steps over which the rate first rises linearly."""


class ModelNetwork(nn.Module):
    """Normalises uint8 images [B, H, W, 3] for `model`, whose vectors become one part [B, 1, D]."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: nn.Module, config: ModuleConfig) -> None:
        super().__init__()
        self.model = model
        # Other code may call `view` on a feature map, which fails in that layout.
        self.takes_channels_last = model in timm_parts(model)
        self.register_buffer("mean", torch.tensor(config.mean), persistent=False)
        self.register_buffer("std", torch.tensor(config.std), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        inputs = (images / 255).sub_(self.mean).div_(self.std).permute(0, 3, 1, 2)
        outputs = self.model(inputs if self.takes_channels_last and not inputs.is_mps else inputs.contiguous())
        return outputs.reshape(len(images), 1, -1)


class Trainable(PairMethod):
    """Write `model` and `loss`."""

    config: TrainableConfig
    network: ModelNetwork
    board_settings = ("image_size",)
    check_settings = {"epochs": 1, "batch_size": 4}

    @abstractmethod
    def model(self) -> nn.Module:
        """A model from float images [B, 3, H, W] to vectors [B, D]. While it trains, it is `self.network.model`."""

    def _initial_network(self) -> ModelNetwork:
        torch.manual_seed(self.runtime.seed)
        model, size = self.model(), self.config.image_size
        if not isinstance(model, nn.Module):
            raise GeobenchError(f"`model` must return a torch.nn.Module, but gave a {type(model).__name__}.")
        # It may hold a global, which must not carry one run's training into the next.
        copies: dict[int, Any] = {}
        model = copy.deepcopy(model, copies)
        vars(self).update({name: copies[id(own)] for name, own in layers_of(self).items() if id(own) in copies})
        adapt_to_size(model.cpu(), size)
        given = self.config.model_dump(include={"image_size", "mean", "std"}, exclude_none=True)
        preprocessing = ModuleConfig(**timm_preprocessing(model) | given)
        with inference.evaluating(model), torch.no_grad():  # a model that does not fit is refused here, clearly
            vectors(model, torch.zeros(2, size, size, 3, dtype=torch.uint8), preprocessing)
        return ModelNetwork(model, preprocessing)

    @property
    def _takes_channels_last(self) -> bool:
        return self.network.takes_channels_last

    def save(self) -> Weights:
        return save_state(self.network)

    def load(self, weights: Weights) -> None:
        self.network = self._initial_network()
        load_state(self.network, weights, f"the model of {type(self).__name__}")
        use_faster_layers(self.network.to(self.runtime.device), self.runtime)

    def embed(self, images: Images) -> Embeddings:
        config = self.config
        with inference.evaluating(self.network):
            return inference.embed(self.network, images, config.image_size, config.resize, config.flip, self.runtime)
