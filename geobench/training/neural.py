"""What all methods on a timm backbone share: settings, saving, loading and embedding."""

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from geobench.api import (
    Config,
    Curves,
    Embeddings,
    EmbedOnly,
    Images,
    Method,
    Resize,
    Training,
    Weights,
)
from geobench.engine import inference
from geobench.engine.backbone_config import CHECK_BACKBONE, BackboneConfig
from geobench.engine.backbones import Backbone, load_backbone
from geobench.engine.state import load_state, save_state


class InputConfig(Config):
    image_size: int = Field(256, ge=16, le=4096)
    """Images are resized, without cropping, to a square of this side."""
    resize: Resize = "bicubic"
    """`bicubic` is Pillow's filter; `linear` is OpenCV's, which the Sample4Geo family uses."""


class NeuralConfig(InputConfig, BackboneConfig):
    last_stride: int = Field(2, ge=1, le=2)
    """Stride of a ResNet's last stage. Other backbones keep their own."""
    flip: EmbedOnly[bool] = True
    """Add the mirrored image's output before normalising."""


class Network(nn.Module):
    """Maps uint8 images [B, H, W, 3] to parts [B, P, D]. This one has a single part: the pooled feature."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, images: Tensor) -> Tensor:
        return self.backbone.pooled(self.backbone(images))[:, None]


class NeuralMethod(Method):
    """A method that is one `Network`."""

    config: NeuralConfig
    network: Network
    check_settings = CHECK_BACKBONE | {"image_size": 256}

    def build(self, backbone: Backbone) -> Network:
        """The untrained network around a backbone."""
        return Network(backbone)

    @classmethod
    def families(cls, config: NeuralConfig) -> tuple[str, ...]:
        return (config.family,)

    def _build(self, pretrained: bool, drop_path: float = 0) -> Network:
        config = self.config
        torch.manual_seed(self.runtime.seed)
        backbone = load_backbone(config.backbone, config.image_size, pretrained, config.backbone_weights, drop_path)
        if config.last_stride == 1:
            backbone.keep_last_stage_resolution()
        backbone.require_runs()
        return self.build(backbone)

    def fit(self, training: Training) -> Curves:
        self.network = self._build(self.config.pretrained)
        return {}

    def save(self) -> Weights:
        return save_state(self.network)

    def load(self, weights: Weights) -> None:
        self.network = self._build(pretrained=False)
        load_state(self.network, weights, f"{self.config.backbone} at {self.config.image_size} px")
        inference.prepare_for_inference(self.network, self.network.backbone.model, self.runtime)

    def embed(self, images: Images) -> Embeddings:
        config, size = self.config, self.network.backbone.image_size
        with inference.evaluating(self.network):
            return inference.embed(self.network, images, size, config.resize, config.flip, self.runtime)

    def heat_maps(self, images: Images) -> NDArray[np.float32]:
        """The feature map's mean over channels."""
        backbone, config = self.network.backbone, self.config
        backbone.require_side(1, "a heat map needs")
        with torch.inference_mode():
            batches = map(torch.from_numpy, images.batches(backbone.image_size, 1, config.resize))
            maps = [backbone.cells(backbone(batch.to(self.runtime.device))).mean(3) for batch in batches]
            return torch.cat(maps).cpu().numpy()
