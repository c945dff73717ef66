"""MCCG: A ConvNeXt-Based Multiple-Classifier Method for Cross-View Geo-Localization (Shen et al., IEEE TCSVT 2024)."""

import torch
from torch import Tensor, nn

from geobench.engine.backbones import Backbone
from geobench.engine.devices import full_precision
from geobench_plugins.crossview.classification import HeadedNetwork, backbone_heads
from geobench_plugins.crossview.triplet import TripletMethod


class Gate(nn.Module):
    """Triplet attention: a map [B, X, Y, Z] is squeezed along X to gate itself. Gives the gated mean over X."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2, 1, 7, padding=3, bias=False)
        self.bn = nn.BatchNorm2d(1, momentum=0.01)

    def forward(self, cells: Tensor) -> Tensor:
        mean = cells.mean(1)
        return mean * self.bn(self.conv(torch.stack([cells.amax(1), mean], dim=1))).sigmoid()[:, 0]


class MccgNetwork(HeadedNetwork):
    """Images to a map [B, H, W, C], to its two gated means and the pooled feature, to parts [B, 3, 512]."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        self.cw, self.hc = Gate(), Gate()
        self.heads = backbone_heads(backbone, 3)

    def head_parameters(self) -> list[nn.Parameter]:
        return [*self.heads.parameters(), *self.cw.parameters(), *self.hc.parameters()]

    def forward(self, images: Tensor) -> Tensor:
        features = self.backbone(images)
        with full_precision(features):
            cells = self.backbone.cells(features).float()
            cw = self.cw(cells.permute(0, 1, 3, 2)).mean(2)  # gated in the C x W plane
            hc = self.hc(cells.permute(0, 2, 1, 3)).mean(1)  # gated in the H x C plane
            return self.heads(torch.stack([cw, hc, self.backbone.pooled(features)], dim=1))


class Mccg(TripletMethod):
    """A ConvNeXt with three heads: on its pooled feature, and on its map under two cross-dimension gates."""

    version = 1
    defaults = {
        **TripletMethod.defaults,
        "backbone": "convnext_tiny.fb_in22k_ft_in1k",
        "epochs": 200,
        "decay_at": (80, 120),
        "augmentation": "mccg",
    }

    @property
    def departures(self) -> list[str]:
        return ["the last epoch is evaluated, not the one with the lowest training loss"]

    def build(self, backbone: Backbone) -> MccgNetwork:
        return MccgNetwork(backbone)
