"""One-against-the-rest SVMs in a kernel that landmarks bound, so that time and memory grow linearly."""

import warnings
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import LinearSVC

from geobench.api import Features, Labels, LabelScores, Weights
from geobench_plugins.categorization.linear import LinearModel, choose_strength, fit_each_label, unit_scaling

Kernel = Literal["linear", "cubic", "rbf"]
LANDMARKS = 1024
_KERNELS: dict[Kernel, dict[str, Any]] = {
    "linear": {"metric": "linear"},
    "cubic": {"metric": "poly", "degree": 3, "gamma": 0.5, "coef0": 0.5},
    "rbf": {"metric": "rbf", "gamma": 1.0},
}


@dataclass(frozen=True)
class Svm:
    kernel: Kernel
    mean: Features
    scale: Features
    landmarks: Features
    model: LinearModel
    """On the kernel's values at the landmarks."""

    @classmethod
    def fit(cls, rows: Features, labels: Labels, kernel: Kernel, seed: int, standardise: bool = True) -> Self:
        mean, scale = unit_scaling(exact := rows.astype(float), floor=1e-9)
        if not standardise:
            scale = 1 / np.sqrt(exact.var(axis=0).sum(keepdims=True) + 1e-18)
        scaled = (rows - mean) * scale
        landmarks = np.random.default_rng(seed).permutation(scaled)[:LANDMARKS]
        # Nystroem's map. That of scikit-learn keeps directions without variance, which triples a linear SVM's time.
        variances, axes = np.linalg.eigh(_gram(landmarks, landmarks, kernel))
        kept = variances >= max(variances[-1] * 1e-6, 1e-12)
        kept[-1] = True
        whitening = axes[:, kept] / np.sqrt(variances[kept].clip(1e-12))
        mapped = _gram(scaled, landmarks, kernel) @ whitening

        def fit(rows: Features, labels: Labels, strength: float) -> LinearModel:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                return fit_each_label(LinearSVC(C=strength, tol=1e-3, dual=False), rows, labels)

        model = fit(mapped, labels, choose_strength(fit, mapped, labels, (0.1, 1, 10, 100), seed))
        return cls(kernel, mean, scale, landmarks, LinearModel(whitening @ model.weight, model.bias))

    def __call__(self, rows: Features) -> LabelScores:
        return self.model(_gram((rows - self.mean) * self.scale, self.landmarks, self.kernel))

    def save(self) -> Weights:
        return {"svm.mean": self.mean, "svm.scale": self.scale, "svm.landmarks": self.landmarks} | self.model.save(
            "svm"
        )

    @classmethod
    def load(cls, weights: Weights, kernel: Kernel) -> Self:
        mean, scale, landmarks = (weights[f"svm.{name}"] for name in ("mean", "scale", "landmarks"))
        return cls(kernel, mean, scale, landmarks, LinearModel.load(weights, "svm"))


def _gram(rows: Features, landmarks: Features, kernel: Kernel) -> NDArray[Any]:
    return pairwise_kernels(rows, landmarks, **_KERNELS[kernel])
