"""Sample4Geo: Hard Negative Sampling for Cross-View Geo-Localisation (Deuser, Habel and Oswald, ICCV 2023)."""

import math
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from geobench.api import FitOnly
from geobench.engine.devices import full_precision
from geobench.training import Batch, Network, Objective, TrainedConfig, TrainedMethod, whole_batch
from geobench_plugins.crossview import fsra_vit  # noqa: F401 (adds a model to timm)

EVALUATION = {"backbone": "convnext_base.fb_in22k_ft_in1k_384", "image_size": 384, "resize": "linear", "flip": False}
"""How Sample4Geo and its successors describe an image."""


class Sample4GeoConfig(TrainedConfig):
    sampling: FitOnly[Literal["distinct"]] = "distinct"
    """No place appears twice in a batch, where it would be its own negative."""
    label_smoothing: FitOnly[float] = Field(0.1, ge=0, lt=1)
    """Of both cross-entropies."""
    chunk_size: FitOnly[int] = Field(16, ge=1)
    """Images whose activations are in memory at once. The whole batch still gives the negatives, which gradient
    accumulation would not. Below batch_size it costs a second forward pass."""


class SymmetricInfoNce(Objective):
    """Each image must pick its partner among all of the other view in the batch, at a learned temperature."""

    def __init__(self, network: Network, config: Sample4GeoConfig) -> None:
        super().__init__()
        self.network = network
        self.config = config
        self.choices = config.batch_size
        self.log_scale = nn.Parameter(torch.tensor(math.log(1 / 0.07)))

    def _describe(self, images: Tensor) -> Tensor:
        if len(images) <= self.config.chunk_size:
            parts = self.network(images)
        else:
            chunks = images.tensor_split(math.ceil(len(images) / self.config.chunk_size))
            parts = torch.cat([checkpoint(self.network, chunk, use_reentrant=False) for chunk in chunks])
        return whole_batch(F.normalize(parts[:, 0].float()))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        satellite, drone = self._describe(batch["satellite"]), self._describe(batch["drone"])
        with full_precision(drone):
            logits = self.log_scale.exp() * drone @ satellite.T
        partners = torch.arange(len(logits), device=logits.device)
        there, back = (
            F.cross_entropy(rows, partners, label_smoothing=self.config.label_smoothing) for rows in (logits, logits.T)
        )
        return {"loss": (there + back) / 2, "drone_accuracy": (logits.argmax(1) == partners).float().mean()}


class Sample4Geo(TrainedMethod):
    """A plain backbone trained with symmetric InfoNCE on large batches of distinct places.

    One epoch is the recipe: it passes over every drone image, 54 times as many pairs as an epoch over the places.
    """

    version = 1
    config: Sample4GeoConfig
    defaults = {
        **EVALUATION,
        "epochs": 1,
        "epoch_over": "drones",
        "batch_size": 128,
        "optimizer": "adamw",
        "lr": 1e-3,
        "body_lr_factor": 1.0,
        "weight_decay": 0.01,
        "schedule": "cosine",
        "warmup": 0.1,
        "clip_value": 100.0,
        "augmentation": "sample4geo",
    }
    presets = {
        "vit-s": {"backbone": "vit_small_patch16_224.augreg_in21k_ft_in1k"},
        "shift-trained": {
            "backbone": "vit_small_patch16_224.augreg_in21k_ft_in1k",
            "train_shift": 128,
            "body_lr_factor": 0.1,  # it was chosen with the backbone at 1e-4
        },
    }

    @property
    def departures(self) -> list[str]:
        uses_it = self.config.augmentation == "sample4geo"
        return ["the augmentation follows the recipe's steps, but not albumentations' exact pixels"] * uses_it

    def objective(self, places: int) -> SymmetricInfoNce:
        return SymmetricInfoNce(self.network, self.config)
