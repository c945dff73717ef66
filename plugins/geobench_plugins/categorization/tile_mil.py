"""Multiple-instance learning over a photo's tiles, at full resolution."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from geobench.api import (
    Classifier,
    Curves,
    Evidence,
    Features,
    FitOnly,
    Images,
    LabelScores,
    Sample,
    Training,
    Weights,
)
from geobench.engine.backbone_config import CHECK_BACKBONE
from geobench.engine.state import load_state, save_state
from geobench.training import TrainingConfig, train
from geobench_plugins.categorization import frozen_backbone
from geobench_plugins.categorization.tiles import TileConfig, TileExtractor, tile_evidence
from geobench_plugins.categorization.training import LabelledLoader, LabelObjective, steps_per_epoch

_BATCH_SIZE = 16


class TileMilConfig(TileConfig):
    steps: FitOnly[int] = Field(400, ge=1)
    """About how many the head trains for, 16 photos at a time."""
    head_lr: FitOnly[float] = Field(0.003, gt=0)
    """Of AdamW."""
    head_decay: FitOnly[float] = Field(1.0, ge=0)
    """Its weight decay."""


class TileHead(nn.Module):
    """Tile features [B, T, D], padded with NaN, to logits: each label's smooth maximum over the tiles."""

    mean: Tensor
    scale: Tensor

    def __init__(self, features: int, labels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(()))
        self.linear = nn.Linear(features, labels)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def tile_logits(self, rows: Tensor) -> Tensor:
        return self.linear((rows - self.mean) * self.scale).float()

    def forward(self, bags: Tensor) -> Tensor:
        padding, logits = bags[..., :1].isnan(), self.tile_logits(bags.nan_to_num())
        return logits.masked_fill(padding, -torch.inf).logsumexp(1) - (~padding).sum(1).log()


class TileMil(Classifier):
    """A frozen backbone describes every tile, and a photo has a label if one of its tiles shows it."""

    version = 1
    config: TileMilConfig
    check_settings = CHECK_BACKBONE | {"tile_size": 64, "steps": 5}

    @property
    def borrowed_parameters(self) -> int:
        return frozen_backbone.count_parameters(self.config)

    @property
    def works_on_parts(self) -> bool:
        return True

    def _bags(self, images: Images) -> list[Features]:
        return images.features(TileExtractor(TileConfig.part_of(self.config), self.runtime))

    def training_steps(self, samples: Sequence[Sample]) -> int:
        each = steps_per_epoch(len(samples), _BATCH_SIZE)
        return math.ceil(self.config.steps / each) * each

    def fit(self, training: Training) -> Curves:
        bags, config = self._bags(training.images), self.config
        self.head = TileHead(bags[0].shape[1], training.labels.shape[1])
        everything = torch.from_numpy(np.concatenate(bags))
        self.head.mean, self.head.scale = everything.mean(0), (everything.var(0).mean() + 1e-12).rsqrt()

        def load(rows: NDArray[np.intp], rng: np.random.Generator) -> Features:
            return nn.utils.rnn.pad_sequence([torch.from_numpy(bags[row]) for row in rows], True, math.nan).numpy()

        loader = LabelledLoader(load, training.labels, _BATCH_SIZE, self.runtime.seed)
        epochs = self.training_steps(training.samples) // loader.steps_per_epoch
        schedule = TrainingConfig(
            epochs=epochs, optimizer="adamw", lr=config.head_lr, weight_decay=config.head_decay, schedule="cosine"
        )
        return train(
            LabelObjective(self.head), self.head.parameters(), loader, schedule, self.runtime, training.resume_folder
        )

    def predict(self, images: Images) -> LabelScores:
        bags = self._bags(images)
        with torch.no_grad():
            return torch.cat([self.head(torch.from_numpy(bag)[None]) for bag in bags]).numpy()

    def evidence(self, images: Images) -> Iterator[Evidence]:
        logits = (self.head.tile_logits(torch.from_numpy(bag)) for bag in self._bags(images))
        return tile_evidence(images, self.config.tile_size, logits)

    def save(self) -> Weights:
        return save_state(self.head)

    def load(self, weights: Weights) -> None:
        labels, features = weights["linear.weight"].shape
        self.head = TileHead(features, labels)
        load_state(self.head, weights, "the tile head")
