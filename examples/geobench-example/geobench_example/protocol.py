"""A protocol: same-place verification. It asks whether two images show one place, where retrieval asks which."""

import numpy as np
from sklearn.metrics import roc_curve

from geobench.api import GeobenchError, Metric, Model, Outcomes, Protocol, Replicates, Resamples, Split

IMPOSTORS = 5


class Verification(Protocol):
    """Each query is paired with an image of its place and with a few of other places."""

    metrics = {
        "roc_auc": Metric(title="ROC AUC"),
        "equal_error_rate": Metric(title="EER", higher_is_better=False),
    }
    main_metrics = ("roc_auc", "equal_error_rate")

    def evaluate(self, model: Model, split: Split) -> Outcomes:
        answers, rng, columns = split.answers(), np.random.default_rng(0), []
        for own in answers:
            if not len(own.right):
                raise GeobenchError("Verification needs a gallery image of every query's place.")
            others = np.setdiff1d(np.arange(len(split.gallery)), [*own.right, *own.grades, *own.ignored])
            columns.append([rng.choice(own.right), *rng.choice(others, IMPOSTORS)])
        columns, similarity = np.array(columns), np.zeros((len(answers), 1 + IMPOSTORS))
        for rows, scores in model.search(split.queries, split.gallery):
            similarity[rows] = np.take_along_axis(scores, columns[rows], axis=1)
        return {
            "place": np.repeat([query.place for query in split.queries], 1 + IMPOSTORS),
            "same": np.tile(np.arange(1 + IMPOSTORS) == 0, len(answers)),
            "similarity": similarity.ravel(),
        }

    def measure(self, outcomes: Outcomes, resamples: Resamples) -> Replicates:
        def both(weights: np.ndarray) -> tuple[float, float]:
            false_accepts, accepts, _ = roc_curve(outcomes["same"], outcomes["similarity"], sample_weight=weights)
            return np.trapezoid(accepts, false_accepts), np.interp(1, false_accepts + accepts, false_accepts)

        area, equal_error = 100 * resamples.each(both).T
        return {"roc_auc": area, "equal_error_rate": equal_error}
