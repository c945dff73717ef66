"""QDFL: Query-Driven Feature Learning for Cross-View Geo-Localization (Hu et al., IEEE TGRS 2025)."""

import math
from typing import Any, Literal

import timm
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from geobench.api import EmbedOnly, FitOnly, GeobenchError, Weights
from geobench.engine.backbones import Backbone
from geobench.engine.devices import full_precision
from geobench.training import VIEWS, Batch, NeuralConfig, TrainedMethod, whole_batch
from geobench_plugins.crossview.classification import ClassificationConfig, HeadedNetwork, Heads, PlaceClassification

WIDTH, ATTENTION_HEADS, QUERIES, QUERY_PARTS = 512, 8, 8, 2
ALPHA, BETA, BASE, MINER_MARGIN, SIMILARITY_WEIGHT = 5.0, 100.0, 0.1, 0.4, 2.0


class QdflConfig(ClassificationConfig):
    sampling: FitOnly[Literal["paired", "distinct"]] = "paired"
    """Its losses compare the two views of one place."""
    test_scale: EmbedOnly[float] = Field(1.25, ge=0.5, le=4)
    """Test images are so many times as wide as `image_size`: 280 px after training at 224."""


def bottleneck(inputs: int, hidden: int, outputs: int) -> nn.Module:
    down, up = nn.Linear(inputs, hidden), nn.Linear(hidden, outputs)
    for layer in (down, up):
        nn.init.trunc_normal_(layer.weight, std=0.02)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(down, nn.ReLU(), up)


