"""Linear models with a row for each label, and choosing their regularisation on training data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.metrics import average_precision_score, make_scorer
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
from threadpoolctl import threadpool_limits

from geobench.api import Features, Labels, LabelScores, Weights
from geobench.engine.threads import map_ahead


@dataclass(frozen=True)
class LinearModel:
    weight: Features
    """[input, label]."""
    bias: Features

    def __call__(self, rows: Features) -> LabelScores:
        return (rows @ self.weight + self.bias).astype(np.float32)

    def save(self, name: str) -> Weights:
        return {f"{name}.weight": self.weight, f"{name}.bias": self.bias}

    @classmethod
    def load(cls, weights: Weights, name: str) -> Self:
        return cls(weights[f"{name}.weight"], weights[f"{name}.bias"])


def unit_scaling(rows: Features, floor: float = 1e-6) -> tuple[Features, Features]:
    """The mean and the factor that standardise them, to unit length on average.

    StandardScaler has no `floor`, without which a nearly dead feature's rounding would count as much as any signal.
    """
    return rows.mean(axis=0), 1 / ((rows.std(axis=0) + floor) * rows.shape[1] ** 0.5)


def fit_each_label(estimator: Any, rows: Features, labels: Labels, trusted: Labels | None = None) -> LinearModel:
    """A copy of a scikit-learn estimator for each label, on the `trusted` entries. A constant label stays constant."""

    def fit(column: int) -> tuple[Features, float]:
        kept = slice(None) if trusted is None else trusted[:, column]
        wanted = labels[kept, column]
        if wanted.all() or not wanted.any():
            return np.zeros(rows.shape[1], np.float32), 10.0 if wanted.any() else -10.0
        fitted = clone(estimator).fit(rows[kept], wanted)
        return fitted.coef_[0], fitted.intercept_[0]

    with threadpool_limits(1):  # the labels are the parallel work
        weights, biases = zip(*map_ahead(fit, range(labels.shape[1]), ahead=0), strict=True)
    return LinearModel(np.stack(weights, axis=1), np.array(biases))


@dataclass
class Learner(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Lets scikit-learn's searches and cross-validation call a function that returns a scorer of all labels."""

    learn: Callable[[Any, Labels, float], Callable[[Any], LabelScores]]
    strength: float = 1

    def fit(self, rows: Any, labels: Labels) -> Self:
        self.scorer_ = self.learn(rows, labels, self.strength)
        return self

    def predict(self, rows: Any) -> LabelScores:
        return self.scorer_(rows)


def choose_strength(
    fit: Callable[[Features, Labels, float], LinearModel],
    rows: Features,
    labels: Labels,
    grid: Sequence[float],
    seed: int,
) -> float:
    """The value with the best mAP on a quarter of the rows, when fitted on the rest."""
    tested, fitted = np.split(np.random.default_rng(seed).permutation(len(rows)), [len(rows) // 4])
    if not len(present := np.flatnonzero(labels[tested].any(axis=0))):
        return grid[len(grid) // 2]

    def mean_ap(truth: Labels, scores: LabelScores) -> float:
        return np.mean([average_precision_score(truth[:, c], scores[:, c]) for c in present]).item()

    options = {"scoring": make_scorer(mean_ap), "cv": [(fitted, tested)], "refit": False, "error_score": "raise"}
    return GridSearchCV(Learner(fit), {"strength": grid}, **options).fit(rows, labels).best_params_["strength"]


def cross_fitted(learner: Learner, rows: Any, labels: Labels, folds: int, seed: int) -> LabelScores:
    """Each row's scores from a model that has not seen it."""
    fold = np.random.default_rng(seed).permutation(len(labels)) % folds
    return cross_val_predict(learner, rows, labels, cv=PredefinedSplit(fold))
