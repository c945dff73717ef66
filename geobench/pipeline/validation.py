"""Scores the validation splits with the weights of an unfinished fit, as a run would score the finished ones."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from geobench.api import GeobenchError, Split, ValidationScores, Weights
from geobench.pipeline.features import FeatureCache
from geobench.pipeline.model import FittedModel
from geobench.results.scores import measure

if TYPE_CHECKING:
    from geobench.pipeline.fitting import Fit


class Validator:
    """Implements `Training.validate`."""

    def __init__(self, fit: "Fit", features: FeatureCache) -> None:
        self._fit, self._features = fit, features
        self._splits = {name: self._as_training_knows_it(own.split) for name, own in fit.data.validation_splits.items()}

    def __getstate__(self) -> dict[str, Any]:
        return {}  # under torchrun, only the first process validates

    def _as_training_knows_it(self, split: Split) -> Split:
        """Whoever has noisy training labels has no clean ones to choose an epoch with."""
        if not (noise := self._fit.condition.label_noise):
            return split
        names = np.array(self._fit.data.labels)
        clean = np.array([np.isin(names, query.labels) for query in split.queries])
        given = noise.corrupt(clean, np.random.default_rng([self._fit.recipe.runtime.seed, 3]))
        queries = [replace(q, labels=tuple(names[row].tolist())) for q, row in zip(split.queries, given, strict=True)]
        return replace(split, queries=queries)

    def __call__(self, weights: Weights) -> ValidationScores:
        fit, protocol = self._fit, self._fit.protocol
        fit.resume_folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=fit.resume_folder) as folder:  # the directions share their embeddings
            model = FittedModel(fit.recipe, weights, fit.data.index, Path(folder) / "weights/rows", self._features)
            model.title = "Validating"
            model.calibration = protocol.calibrate(model, fit.training_data, model.method).values
            measured = {name: measure(protocol, protocol.evaluate(model, own)) for name, own in self._splits.items()}
        ranking, first = fit.data.task.rank_by or protocol.main_metrics[0], next(iter(measured))
        if ranking not in measured[first]:
            raise GeobenchError(f"The validation split {first} gives no {ranking}, by which this task is ranked.")
        scores = {
            f"{name}/{metric}": float(own[metric][0])
            for name, own in measured.items()
            for metric in (ranking, *protocol.main_metrics)
            if metric in own
        }
        sign = 1 if protocol.metrics[ranking].higher_is_better else -1
        return ValidationScores(scores, sign * scores[f"{first}/{ranking}"])
