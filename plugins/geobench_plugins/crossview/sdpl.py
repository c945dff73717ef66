"""SDPL: Shifting-Dense Partition Learning for UAV-View Geo-Localization (Chen et al., IEEE TCSVT 2024).

With other masks and no fusion, the same model is LPN and the instance-loss baseline.
"""

import torch
from torch import Tensor, nn

from geobench.engine.backbones import Backbone
from geobench.engine.devices import full_precision
from geobench.training import TrainedMethod
from geobench_plugins.crossview.classification import HeadedNetwork, Heads, PlaceClassification
from geobench_plugins.crossview.parts import PartConfig, part_pooling


class WeightEstimation(nn.Module):
    """Table I: cells [B, H * W, C] to beta [B, 3], the weight of each partition centre (Eq. 10)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.pointwise = nn.Linear(channels, channels // 2)  # the 1 x 1 convolution
        self.layers = nn.Sequential(
            nn.Linear(channels // 2, 512), nn.Dropout(0.5), nn.Linear(512, 512), nn.Dropout(0.5), nn.Linear(512, 3)
        )

    def forward(self, cells: Tensor) -> Tensor:
        return self.layers(self.pointwise(cells).relu().mean(1)).float().softmax(1)


class FixedWeights(nn.Module):
    beta: Tensor

    def __init__(self, *beta: float) -> None:
        super().__init__()
        self.register_buffer("beta", torch.tensor([beta]), persistent=False)

    def forward(self, cells: Tensor) -> Tensor:
        return self.beta


class PartNetwork(HeadedNetwork):
    """Images to f [B, H * W, C], to g [B, centre, P, C], to z [B, P, C], to the descriptor's parts [B, P, 512]."""

    def __init__(self, backbone: Backbone, config: PartConfig) -> None:
        super().__init__(backbone)
        channels = backbone.shape.channels
        self.pooling = part_pooling(config, backbone)
        self.fusion: nn.Module
        if config.fusion == "adaptive":
            self.fusion = WeightEstimation(channels)
        else:
            self.fusion = FixedWeights(0.1, 0.8, 0.1) if config.fusion == "hard" else FixedWeights(1.0)
        self.heads = Heads(len(config.spans), channels, scale_spread=0.02)
        self.in_scale = config.scale and [part for part, (_, last) in enumerate(config.spans) if last < config.scale]

    def forward(self, images: Tensor) -> Tensor:
        f = self.backbone.cells(self.backbone(images)).flatten(1, 2)
        beta = self.fusion(f)  # Eq. 10
        with full_precision(f):
            g = self.pooling(f.float())  # Eq. 9
            z = (beta[:, :, None, None] * g).sum(1)  # Eq. 11
            parts = self.heads(z)
        return parts[:, self.in_scale] if self.in_scale and not self.training else parts  # Fig. 8


class PartMethod(TrainedMethod):
    config: PartConfig
    network: PartNetwork

    def build(self, backbone: Backbone) -> PartNetwork:
        return PartNetwork(backbone, self.config)

    def objective(self, places: int) -> PlaceClassification:
        return PlaceClassification(self.network, places, self.config.dropout)  # Eqs. 12 and 13


class Sdpl(PartMethod):
    """Pools every run of neighbouring square rings around three centres, and fuses them with learned weights."""

    version = 1
    defaults = {
        "image_size": 512,
        "last_stride": 1,
        "epochs": 1000,
        "batch_size": 4,
        "lr": 1e-3,
        "decay_every": 50,
        "decay_factor": 0.75,
    }
    presets = {
        "no-partition": {"rings": 1, "pooling": "mean", "fusion": "none"},  # Table VI, models 1 to 4
        "rings": {"partition": "rings", "fusion": "none"},
        "dps": {"fusion": "none"},
        "hard-fusion": {"fusion": "hard"},
        "lpn-sfs": {"partition": "rings", "pooling": "mean"},  # Table VII
        "top-left": {"fusion": "none", "centre": "top-left", "offset": 4},  # Table VIII
        "bottom-right": {"fusion": "none", "centre": "bottom-right", "offset": 4},
        "vit-s": {"backbone": "vit_small_patch16_224.augreg_in21k_ft_in1k"},  # Table IV
        "swinv2-b": {"backbone": "swinv2_base_window12to16_192to256.ms_in22k_ft_in1k", "image_size": 256},
        "released": {"geometry": "released"},
    }

    @property
    def departures(self) -> list[str]:
        other_parts = "the parts are those of the paper's equations; its scores came from code that pools other cells"
        return [other_parts] * (self.config.geometry == "paper") + [
            "the last epoch is evaluated, not the one with the best test score"
        ]