class AdapterAfter(nn.Module):
    def __init__(self, frozen: nn.Module, width: int) -> None:
        super().__init__()
        self.frozen, self.adapter = frozen, bottleneck(width, width // 2, width)

    def forward(self, tokens: Tensor, **options: Any) -> Tensor:
        tokens = self.frozen(tokens, **options)
        return tokens + self.adapter(tokens)


class AdapterBeside(AdapterAfter):
    def forward(self, tokens: Tensor, **options: Any) -> Tensor:
        return self.frozen(tokens, **options) + 0.2 * self.adapter(tokens)


class Attention(nn.Module):
    """From `queries` to `tokens`, followed by LayerNorm."""

    def __init__(self, skip: bool = True) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(WIDTH, ATTENTION_HEADS, batch_first=True)
        self.norm, self.skip = nn.LayerNorm(WIDTH), skip

    def forward(self, queries: Tensor, tokens: Tensor) -> Tensor:
        attended = self.attention(queries, tokens, tokens, need_weights=False)[0]
        return self.norm(queries + attended if self.skip else attended)


def cycle_shifted(cells: Tensor) -> Tensor:
    """CycleFC's input, [B, H, W, C]: the channels come in turn from the same column, the next and the one before."""
    padded, turn = F.pad(cells, (0, 0, 1, 1)), torch.arange(cells.shape[3], device=cells.device) % 3
    return torch.where(turn == 0, cells, torch.where(turn == 1, padded[:, :, 2:], padded[:, :, :-2]))


class Fusion(nn.Module):
    """Adds to each cell a mix, weighed for each channel, of itself and two CycleFC layers."""

    def __init__(self) -> None:
        super().__init__()
        self.across, self.down = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.weigh = bottleneck(WIDTH, WIDTH // 3, 3 * WIDTH)

    def forward(self, cells: Tensor) -> Tensor:
        shifted = cycle_shifted(cells)
        # Shifting the transposed map by rows is the same, and the authors' code does not transpose it back.
        branches = torch.stack([self.across(shifted), self.down(shifted).transpose(1, 2), cells], dim=4)
        weights = self.weigh(branches.sum(4).mean((1, 2))).unflatten(1, (WIDTH, 3)).softmax(2)
        return cells + (branches * weights[:, None, None]).sum(4)


class QdflNetwork(HeadedNetwork):
    """A frozen ViT with adapters, to four parts: two from learned queries, the fused map's GeM and the class token."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        model, channels = backbone.model.requires_grad_(False), backbone.shape.channels
        if not isinstance(model, timm.models.VisionTransformer) or type(model.blocks[0]).__name__ != "Block":
            raise GeobenchError(f"qdfl puts adapters into a plain ViT such as DINOv2, and {backbone.name} is not one.")
        for block in model.blocks:
            block.attn, block.mlp = AdapterAfter(block.attn, channels), AdapterBeside(block.mlp, channels)
        self.project = nn.Linear(channels, WIDTH)
        self.queries = nn.Parameter(torch.randn(1, QUERIES, WIDTH) * 1e-6)
        self.among_tokens, self.among_queries, self.fine = Attention(), Attention(), Attention()
        self.coarse = Attention(skip=False)
        self.norm, self.fusion, self.remap = nn.LayerNorm(WIDTH), Fusion(), nn.Linear(QUERIES, QUERY_PARTS)
        self.power = nn.Parameter(torch.tensor(4.5))
        self.heads, self.token_head = Heads(QUERY_PARTS + 1, WIDTH, 0.02), Heads(1, channels, 0.02)

    @property
    def parts(self) -> int:
        return self.heads.parts + 1

    def head_parameters(self) -> list[nn.Parameter]:
        return [parameter for name, parameter in self.named_parameters() if not name.startswith("backbone.")]

    def forward(self, images: Tensor) -> Tensor:
        features = self.backbone(images)
        cells = self.project(self.backbone.cells(features))
        tokens = cells.flatten(1, 2)
        attended = self.among_tokens(tokens, tokens)
        queries = self.among_queries(self.queries, self.queries).expand(len(images), -1, -1)
        fused = self.fusion(cells + attended.view_as(cells)).flatten(1, 2)
        queries = self.fine(self.norm(self.coarse(queries, attended)), fused)
        with full_precision(features):
            gem = F.normalize(
                fused.float().clamp(min=1e-7).pow(self.power).mean(1).clamp(min=1e-30) ** (1 / self.power)
            )
            parts = torch.cat([self.remap(queries.float().mT).mT, gem[:, None]], dim=1)
            return torch.cat([self.heads(parts), self.token_head(self.backbone.pooled(features)[:, None])], dim=1)


def multi_similarity(parts: Tensor, places: Tensor) -> Tensor:
    """Wang et al. (CVPR 2019) with their mining, for parts [B, P, D]: the mean over images, summed over parts."""
    with full_precision(parts):
        unit = F.normalize(parts.float(), dim=2).transpose(0, 1)
        cosines = unit @ unit.mT
    rivals = places[:, None] != places
    matches = ~rivals & ~torch.eye(len(places), dtype=torch.bool, device=places.device)
    nearest_rival = cosines.masked_fill(~rivals, -torch.inf).amax(2, keepdim=True)
    farthest_match = cosines.masked_fill(~matches, torch.inf).amin(2, keepdim=True)

    def soft_sum(scale: float, mined: Tensor) -> Tensor:
        return F.pad((scale * (cosines - BASE)).masked_fill(~mined, -torch.inf), (1, 0)).logsumexp(2) / abs(scale)

    pull = soft_sum(-ALPHA, matches & (cosines - MINER_MARGIN < nearest_rival))
    push = soft_sum(BETA, rivals & (cosines + MINER_MARGIN > farthest_match))
    return (pull + push).mean(1).sum()


class QdflObjective(PlaceClassification):
    def losses(self, cross_entropy: Tensor, features: Batch, logits: Batch, batch: Batch) -> dict[str, Tensor]:
        each = torch.stack([logits[view].flatten(0, 1).log_softmax(1) for view in VIEWS])
        mean = each.detach().logsumexp(0) - math.log(2)
        divergence = (mean.exp() * (mean - each)).sum(2).mean()  # Jensen-Shannon's
        parts = torch.cat([whole_batch(features[view]) for view in VIEWS])
        similarity = multi_similarity(parts, whole_batch(batch["drone_place"]).repeat(2))
        terms = {"cross_entropy": cross_entropy, "kl": divergence, "multi_similarity": similarity}
        return {"loss": cross_entropy + divergence + SIMILARITY_WEIGHT * similarity, **terms}


class Qdfl(TrainedMethod):
    """Trains adapters in a frozen DINOv2, and a head of learned queries. The preset `small` has DINOv2-S."""

    version = 1
    config: QdflConfig
    network: QdflNetwork
    defaults = {
        "backbone": "vit_base_patch14_dinov2.lvd142m",
        "image_size": 224,
        "epochs": 160,
        "epoch_over": "places",
        "batch_size": 24,
        "lr": 0.03,
        "body_lr_factor": 1.0,
        "schedule": "cosine",
        "warmup": 0.0378,  # 175 of 4,640 steps
        "dropout": 0.5,
        "augmentation": "degrade",
    }
    presets = {"small": {"backbone": "vit_small_patch14_dinov2.lvd142m"}}
    check_settings = TrainedMethod.check_settings | {"backbone": "test_vit", "image_size": 64}

    @classmethod
    def families(cls, config: NeuralConfig) -> tuple[str, ...]:
        # DINOv2-S is as large as the budgets' own transformer.
        return ("pairs",) if config.backbone == cls.presets["small"]["backbone"] else super().families(config)

    @property
    def departures(self) -> list[str]:
        config = self.config
        return [
            "the multi-similarity loss is summed over all four heads, where the authors' code keeps only the last",
            "the cosine schedule falls once, by steps, to zero",
            *["an image and its mirror weigh the same at test time"] * config.flip,
            *["test positions are resampled from those of the training size"] * (config.test_scale != 1),
            *["the augmentation follows DAC's steps, but not albumentations' exact pixels"]
            * (config.augmentation == "degrade"),
        ]

    def build(self, backbone: Backbone) -> QdflNetwork:
        return QdflNetwork(backbone)

    def objective(self, places: int) -> QdflObjective:
        return QdflObjective(self.network, places, self.config.dropout)

    def load(self, weights: Weights) -> None:
        super().load(weights)
        backbone = self.network.backbone
        backbone.image_size = round(self.config.image_size * self.config.test_scale)
        backbone.model.set_input_size(img_size=(backbone.image_size,) * 2)
