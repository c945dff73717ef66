"""Our own classifier for noisy labels, on a frozen backbone's feature of the whole photo or of each tile."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from pydantic import Field
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import normalize
from torch import Tensor
from torch.nn import functional as F

from geobench.api import Classifier, Curves, Evidence, Features, FitOnly, Images, LabelScores, Training, Weights
from geobench.engine.backbone_config import CHECK_BACKBONE
from geobench_plugins.categorization import frozen_backbone
from geobench_plugins.categorization.linear import unit_scaling
from geobench_plugins.categorization.noise_model import Diagnosis, NoiseModel, minimise
from geobench_plugins.categorization.probe import PhotoExtractor, ProbeConfig
from geobench_plugins.categorization.tiles import TileConfig, TileExtractor, tile_evidence

_FOLDS, _LANDMARKS, _GAMMA = 5, 2048, 0.5
_STRENGTHS, _NEGLIGIBLE_RATE = (10.0, 30.0, 100.0, 300.0), 0.005


class RobustConfig(ProbeConfig):
    tile_size: int | None = Field(None, ge=16, le=1024)
    """Look at every tile of this many of the photo's own pixels, and not at the shrunken photo."""
    rounds: FitOnly[int] = Field(3, ge=0, le=20)
    """The most times that it estimates the noise and fits again. With 0 it trusts every label."""
    listed_from: FitOnly[float] = Field(0.4, gt=0, lt=1)
    """A photo is a suspect if its labels are wrong with at least this chance."""


@dataclass(frozen=True)
class FeatureMap:
    """Standardised rows, which a Gaussian kernel then compares with landmarks if there are any."""

    mean: Features
    scale: Features
    landmarks: Features

    @classmethod
    def fit(cls, rows: Features, with_kernel: bool, seed: int) -> tuple[Self, Features | None]:
        """With the matrix that makes the kernel's columns uncorrelated."""
        mean, scale = unit_scaling(rows)
        if not with_kernel:  # landmarks drawn from tiles would miss the rare ones, which are those that matter
            return cls(mean, scale, rows[:0]), None
        kernel = Nystroem(gamma=_GAMMA, n_components=min(len(rows), _LANDMARKS), random_state=seed)
        kernel.fit(normalize((rows - mean) * scale).astype(float))
        return cls(mean, scale, kernel.components_), kernel.normalization_.T

    def __call__(self, rows: Features) -> Features:
        rows = (rows - self.mean) * self.scale
        return rbf_kernel(normalize(rows).astype(float), self.landmarks, _GAMMA) if len(self.landmarks) else rows


class BagRegression:
    """Logistic regression in which a photo's logit is the smooth maximum over its rows. It fits several at once."""

    def __init__(self, rows: Tensor, counts: Tensor) -> None:
        self._rows, self._counts = F.pad(rows, (0, 1), value=1), counts
        self._photo = torch.arange(len(counts)).repeat_interleave(counts)

    def logits(self, weights: Tensor) -> Tensor:
        """From [input + 1, model, label] to [photo, model, label]."""
        each = self._rows @ weights.flatten(1)
        if len(each) > len(self._counts):
            highest = torch.segment_reduce(each.detach(), "max", lengths=self._counts)
            totals = torch.zeros_like(highest).index_add(0, self._photo, (each - highest[self._photo]).exp())
            each = highest + (totals / self._counts[:, None]).log()
        return each.unflatten(1, weights.shape[1:])

    def fit(self, targets: Tensor, counted: Tensor, strength: float, start: Tensor | None = None) -> Tensor:
        """`targets` [photo, label] are chances, and `counted` [photo, model] is how much each photo counts."""
        shape = (self._rows.shape[1], counted.shape[1], targets.shape[1])
        weights = (torch.zeros(shape) if start is None else start.expand(shape).clone()).requires_grad_()

        def loss() -> Tensor:
            logits = self.logits(weights)
            each = F.binary_cross_entropy_with_logits(logits, targets[:, None].expand_as(logits), reduction="none")
            return (each * counted[..., None]).sum() + weights[:-1].square().sum() / (2 * strength)

        return minimise(loss, weights, 30)


