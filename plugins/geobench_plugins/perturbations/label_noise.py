"""Noise in the training labels. With one seed, a higher rate changes all that a lower one does."""

import numpy as np
from pydantic import Field

from geobench.api import Config, LabelNoise, Labels

PAPER_RATE = 0.113


class RateConfig(Config):
    rate: float = Field(PAPER_RATE, ge=0, le=1)
    """A share from 0 to 1. The default is the DMCMF paper's."""


class RatedNoise(LabelNoise):
    config: RateConfig
    severity_axis = "noise rate in training, %"

    @property
    def severity(self) -> float:
        return round(100 * self.config.rate, 6)


class SwapLabels(RatedNoise):
    """That share of the photos each gets the different label set of another photo."""

    def corrupt(self, labels: Labels, rng: np.random.Generator) -> Labels:
        noisy = labels.copy()
        _, label_set = np.unique(labels, axis=0, return_inverse=True)
        by_set = np.argsort(label_set, kind="stable")
        starts, sizes = np.searchsorted(label_set[by_set], label_set), np.bincount(label_set)[label_set]
        others = (rng.random(len(labels)) * (len(labels) - sizes)).astype(int)  # among the photos of other sets
        donors = by_set[(starts + sizes + others) % len(labels)]
        chosen = rng.permutation(len(labels))[: round(self.config.rate * len(labels))]
        noisy[chosen] = labels[donors[chosen]]
        return noisy


class MissingLabels(RatedNoise):
    """Each label that applies is left out with that chance."""

    def corrupt(self, labels: Labels, rng: np.random.Generator) -> Labels:
        return labels & (rng.random(labels.shape) >= self.config.rate)


class FlipLabels(RatedNoise):
    """Each entry, present or absent, is flipped with that chance."""

    def corrupt(self, labels: Labels, rng: np.random.Generator) -> Labels:
        return labels ^ (rng.random(labels.shape) < self.config.rate)
