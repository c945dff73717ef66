"""A timm network fine-tuned on shrunken photos."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from geobench.api import Classifier, Curves, FitOnly, Images, LabelScores, Pixels, Sample, Training, Weights
from geobench.engine import inference
from geobench.engine.backbone_config import CHECK_BACKBONE
from geobench.engine.backbones import load_backbone
from geobench.engine.memory import KeptImages
from geobench.engine.state import load_state, save_state
from geobench.training import TrainingConfig, ValidationConfig, train
from geobench_plugins.categorization.probe import PhotoConfig
from geobench_plugins.categorization.training import LabelledLoader, LabelObjective, Loss, steps_per_epoch


class FinetuneConfig(ValidationConfig, TrainingConfig, PhotoConfig):
    batch_size: FitOnly[int] = Field(32, ge=2)
    """Photos in a step."""
    loss: FitOnly[Loss] = "cross-entropy"
    """`large-loss` is cross-entropy with the worst-fitting labels flipped."""
    corrected_share: FitOnly[float] = Field(0.02, ge=0, le=0.5)
    """The share of label entries that `large-loss` may flip by the end; it grows from zero."""


class LabelNetwork(nn.Module):
    def __init__(self, config: FinetuneConfig, labels: int, pretrained: bool) -> None:
        super().__init__()
        self.backbone = load_backbone(config.backbone, config.image_size, pretrained, config.backbone_weights)
        self.head = nn.Linear(self.backbone.shape.pooled_channels, labels)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.backbone.pooled(self.backbone(images))).float()


class Finetune(Classifier):
    """A CNN or transformer trained end to end, on photos that are turned and mirrored at random."""

    version = 1
    config: FinetuneConfig
    check_settings = CHECK_BACKBONE | {"image_size": 64, "epochs": 1}
    defaults = {
        "epochs": 20,
        "optimizer": "adamw",
        "lr": 3e-3,
        "body_lr_factor": 0.03,
        "weight_decay": 0.05,
        "schedule": "cosine",
        "warmup": 0.1,
    }
    presets = {
        "asymmetric": {"loss": "asymmetric"},
        "large-loss": {"loss": "large-loss"},
        "vit": {"backbone": "vit_small_patch16_224.augreg_in21k_ft_in1k"},
    }

    @classmethod
    def families(cls, config: FinetuneConfig) -> tuple[str, ...]:
        return ("finetune", config.family)

    @property
    def validates(self) -> bool:
        return self.config.validates

    @property
    def fits_together(self) -> bool:
        return True

    def training_steps(self, samples: Sequence[Sample]) -> int:
        return self.config.epochs * steps_per_epoch(len(samples), self.config.batch_size)

    def fit(self, training: Training) -> Curves:
        config = self.config
        torch.manual_seed(self.runtime.seed)
        self.network = LabelNetwork(config, training.labels.shape[1], config.pretrained)
        frequencies = torch.from_numpy(training.labels.mean(axis=0)).clamp(0.01, 0.99)
        self.network.head.bias.data.copy_(frequencies.logit())
        kept = KeptImages()  # shrinking a very large photo costs more than a step

        def photo(row: int) -> Pixels:
            return kept.get(row, lambda: training.images.read(row, config.image_size))

        def load(rows: NDArray[np.intp], rng: np.random.Generator) -> Pixels:
            return np.stack([np.rot90(photo(int(row)), int(rng.integers(4)))[:: rng.choice((1, -1))] for row in rows])

        loader = LabelledLoader(load, training.labels, config.batch_size, self.runtime.seed)
        objective = LabelObjective(self.network, config.loss, config.corrected_share)
        heads, validation = self.network.head.parameters(), config.validation(self, training)
        return train(
            objective,
            heads,
            loader,
            config,
            self.runtime,
            training.resume_folder,
            fixed_shapes=True,
            validation=validation,
        )

    def predict(self, images: Images) -> LabelScores:
        side, flip = self.config.image_size, self.config.flip
        batches = images.batches(side, inference.batch_size(side, flip, self.runtime))
        return inference.run_network(self.network, batches, flip, self.runtime)

    def save(self) -> Weights:
        return save_state(self.network)

    def load(self, weights: Weights) -> None:
        self.network = LabelNetwork(self.config, len(weights["head.bias"]), pretrained=False)
        load_state(self.network, weights, f"{self.config.backbone} at {self.config.image_size} px")
        inference.prepare_for_inference(self.network, self.network.backbone.model, self.runtime)