class Robust(Classifier):
    """Works out how its labels are wrong, without being told the kind or the rate, and learns from what is right.

    The preset `tiles` is for very large photos.
    """

    version = 1
    config: RobustConfig
    presets = {"tiles": {"backbone": TileConfig().backbone, "tile_size": TileConfig().tile_size}}
    check_settings = CHECK_BACKBONE | {"image_size": 64}

    @classmethod
    def families(cls, config: RobustConfig) -> tuple[str, ...]:
        return () if config.tile_size else (config.family,)

    @property
    def borrowed_parameters(self) -> int:
        return frozen_backbone.count_parameters(self.config)

    @property
    def works_on_parts(self) -> bool:
        return bool(self.config.tile_size)

    def _bags(self, images: Images) -> list[Features]:
        if self.config.tile_size:
            return images.features(TileExtractor(TileConfig.part_of(self.config), self.runtime))
        return images.features(PhotoExtractor(ProbeConfig.part_of(self.config), self.runtime))

    def fit(self, training: Training) -> Curves:
        return self.learn(self._bags(training.images), torch.from_numpy(training.labels).float())

    def learn(self, bags: list[Features], labels: Tensor) -> Curves:
        seed, counts = self.runtime.seed, torch.tensor([*map(len, bags)])
        self.features, whitening = FeatureMap.fit(rows := np.concatenate(bags), not self.works_on_parts, seed)
        mapped = torch.from_numpy(self.features(rows) if whitening is None else self.features(rows) @ whitening).float()
        regression = BagRegression(mapped, counts)
        noise = NoiseModel(labels, torch.segment_reduce(mapped, "mean", lengths=counts), seed)
        fold = torch.from_numpy(np.random.default_rng(seed).permutation(len(bags)) % _FOLDS)
        seen, own = (fold[:, None] != torch.arange(_FOLDS)).float(), torch.ones(len(bags))

        def cross_fitted(targets: Tensor, own: Tensor, strength: float) -> tuple[Diagnosis, float]:
            weights = fitted[strength] = regression.fit(targets, seen * own[:, None], strength, fitted.get(strength))
            return noise.diagnose(regression.logits(weights)[torch.arange(len(bags)), fold], own), strength

        targets, rates, fitted = labels, [], dict[float, Tensor]()
        strengths: Sequence[float] = _STRENGTHS
        for _ in range(max(1, self.config.rounds)):
            trials = [cross_fitted(targets, own, strength) for strength in strengths]
            diagnosis, strength = max(trials, key=lambda trial: trial[0].evidence)
            strengths = _STRENGTHS[_STRENGTHS.index(strength) :][:2]  # cleaner labels may need less regularisation
            if self.config.rounds:
                targets, own = diagnosis.truth, diagnosis.own
                rates.append(diagnosis.rates)
            if max(diagnosis.rates) < _NEGLIGIBLE_RATE:
                break
        final = regression.fit(targets, own[:, None], strength, fitted[strength].mean(1, keepdim=True))[:, 0].numpy()
        weight, self.bias = final[:-1], final[-1]
        self.weight = weight if whitening is None else whitening @ weight
        if rates:
            self._accuse(labels, diagnosis)
        names = ("swapped_rate", "missing_rate", "added_rate")
        return {name: [*curve] for name, curve in zip(names, zip(*rates, strict=True), strict=False)}

    def _accuse(self, labels: Tensor, diagnosis: Diagnosis) -> None:
        _, _, own, truth, likeliest = diagnosis
        entry_doubts = (truth - labels).abs()
        doubts = 1 - own * (1 - entry_doubts).prod(1)
        by_entry = entry_doubts >= entry_doubts.amax(1, keepdim=True).clamp(min=1e-6, max=0.5)
        is_swapped = (1 - own > doubts / 2)[:, None]
        suspects = torch.where(is_swapped, likeliest != labels, by_entry) & (doubts >= self.config.listed_from)[:, None]
        self.suspects, self.doubts = suspects.numpy(), doubts.numpy()

    def _logits(self, bag: Features) -> Tensor:
        return torch.from_numpy(self.features(bag) @ self.weight + self.bias).float()

    def score(self, bags: list[Features]) -> LabelScores:
        return torch.stack([self._logits(bag).logsumexp(0) - np.log(len(bag)) for bag in bags]).numpy()

    def predict(self, images: Images) -> LabelScores:
        return self.score(self._bags(images))

    def evidence(self, images: Images) -> Iterator[Evidence]:
        assert self.config.tile_size
        return tile_evidence(images, self.config.tile_size, map(self._logits, self._bags(images)))

    def save(self) -> Weights:
        return vars(self.features) | {"weight": self.weight, "bias": self.bias}

    def load(self, weights: Weights) -> None:
        self.features = FeatureMap(weights["mean"], weights["scale"], weights["landmarks"])
        self.weight, self.bias = weights["weight"], weights["bias"]
