"""Training by classifying the place, with the field's head (linear, BatchNorm, dropout, class layer) for each part."""

import math

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from geobench.api import FitOnly, GeobenchError
from geobench.engine.backbones import Backbone
from geobench.training import VIEWS, Batch, Network, Objective, TrainedConfig
from geobench_plugins.crossview import fsra_vit  # noqa: F401 (adds a model to timm)

BOTTLENECK = 512


class PartLinear(nn.Module):
    """A linear layer for each part: [B, P, inputs] to [B, P, outputs]."""

    def __init__(self, parts: int, inputs: int, outputs: int, std: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(parts, inputs, outputs) * std)
        self.bias = nn.Parameter(torch.zeros(parts, 1, outputs))

    def forward(self, parts: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, parts.transpose(0, 1), self.weight).transpose(0, 1)


class Heads(nn.Module):
    """Pooled parts [B, P, C] to the descriptor's parts [B, P, 512]. The class layer belongs to the objective."""

    def __init__(self, parts: int, channels: int, scale_spread: float = 0) -> None:
        super().__init__()
        self.parts = parts
        self.linear = PartLinear(parts, channels, BOTTLENECK, std=math.sqrt(2 / BOTTLENECK))  # Kaiming, fan-out
        self.norm = nn.BatchNorm1d(parts * BOTTLENECK)
        nn.init.normal_(self.norm.weight, 1.0, scale_spread)

    def forward(self, pooled: Tensor) -> Tensor:
        return self.norm(self.linear(pooled).flatten(1)).unflatten(1, (self.parts, BOTTLENECK))


def backbone_heads(backbone: Backbone, parts: int) -> Heads:
    """Heads for parts of which some are pooled from the map and one is the backbone's own pooled feature."""
    _, channels, pooled_channels = backbone.shape
    if channels != pooled_channels:
        raise GeobenchError(
            f"This method needs a backbone whose map and pooled feature are equally wide, but {backbone.name} has "
            f"{channels} and {pooled_channels} channels. Choose a ResNet, ConvNeXt, ViT or Swin."
        )
    return Heads(parts, channels)


class ClassificationConfig(TrainedConfig):
    dropout: FitOnly[float] = Field(0.75, ge=0, lt=1)
    """Before each class layer."""


class HeadedNetwork(Network):
    """A network that ends in `Heads`."""

    heads: Heads

    @property
    def parts(self) -> int:
        return self.heads.parts

    def head_parameters(self) -> list[nn.Parameter]:
        return list(self.heads.parameters())


class PlaceClassification(Objective):
    """Cross-entropy summed over parts and views. Each view passes on its own, so BatchNorm sees one view."""

    def __init__(self, network: HeadedNetwork, places: int, dropout: float) -> None:
        super().__init__()
        self.network = network
        self.choices = places
        self.dropout = nn.Dropout(dropout)
        self.classifier = PartLinear(network.parts, BOTTLENECK, places, std=0.001)

    def head_parameters(self) -> list[nn.Parameter]:
        return [*self.network.head_parameters(), *self.classifier.parameters()]

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        features = {view: self.dropout(self.network(batch[view])) for view in VIEWS}  # [B, P, 512]
        logits = {view: self.classifier(features[view]).float() for view in VIEWS}  # [B, P, places]
        cross_entropies, accuracies = [], {}
        for view in VIEWS:
            places = batch[f"{view}_place"]
            each = F.cross_entropy(logits[view].mT, places[:, None].expand(logits[view].shape[:2]), reduction="none")
            cross_entropies.append(each.mean())  # on a GPU, torch's own reduction does not repeat exactly
            accuracies[f"{view}_accuracy"] = (logits[view].softmax(2).sum(1).argmax(1) == places).float().mean()
        return self.losses(cross_entropies[0] + cross_entropies[1], features, logits, batch) | accuracies

    def losses(self, cross_entropy: Tensor, features: Batch, logits: Batch, batch: Batch) -> dict[str, Tensor]:
        """`cross_entropy` is the mean over parts, summed over views."""
        return {"loss": cross_entropy * self.network.parts}
