"""The protocol of GTA-UAV (Ji et al., Game4Loc, AAAI 2025), in which several overlapping tiles can be right."""

import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobench.api import GeobenchError, Metric, Model, Outcomes, Replicates, Resamples, Split
from geobench.engine.geodesy import EARTH_RADIUS, earth_centred
from geobench_plugins.protocols.retrieval import MEANINGS, Retrieval, per_query_metrics, positions, rank_answers, sdm

log = logging.getLogger("geobench.plugins")

DEPTHS = (1, 3, 5)
_SDM_PER_METRE = 0.001


class Game4Loc(Retrieval):
    """Ranks the gallery as Game4Loc's scorer does: recall, step AP, and SDM and Dis over distances in metres."""

    version = 1
    metrics = {
        **{f"recall_at_{k}": Metric(title=f"R@{k}", meaning=MEANINGS[f"recall_at_{k}"]) for k in (1, 5, 10)},
        "ap": Metric(
            title="AP",
            meaning=MEANINGS["ap"],
            note="AP is scikit-learn's step AP, and not the trapezoid of University-1652.",
        ),
        **{f"sdm_at_{k}": Metric(title=f"SDM@{k}", shown=k == 3) for k in DEPTHS},
        **{f"dis_at_{k}": Metric(title=f"Dis@{k}", unit="m", higher_is_better=False, shown=k == 1) for k in DEPTHS},
    }

    def evaluate(self, model: Model, split: Split) -> Outcomes:
        if unplaced := [query.id for query in split.queries if not query.coordinates]:
            raise GeobenchError(f"game4loc measures distances, but {unplaced[0]} has no coordinates. Use retrieval.")
        outcomes = rank_answers(model.search(split.queries, split.gallery), split, step_ap)
        queries, retrieved = positions(split, outcomes["top"][:, : max(DEPTHS)])
        metres = geodesic_metres(queries[:, None], retrieved)
        if lost := np.isnan(metres).any(axis=1).sum():
            log.warning(
                "Among the first results of %d queries are images without coordinates. They count as infinitely far, "
                "so a Dis@K that includes one is withheld.",
                lost,
            )
        return outcomes | {"top_metres": np.where(np.isnan(metres), np.inf, metres)}

    def measure(self, outcomes: Outcomes, resamples: Resamples) -> Replicates:
        metres = outcomes["top_metres"]
        shares = {name: own for name, own in per_query_metrics(outcomes).items() if name in self.metrics}
        shares |= {f"sdm_at_{k}": sdm(metres, k, _SDM_PER_METRE) for k in DEPTHS}
        values = {name: 100.0 * own for name, own in shares.items()}
        values |= {f"dis_at_{k}": metres[:, :k].mean(axis=1) for k in DEPTHS}
        return dict([*resamples.means(values).items()])


def step_ap(ranks: NDArray[Any]) -> NDArray[np.float64]:
    """The mean of the precisions at the matches, whose ascending 1-based ranks are on the last axis."""
    return (np.arange(1, ranks.shape[-1] + 1) / ranks).mean(axis=-1)


def geodesic_metres(first: NDArray[np.float64], second: NDArray[np.float64]) -> NDArray[np.float64]:
    """On the ellipsoid, from which the haversine formula is up to 0.7% off. Latitude and longitude are the last axis.

    The chord is exact, and bending it into an arc errs by less than 2 cm over 100 km.
    """
    chord = np.linalg.norm(earth_centred(first) - earth_centred(second), axis=-1)
    return 2 * EARTH_RADIUS * np.arcsin((chord / (2 * EARTH_RADIUS)).clip(max=1))
