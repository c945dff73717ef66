"""Any timm CNN or transformer as a source of feature maps or pooled features."""

from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
from torch import Tensor, nn

from geobench.api import GeobenchError
from geobench.engine.timm_models import create_model, size_refusal


class Shape(NamedTuple):
    side: int
    """Of the feature map. 0 if the model gives none."""
    channels: int
    pooled_channels: int


class Backbone(nn.Module):
    """Takes uint8 images [B, H, W, 3] and normalises them as its pretrained weights expect."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: Any, name: str, image_size: int) -> None:
        super().__init__()
        self.model = model
        self.name = name
        self.image_size = image_size
        self._stride_halved = False
        self.register_buffer("mean", torch.tensor(model.pretrained_cfg["mean"]), persistent=False)
        self.register_buffer("std", torch.tensor(model.pretrained_cfg["std"]), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """The last stage's features, in the model's own layout. `pooled` and `cells` read them."""
        return self.model.forward_features(self.normalised(images))

    def normalised(self, images: Tensor) -> Tensor:
        # Permuting NHWC gives the channels-last layout that convolutions run fastest on, without a copy.
        channels_last = (images / 255).sub_(self.mean).div_(self.std).permute(0, 3, 1, 2)
        return channels_last.contiguous() if images.is_mps else channels_last  # see `devices.memory_format`

    def pooled(self, features: Tensor | list[Tensor]) -> Tensor:
        """The feature that the model's own class layer reads: [B, C]."""
        exact = features.float() if isinstance(features, Tensor) else [scale.float() for scale in features]
        return self.model.forward_head(exact, pre_logits=True)

    def cells(self, features: Tensor) -> Tensor:
        """The feature map, without class or register tokens: [B, H, W, C]."""
        if features.ndim == 3:
            tokens = features[:, getattr(self.model, "num_prefix_tokens", 0) :]
            side = round(tokens.shape[1] ** 0.5)
            return tokens[:, -side * side :].unflatten(1, (side, side))
        channels_are_last = getattr(self.model, "output_fmt", None) == "NHWC"
        return features if channels_are_last else features.permute(0, 2, 3, 1)

    @cached_property
    def shape(self) -> Shape:
        """Found by running one blank image."""
        was_training = self.training
        try:
            with torch.no_grad():
                features = self.eval()(torch.zeros(1, self.image_size, self.image_size, 3, dtype=torch.uint8))
                _, pooled_channels = self.pooled(features).shape
                _, side, width, channels = self.cells(features).shape if self._is_map(features) else (0, 0, 0, 0)
        except Exception as error:  # each model fails in its own way
            raise size_refusal(self.name, self.image_size, error) from error
        self.train(was_training)
        return Shape(side * (side == width), channels, pooled_channels)

    def _is_map(self, features: Any) -> bool:
        """Some models give several scales, and some only their class tokens."""
        if not isinstance(features, Tensor) or features.ndim != 3:
            return isinstance(features, Tensor) and features.ndim == 4
        patches = features.shape[1] - getattr(self.model, "num_prefix_tokens", 0)
        return patches > 2 or (patches == 1 and not isinstance(self.model, timm.models.PoolingVisionTransformer))

    def require_runs(self) -> None:
        """A size that the backbone cannot take fails here, clearly."""
        _ = self.shape

    def require_side(self, side: int, reason: str) -> None:
        """Fail, naming the input size that gives a map of `side` cells, unless the map has at least that."""
        if self.shape.side < side:
            raise self.size_error(side, f"{reason} at least {side}")

    def size_error(self, side: int, reason: str) -> GeobenchError:
        if not self.shape.side:
            return GeobenchError(
                f"{self.name} gives no single feature map, only a pooled feature, and this method needs a map. "
                "Choose another backbone, or a method such as frozen or sample4geo."
            )
        stages, measured = getattr(self.model, "feature_info", None), -(-self.image_size // self.shape.side)
        stride = stages[-1]["reduction"] >> self._stride_halved if stages else measured
        if -(-self.image_size // stride) >= side > self.shape.side:  # its convolutions have no padding
            stride = measured
        return GeobenchError(
            f"{self.name} gives a map of {self.shape.side} x {self.shape.side} cells at {self.image_size} px, "
            f"but {reason}. Use --set image_size={side * stride}."
        )

    def keep_last_stage_resolution(self) -> None:
        """Give a ResNet's last stage stride 1, without dilation. Other architectures keep their stride.

        Call it before anything reads `shape`.
        """
        if isinstance(self.model, timm.models.ResNet):
            self._stride_halved = True
            block = self.model.layer4[0]
            for name, module in list(block.named_modules()):
                if isinstance(module, nn.Conv2d):
                    module.stride = (1, 1)
                elif isinstance(module, nn.AvgPool2d | timm.layers.BlurPool2d):
                    block.set_submodule(name, nn.Identity())


def load_backbone(
    name: str,
    image_size: int,
    pretrained: bool,
    weights_file: Path | None = None,
    drop_path: float = 0,
    any_size: bool = False,
) -> Backbone:
    """A timm model for `image_size`. Weights that cannot be had are an error, never a random start."""
    return Backbone(create_model(name, image_size, pretrained, weights_file, drop_path, any_size), name, image_size)
