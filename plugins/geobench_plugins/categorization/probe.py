"""Logistic regression on a frozen backbone, alone, with confident learning, and with a label-correlation head."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from geobench.api import Classifier, Curves, Features, Images, Labels, LabelScores, Runtime, Training, Weights
from geobench.engine import inference
from geobench.engine.backbone_config import CHECK_BACKBONE, BackboneConfig, FrozenBackboneConfig
from geobench_plugins.categorization import frozen_backbone
from geobench_plugins.categorization.confident_learning import doubtful
from geobench_plugins.categorization.linear import (
    Learner,
    LinearModel,
    choose_strength,
    cross_fitted,
    fit_each_label,
    unit_scaling,
)


class PhotoConfig(BackboneConfig):
    backbone: str = "convnext_tiny.fb_in22k_ft_in1k"
    """A timm model name."""
    image_size: int = Field(224, ge=16, le=4096)
    """The whole photo is shrunk to a square of this side."""
    flip: bool = True
    """Add the mirrored photo's feature."""


class ProbeConfig(FrozenBackboneConfig, PhotoConfig):
    backbone: str = PhotoConfig().backbone
    """A timm model name."""


@dataclass(frozen=True)
class PhotoExtractor:
    config: ProbeConfig
    runtime: Runtime

    def __call__(self, images: Images) -> Features:
        side, flip = self.config.image_size, self.config.flip
        batches = images.batches(side, inference.batch_size(side, flip, self.runtime))
        return frozen_backbone.describe_batches(self.config, batches, side, flip, self.runtime)[:, None]


def logistic(rows: Features, labels: Labels, strength: float, trusted: Labels | None = None) -> LinearModel:
    """Fitted on standardised rows of unit length on average, and returned for the raw ones."""
    mean, scale = unit_scaling(rows)
    model = fit_each_label(
        LogisticRegression(alpha=1 / strength, max_iter=1000), (rows - mean) * scale, labels, trusted
    )
    weight = scale[:, None] * model.weight
    return LinearModel(weight, model.bias - mean @ weight)


class Probe(Classifier):
    """Logistic regression for each label on a frozen backbone's feature of the shrunken photo."""

    version = 1
    config: ProbeConfig
    check_settings = CHECK_BACKBONE | {"image_size": 64}

    @classmethod
    def families(cls, config: ProbeConfig) -> tuple[str, ...]:
        return (config.family,)

    @property
    def borrowed_parameters(self) -> int:
        return frozen_backbone.count_parameters(self.config)

    def _features(self, images: Images) -> Features:
        return np.concatenate(images.features(PhotoExtractor(self.config, self.runtime)))

    def fit(self, training: Training) -> Curves:
        rows, labels = self._features(training.images), training.labels
        self.strength = choose_strength(logistic, rows, labels, (1, 10, 100, 1000), self.runtime.seed)
        self.learn(rows, labels)
        return {}

    def learn(self, rows: Features, labels: Labels) -> None:
        self.model = logistic(rows, labels, self.strength)

    def _unseen_scores(self, rows: Features, labels: Labels) -> LabelScores:
        return cross_fitted(Learner(logistic, self.strength), rows, labels, 5, self.runtime.seed)

    def predict(self, images: Images) -> LabelScores:
        return self.model(self._features(images))

    def save(self) -> Weights:
        return self.model.save("probe")

    def load(self, weights: Weights) -> None:
        self.model = LinearModel.load(weights, "probe")


class Confident(Probe):
    """The probe, fitted without the labels that its cross-fitted copies confidently contradict."""

    version = 1

    def learn(self, rows: Features, labels: Labels) -> None:
        chances = expit(self._unseen_scores(rows, labels))
        self.suspects = doubtful(chances, labels) & ((chances > 0.5) != labels)
        self.doubts = abs(chances - labels).max(axis=1)
        self.model = logistic(rows, labels, self.strength, trusted=~self.suspects)


class LabelCorrelation(Probe):
    """The probe, then a second logistic layer that reads every label's cross-fitted score to correct each."""

    version = 1

    def learn(self, rows: Features, labels: Labels) -> None:
        first, scores = logistic(rows, labels, self.strength), self._unseen_scores(rows, labels)
        second = logistic(scores, labels, choose_strength(logistic, scores, labels, (1, 10, 100), self.runtime.seed))
        self.model = LinearModel(first.weight @ second.weight, first.bias @ second.weight + second.bias)
