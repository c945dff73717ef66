"""FSRA: A Transformer-Based Feature Segmentation and Region Alignment Method (Dai et al., IEEE TCSVT 2022)."""

import math

import torch
from pydantic import Field
from torch import Tensor

from geobench.engine.backbones import Backbone
from geobench.engine.devices import full_precision
from geobench_plugins.crossview import fsra_vit
from geobench_plugins.crossview.classification import HeadedNetwork, backbone_heads
from geobench_plugins.crossview.triplet import TripletConfig, TripletMethod


class FsraConfig(TripletConfig):
    regions: int = Field(3, ge=2, le=64)
    """Groups of patches, from the hottest to the coldest."""


class FsraNetwork(HeadedNetwork):
    """Images to patches [B, N, C], to the regions' means and the class token, to parts [B, regions + 1, 512]."""

    def __init__(self, backbone: Backbone, regions: int) -> None:
        super().__init__(backbone)
        backbone.require_side(math.ceil(regions**0.5), f"{regions} regions need")
        self.regions = regions
        self.heads = backbone_heads(backbone, regions + 1)

    def forward(self, images: Tensor) -> Tensor:
        features = self.backbone(images)
        with full_precision(features):
            patches = self.backbone.cells(features).flatten(1, 2).float()
            rank = patches.mean(2).argsort(1, descending=True).argsort(1)  # a patch's heat is its mean
            region = (rank // (rank.shape[1] // self.regions)).clamp(max=self.regions - 1)
            masks = region[:, None] == torch.arange(self.regions, device=region.device)[:, None]
            means = masks / masks.sum(2, keepdim=True) @ patches
            return self.heads(torch.cat([means, self.backbone.pooled(features)[:, None]], dim=1))


class Fsra(TripletMethod):
    """Groups a transformer's patches by heat, and aligns each group across the views with a triplet loss.

    The default backbone is today's ViT-S. The preset `published` has the paper's own, whose weights are not on the
    Hugging Face hub.
    """

    version = 1
    config: FsraConfig
    defaults = {
        **TripletMethod.defaults,
        "backbone": "vit_small_patch16_224.augreg_in21k_ft_in1k",
        "drop_path": 0.1,
        "pad": 0,
        "decay_at": (70, 110),
    }
    presets = {"published": {"backbone": fsra_vit.NAME}}

    def build(self, backbone: Backbone) -> FsraNetwork:
        return FsraNetwork(backbone, self.config.regions)
