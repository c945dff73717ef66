"""Any `torch.nn.Module` from images to vectors, as a method."""

import copy
from functools import cached_property
from typing import Any, ClassVar

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from geobench.api import Config, Embeddings, GeobenchError, Images, Method, Resize
from geobench.api.errors import first_line
from geobench.engine import inference


class ModuleConfig(Config):
    image_size: int = Field(224, ge=8, le=4096)
    """Images are resized, without cropping, to a square of this side."""
    resize: Resize = "bicubic"
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    """Taken from values between 0 and 1, which are then divided by `std`."""
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.229, 0.224, 0.225)
    flip: bool = False
    """Add the mirrored image's output before normalising."""


class ModuleMethod(Method):
    """A subclass holds the module, and has its preprocessing as `defaults`."""

    version = 1
    config: ModuleConfig
    module: ClassVar[nn.Module]
    board_settings = ("image_size",)

    @property
    def borrowed_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.module.parameters())

    @cached_property
    def _network(self) -> nn.Module:
        adapt_to_size(network := frozen_copy(self.module), self.config.image_size)
        return network.to(self.runtime.device)

    def embed(self, images: Images) -> Embeddings:
        config, network = self.config, self._network

        def parts(batch: Tensor) -> Tensor:
            return vectors(network, batch, config)[:, None]

        return inference.embed(parts, images, config.image_size, config.resize, config.flip, self.runtime)  # type: ignore[arg-type]


def timm_parts(module: nn.Module) -> list[nn.Module]:
    return [part for part in module.modules() if isinstance(getattr(part, "pretrained_cfg", None), dict)]


def timm_preprocessing(module: nn.Module) -> dict[str, Any]:
    """The settings that the first timm model within it expects."""
    recipe: dict[str, Any] = next((vars(part)["pretrained_cfg"] for part in timm_parts(module)), {})
    settings = {key: recipe[key] for key in ("mean", "std") if len(recipe.get(key, ())) == 3}
    return settings | ({"image_size": recipe["input_size"][-1]} if recipe.get("input_size") else {})


def adapt_to_size(module: nn.Module, size: int) -> None:
    """In place, for timm's transformers, which take one size only."""
    for part in timm_parts(module):
        own: Any = part
        if hasattr(own, "set_input_size") and own.pretrained_cfg.get("fixed_input_size"):
            own.set_input_size(img_size=(size, size))


def frozen_copy(module: nn.Module) -> nn.Module:
    """In float32 on the CPU, so that the caller's own keeps its mode, device and precision."""
    held = (value for part in module.modules() for value in vars(part).values())
    computed = {id(own): own.detach().clone() for own in held if isinstance(own, Tensor) and not own.is_leaf}
    try:
        return copy.deepcopy(module, computed).cpu().float().eval()
    except Exception as error:  # each object fails in its own way
        raise GeobenchError(
            f"The module cannot be copied ({first_line(error)}). Wrap it in a geobench.api.Method instead."
        ) from error


def vectors(network: nn.Module, batch: Tensor, config: ModuleConfig) -> Tensor:
    """From uint8 [B, H, W, 3]."""
    mean, std = (torch.tensor(own, device=batch.device) for own in (config.mean, config.std))
    images = ((batch / 255 - mean) / std).permute(0, 3, 1, 2).contiguous()
    try:
        outputs = network(images)
    except torch.OutOfMemoryError:
        raise
    except (AssertionError, RuntimeError) as error:
        raise GeobenchError(
            f"The module fails on images of shape {[*images.shape]} ({first_line(error)}). "
            "If it needs another size, give that as the setting image_size."
        ) from error
    if not isinstance(outputs, Tensor) or outputs.shape[:1] != batch.shape[:1] or outputs[0].squeeze().ndim > 1:
        gives = f"shape {[*outputs.shape]}" if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
        raise GeobenchError(
            f"The module must give one vector for each of {len(batch)} images, but gives {gives}. "
            "Let its `forward` pool or choose one."
        )
    return outputs.reshape(len(batch), -1)
