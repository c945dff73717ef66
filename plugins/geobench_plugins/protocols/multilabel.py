"""The multi-label protocol. Its metrics equal scikit-learn's, and are computed for many resamples at once."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from geobench.api import (
    Calibration,
    Decisions,
    GeobenchError,
    LabelNoise,
    Labels,
    LabelScores,
    Method,
    Metric,
    Model,
    Outcomes,
    Protocol,
    Replicate,
    Replicates,
    Resamples,
    Sample,
    Split,
    TrainingData,
)
from geobench_plugins.protocols import suspects

HELD_OUT_SHARE = 0.2
Weights = NDArray[np.float64]
"""How often each photo counts, a row for each resample."""
_FIGURES = "geobench_plugins.protocols.figures"


class LabelThresholds(BaseModel):
    """What turns a classifier's scores into labels."""

    labels: list[str]
    thresholds: list[float]
    photo_side: int = 4096
    """Checkpoints of format 1 do not tell."""


@dataclass(frozen=True, kw_only=True)
class LabelledPhotos(TrainingData):
    names: Sequence[str]
    noisy: Labels
    """The entries of `labels` that the noise changed."""
    held_out: Sequence[Sample]
    """Their labels have the noise too."""


class MultiLabel(Protocol):
    """Scores each label of each photo. Thresholds are tuned on training photos that the method never sees."""

    version = 1
    needs = ("predict",)
    metrics = {
        "map": Metric(title="mAP", meaning="the mean over labels of the average precision, which needs no threshold"),
        "micro_f1": Metric(title="micro-F1"),
        "macro_f1": Metric(
            title="macro-F1", meaning="the mean over labels of F1, at thresholds chosen on training photos"
        ),
        "example_f1": Metric(title="example-F1"),
        "accuracy": Metric(
            title="accuracy", meaning="the share of all decisions, one for each photo and label, that are right"
        ),
        **suspects.METRICS,
    }
    main_metrics = ("map", "macro_f1", "accuracy")
    label_metrics = {
        "accuracy": Metric(title="Accuracy"),
        "ap": Metric(title="Average precision"),
        "f1": Metric(title="F1"),
    }
    private_outcomes = ("truth", "scores", "predicted", *suspects.PRIVATE_OUTCOMES)
    uses_gallery = False
    takes_label_noise = True
    figures = {
        "Precision-recall curves": f"{_FIGURES}:precision_recall",
        "Photos with their patches": f"{_FIGURES}:regions",
        "Pictures of suspects": f"{_FIGURES}:top_suspects",
    }

    def prepare(
        self, samples: Sequence[Sample], labels: Sequence[str], noise: LabelNoise | None, seed: int
    ) -> LabelledPhotos:
        """The noise and the held-out photos depend on the seed and the ids, so every method gets the same."""
        if len(samples) < 3:  # one is held out
            raise GeobenchError(f"There are only {len(samples)} training photos. At least 3 are needed.")
        if not labels:
            raise GeobenchError("The multilabel protocol needs a dataset that names its `labels`.")
        clean, names = label_matrix(samples, labels), np.array(labels)
        given, by_id = clean.copy(), np.argsort([sample.id for sample in samples])
        if noise:
            given[by_id] = noise.corrupt(clean[by_id], np.random.default_rng([seed, 1]))
        shuffled = np.random.default_rng([seed, 2]).permutation(by_id)
        held_out, fitted = map(np.sort, np.split(shuffled, [round(HELD_OUT_SHARE * len(by_id))]))
        photos = [replace(s, labels=tuple(names[row].tolist())) for s, row in zip(samples, given, strict=True)]
        return LabelledPhotos(
            [photos[row] for row in fitted],
            given[fitted],
            names=labels,
            noisy=(given != clean)[fitted],
            held_out=[photos[row] for row in held_out],
        )

    def calibrate(self, model: Model, data: LabelledPhotos, fitted: Method) -> Calibration:
        scores = _predict(model, data.held_out, data.names)
        thresholds = tune_thresholds(scores, label_matrix(data.held_out, data.names))
        some = model.images(data.held_out[:3])
        side = statistics.median_low(max(some.shape(index)) for index in range(len(some)))
        values = LabelThresholds(labels=list(data.names), thresholds=thresholds, photo_side=side).model_dump()
        if getattr(fitted, "suspects", None) is None:
            return Calibration(values)
        found = suspects.collect(fitted, data.samples, data.names, data.labels, data.noisy)
        return found._replace(values=values | found.values)

    def decisions(self, calibration: Mapping[str, Any]) -> Decisions:
        decided = LabelThresholds(**calibration)
        return Decisions(dict(zip(decided.labels, decided.thresholds, strict=True)), decided.photo_side)

    def evaluate(self, model: Model, split: Split) -> Outcomes:
        if not model.calibration:
            raise GeobenchError("These weights have no thresholds for labels. Train them on a multi-label task.")
        decided = LabelThresholds(**model.calibration)
        scores = _predict(model, split.queries, decided.labels)
        return {
            "query": np.array([sample.id for sample in split.queries]),
            "place": np.array([sample.place for sample in split.queries]),
            "labels": np.array(decided.labels),
            "truth": label_matrix(split.queries, decided.labels),
            "scores": scores,
            "predicted": scores >= np.array(decided.thresholds),
        } | suspects.outcomes(model.calibration)

    def measure(self, outcomes: Outcomes, resamples: Resamples) -> Replicates:
        blocks = [_metrics(outcomes, weights) for weights in resamples.weights()]
        if "training_is_wrong" in outcomes:  # of the training photos, which are resampled in their turn
            for block in Resamples(np.arange(len(outcomes["training_is_wrong"]))).weights():
                blocks.append(_suspect_metrics(outcomes, block))
        metrics = dict.fromkeys(metric for block in blocks for metric in block)
        return {key: 100 * np.concatenate([block[key] for block in blocks if key in block]) for key in metrics}


