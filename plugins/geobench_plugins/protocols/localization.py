"""Placing each photo on a map, scored in metres."""

from collections.abc import Sequence

import numpy as np

from geobench.api import (
    GeobenchError,
    Location,
    Metric,
    Model,
    Outcomes,
    Protocol,
    Replicate,
    Replicates,
    Requirement,
    Resamples,
    Sample,
    Split,
)
from geobench.engine.ranking import metres_between

NO_PRIORS = "_no_priors"
WITHIN_METRES = (1, 3, 5, 10, 20, 50, 100)
_FIGURES = "geobench_plugins.protocols.figures"
_WRONG = 50  # metres
_WITHOUT = "\N{DAGGER} With no height, heading, pitch or field of view given to the method."
_METRICS = {
    **{
        f"ma_at_{limit}": Metric(
            title=f"MA@{limit}m", shown=limit in (3, 5, 10, 50), meaning=f"the share of photos placed within {limit} m"
        )
        for limit in WITHIN_METRES
    },
    "median_error_metres": Metric(title="median error", unit="m", higher_is_better=False),
    "mean_error_metres": Metric(title="mean error", unit="m", higher_is_better=False),
    "median_heading_error": Metric(title="heading error", unit="°", higher_is_better=False),
    "found": Metric(title="found", meaning="the share of photos that the method was sure of"),
    "found_wrongly": Metric(
        title="found wrongly",
        higher_is_better=False,
        meaning=f"the share that it was sure of, and placed {_WRONG} m off or more",
    ),
}


class Localization(Protocol):
    """The distance from each photo's best guess to the ground under its centre. A photo with no guess is a miss."""

    version = 1
    needs = ("locate", "embed", "search")
    uses_gallery = False
    metrics = _METRICS | {
        name + NO_PRIORS: metric.model_copy(
            update={
                "title": f"{metric.title}\N{DAGGER}",
                "shown": name in ("ma_at_10", "median_error_metres"),
                "note": _WITHOUT,
                "meaning": "",
            }
        )
        for name, metric in _METRICS.items()
    }
    main_metrics = ("ma_at_10", "ma_at_5")
    private_outcomes = ("position", f"position{NO_PRIORS}")
    figures = {"Curves of distance": f"{_FIGURES}:distance_curves", "Maps of errors": f"{_FIGURES}:errors_on_map"}

    def evaluate(self, model: Model, split: Split) -> Outcomes:
        if not split.map or any(requirement.broken_by for requirement in self.requirements(split)):
            raise GeobenchError(
                "The localization protocol needs a split with a `map`, and `coordinates` for every query."
            )
        outcomes: Outcomes = {
            "query": np.array([query.id for query in split.queries]),
            "place": np.array([query.place for query in split.queries]),
        }
        outcomes |= _errors(split.queries, model.locate(split.queries, split.map))
        if any(map(model.priors, split.queries)):
            blind = _errors(split.queries, model.locate(split.queries, split.map, priors=False))
            outcomes |= {name + NO_PRIORS: values for name, values in blind.items()}
        return outcomes

    def measure(self, outcomes: Outcomes, resamples: Resamples) -> Replicates:
        replicates: dict[str | tuple[str, str], Replicate] = {}
        for suffix in ("", NO_PRIORS) if f"metres{NO_PRIORS}" in outcomes else ("",):
            metres, found = outcomes[f"metres{suffix}"], outcomes[f"found{suffix}"]
            shares = {f"ma_at_{limit}": metres < limit for limit in WITHIN_METRES}
            shares |= {"found": found, "found_wrongly": found & (metres >= _WRONG)}
            own = {name: 100 * mean for name, mean in resamples.means(shares).items()}
            own["median_error_metres"] = resamples.median(metres)
            own |= resamples.means({"mean_error_metres": metres})
            if f"degrees{suffix}" in outcomes:
                own["median_heading_error"] = resamples.median(outcomes[f"degrees{suffix}"])
            replicates |= {name + suffix: replicate for name, replicate in own.items()}
        return replicates

    def requirements(self, split: Split) -> list[Requirement]:
        return [
            Requirement("every query has a position", [q.id for q in split.queries if not q.coordinates], "without one")
        ]


def _errors(queries: Sequence[Sample], locations: Sequence[Location]) -> Outcomes:
    """What a method does not give is infinitely wrong."""
    positions = np.array([(own.latitude, own.longitude) for own in locations], float)
    errors = {"metres": metres_between(np.array([query.coordinates for query in queries], float), positions)}
    if all(query.heading is not None for query in queries):
        found = np.array([own.heading for own in locations], float)
        true = np.array([query.heading for query in queries], float)
        turns = found - true
        errors["degrees"] = abs((turns + 180) % 360 - 180)
    return {name: np.where(np.isnan(values), np.inf, values) for name, values in errors.items()} | {
        "position": positions,
        "confidence": np.array([own.confidence for own in locations]),
        "found": np.array([own.found for own in locations], bool),
    }
