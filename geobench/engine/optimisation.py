"""Training settings, and the optimiser and learning-rate schedule that they describe."""

import math
from collections.abc import Iterable
from typing import Literal

import torch
from pydantic import Field
from torch import nn

from geobench.api import Config, FitOnly


class TrainingConfig(Config):
    epochs: FitOnly[int] = Field(120, ge=0)
    """Passes over the training data. 0 leaves the network as initialised."""
    optimizer: FitOnly[Literal["sgd", "adamw"]] = "sgd"
    """SGD has Nesterov momentum 0.9."""
    lr: FitOnly[float] = Field(0.01, ge=0)
    """Learning rate of the heads."""
    body_lr_factor: FitOnly[float] = Field(0.1, ge=0)
    """Learning rate of all else, as a share of `lr`."""
    weight_decay: FitOnly[float] = Field(5e-4, ge=0)
    """Applied to every parameter."""
    schedule: FitOnly[Literal["steps", "cosine"]] = "steps"
    """`steps` follows `decay_every` and `decay_at`; `cosine` falls to zero at the end."""
    warmup: FitOnly[float] = Field(0.0, ge=0, lt=1)
    """Share of all steps over which the rate first rises linearly."""
    decay_factor: FitOnly[float] = Field(0.1, gt=0)
    """What each decay of the `steps` schedule multiplies the rate by."""
    decay_every: FitOnly[int | None] = Field(None, gt=0)
    """Decay after every so many epochs."""
    decay_at: FitOnly[tuple[int, ...]] = ()
    """Decay after these epochs."""
    clip_value: FitOnly[float | None] = Field(None, gt=0)
    """Bound on each value of the gradient."""


def make_optimizer(model: nn.Module, heads: Iterable[nn.Parameter], config: TrainingConfig) -> torch.optim.Optimizer:
    head_ids = {id(parameter) for parameter in heads}
    groups = [
        {"params": [p for p in model.parameters() if (id(p) in head_ids) == is_head], "full_lr": config.lr * factor}
        for is_head, factor in ((True, 1.0), (False, config.body_lr_factor))
    ]
    if config.optimizer == "adamw":
        return torch.optim.AdamW(groups, config.lr, weight_decay=config.weight_decay, fused=True)
    sgd = torch.optim.SGD(groups, config.lr, momentum=0.9, nesterov=True, weight_decay=config.weight_decay, fused=True)
    # If float16's scaler skips the first step, the fused kernel would leave these uninitialised.
    for parameter in model.parameters():
        sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return sgd


def lr_factor(config: TrainingConfig, step: int, steps_per_epoch: int) -> float:
    """The share of the full rate at a 0-based step. It has no state, so training resumes anywhere."""
    steps = config.epochs * steps_per_epoch
    warmup_steps = int(config.warmup * steps)
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    if config.schedule == "cosine":
        return (1 + math.cos(math.pi * (step - warmup_steps) / (steps - warmup_steps))) / 2
    epoch = step // steps_per_epoch
    decays = sum(epoch >= at for at in config.decay_at) + (epoch // config.decay_every if config.decay_every else 0)
    return config.decay_factor**decays
