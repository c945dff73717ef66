"""The training photos whose labels a classifier doubts: their ranked list, and what is kept to score and show it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from geobench.api import Calibration, GeobenchError, Labels, Metric, Outcomes, Sample, Suspect

_NOTE = "Suspects are training photos, and one is right if the noise changed any of its labels."
METRICS = {
    f"suspects_{key}": Metric(title=f"suspects' {title}", shown=False, note=_NOTE)
    for key, title in (("precision", "precision"), ("recall", "recall"), ("ap", "AP"))
}
PRIVATE_OUTCOMES = ("training_top",)
_MOST_SHOWN = 12


def collect(fitted: Any, samples: Sequence[Sample], names: Sequence[str], given: Labels, noisy: Labels) -> Calibration:
    """Without `doubts`, a photo ranks by the share of its entries that are suspected."""
    marked = np.asarray(fitted.suspects, bool)
    doubts = np.asarray(marked.mean(axis=-1) if getattr(fitted, "doubts", None) is None else fitted.doubts, float)
    if marked.shape != given.shape or doubts.shape != (len(given),) or not np.isfinite(doubts).all():
        raise GeobenchError("`suspects` must be shaped like `training.labels`, and `doubts` has a number for each row.")
    listed, labels = marked.any(axis=1), np.array(names)
    ranked = [row for row in np.argsort(-doubts, kind="stable").tolist() if listed[row]]
    suspects = [
        Suspect(samples[row].id, names[c], bool(given[row, c]), round(doubts[row], 4), labels[given[row]].tolist())
        for row in ranked
        for c in np.flatnonzero(marked[row]).tolist()
    ]
    top = [
        [samples[r].id, f"{doubts[r]:.2f}", *(", ".join(labels[own]) for own in (given[r], given[r] ^ marked[r]))]
        for r in ranked[:_MOST_SHOWN]
    ]
    kept: dict[str, Any] = {"top": top}
    if noisy.any():
        kept |= {"doubts": doubts.tolist(), "is_listed": listed.tolist(), "is_wrong": noisy.any(axis=1).tolist()}
    counts = {"noisy_labels": noisy, "suspected_labels": marked, "suspected_noisy_labels": noisy & marked}
    return Calibration({"suspects": kept}, {name: [float(own.sum())] for name, own in counts.items()}, suspects)


def outcomes(calibration: Mapping[str, Any]) -> Outcomes:
    """`training_top` has a photo's id, confidence, given labels and suggested labels in each row."""
    return {f"training_{name}": np.array(own) for name, own in calibration.get("suspects", {}).items() if own}
