"""Whether two rows differ by more than the luck of the test places and of training explains."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from geobench.api.bootstrap import RESAMPLES, p_value, percentile_interval

LEVEL = 0.05


class Seeds(NamedTuple):
    """One score of one row."""

    replicates: NDArray[np.float64]
    """[seed, replicate]."""
    trains: bool
    """If not, one seed is taken to stand for all."""

    @property
    def mean(self) -> float:
        return float(self.replicates[:, 0].mean())


class Gap(NamedTuple):
    value: float
    low: float
    high: float
    p_value: float


def gap_between(a: Seeds, b: Seeds, places: int) -> Gap:
    """The paired bootstrap over places. A t test widens it by the variance over seeds, where that is known."""
    from scipy.special import stdtr, stdtrit  # slow to import

    with np.errstate(invalid="ignore"):  # both may be infinite on a resample
        gap = a.replicates.mean(axis=0) - b.replicates.mean(axis=0)
    value, (low, high), p = float(gap[0]), percentile_interval(gap), p_value(gap, places)
    resampled, (of_seeds, seed_freedom) = gap[1:][np.isfinite(gap[1:])], _seed_variance(a, b)
    of_places = float(resampled.var()) if len(resampled) else 0
    if not (variance := of_places + of_seeds):
        return Gap(value, low, high, p)
    freedom = variance**2 / (of_places**2 / max(1, places - 1) + of_seeds**2 / max(1, seed_freedom))  # Satterthwaite's
    if of_seeds:  # which is too bold when a few seeds happen to agree
        freedom = min(freedom, 3 * seed_freedom)
    by_t = 2 * float(stdtr(freedom, -abs(value) / math.sqrt(variance)))
    if p < 3 / RESAMPLES:  # no resample crossed zero, so the bootstrap cannot say how small p is
        p = max(min(p, by_t), 0.5 ** (places - 1))
    if not of_seeds:
        return Gap(value, low, high, p)
    reach = float(stdtrit(freedom, 1 - LEVEL / 2)) * math.sqrt(variance)
    return Gap(value, min(low, value - reach), max(high, value + reach), max(p, by_t))


def is_about_weights(a: Seeds, b: Seeds) -> bool:
    """Whether a side trains, but no seeds show how much the luck of training matters."""
    return (a.trains or b.trains) and not _seed_variance(a, b)[1]


def _seed_variance(*sides: Seeds) -> tuple[float, int]:
    """Of the difference of the means, with its degrees of freedom. It is pooled, so a lone seed borrows the other's."""
    varying = [side.replicates[:, 0] for side in sides if side.trains or np.ptp(side.replicates[:, 0])]
    if not (freedom := sum(len(scores) - 1 for scores in varying)):
        return 0, 0
    pooled = sum(scores.var() * len(scores) for scores in varying) / freedom
    return float(sum(pooled / len(scores) for scores in varying)), freedom


def p_in_words(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def corrected(p_values: Sequence[float], weights: Sequence[float] | None = None) -> list[float]:
    """Holm's method: where nothing differs, the chance that any comes out below a level is at most that level."""
    p, shares = np.array(p_values, float), np.ones(len(p_values)) if weights is None else np.array(weights, float)
    order = np.argsort(p / shares, kind="stable")
    remaining = shares[order][::-1].cumsum()[::-1]
    p[order] = np.maximum.accumulate((p / shares)[order] * remaining).clip(max=1)
    return p.tolist()