def _suspect_metrics(outcomes: Outcomes, weights: Weights) -> dict[Any, Replicate]:
    wrong, listed = outcomes["training_is_wrong"], outcomes["training_is_listed"]
    right = weights @ (wrong & listed)
    return {
        "suspects_precision": _ratio(right, weights @ listed, empty=0 if listed.any() else np.nan),
        "suspects_recall": _ratio(right, weights @ wrong),
        "suspects_ap": _average_precision(outcomes["training_doubts"], wrong, weights),
    }


def _predict(model: Model, samples: Sequence[Sample], names: Sequence[str]) -> LabelScores:
    scores = model.predict(samples)
    if scores.shape[1] != len(names):
        raise GeobenchError(f"The classifier gave {scores.shape[1]} scores for {len(names)} labels.")
    return scores


def label_matrix(samples: Sequence[Sample], names: Sequence[str]) -> Labels:
    return np.array([[name in sample.labels for name in names] for sample in samples], bool).reshape(-1, len(names))


def tune_thresholds(scores: LabelScores, truth: Labels) -> list[float]:
    """For each label, the threshold with the best F1, halfway between two scores.

    A label that no held-out photo has takes the one threshold that is best for all labels together.
    """
    shared = _best_threshold(scores.ravel(), truth.ravel())
    return [_best_threshold(s, t) if t.any() else shared for s, t in zip(scores.T, truth.T, strict=True)]


def _best_threshold(scores: NDArray[Any], truth: Labels) -> float:
    levels, level_of = np.unique(scores.astype(float), return_inverse=True)
    chosen, right = (np.bincount(level_of, weights)[::-1].cumsum()[::-1] for weights in (None, truth))
    best = int(np.argmax(right / (chosen + truth.sum())))
    return float((levels[best] + levels[max(best - 1, 0)]) / 2)


def _metrics(outcomes: Outcomes, weights: Weights) -> dict[Any, Replicate]:
    truth, predicted = outcomes["truth"], outcomes["predicted"]
    photos = weights.sum(axis=1)
    right, both = weights @ (truth & predicted), weights @ truth + weights @ predicted
    ap = np.stack([_average_precision(s, t, weights) for s, t in zip(outcomes["scores"].T, truth.T, strict=True)], 1)
    present = weights @ truth > 0  # a label that no photo has cannot be ranked, and stays out of the means
    f1, accuracy = _ratio(2 * right, both), weights @ (truth == predicted) / photos[:, None]
    photo_f1 = _ratio(2 * (truth & predicted).sum(axis=1), truth.sum(axis=1) + predicted.sum(axis=1), empty=1)
    metrics: dict[Any, Replicate] = {
        "map": _ratio((ap * present).sum(axis=1), present.sum(axis=1)),
        "micro_f1": _ratio(2 * right.sum(axis=1), both.sum(axis=1)),
        "macro_f1": _ratio((f1 * present).sum(axis=1), present.sum(axis=1)),
        "example_f1": weights @ photo_f1 / photos,
        "accuracy": accuracy.mean(axis=1),
    }
    for column, name in enumerate(outcomes["labels"].tolist()):
        metrics["accuracy", name] = accuracy[:, column]
        if truth[:, column].any():
            for metric, values in (("ap", ap), ("f1", f1)):
                metrics[metric, name] = np.where(present[:, column], values[:, column], np.nan)
    return metrics


def _average_precision(scores: NDArray[Any], truth: Labels, weights: Weights) -> NDArray[np.float64]:
    """The mean over positives of the precision at their score. Equal scores share one precision."""
    order = np.argsort(-scores, kind="stable")
    positives = order[truth[order]]
    as_high, positives_as_high = (
        np.searchsorted(-scores[among], -scores[positives], "right") for among in (order, positives)
    )
    found = weights[:, positives]
    precision = _ratio(found.cumsum(axis=1)[:, positives_as_high - 1], weights[:, order].cumsum(axis=1)[:, as_high - 1])
    return _ratio((found * precision).sum(axis=1), found.sum(axis=1))


def _ratio(above: NDArray[Any], below: NDArray[Any], empty: float = 0) -> NDArray[np.float64]:
    return np.divide(above, below, out=np.full(above.shape, empty, float), where=below > 0)
