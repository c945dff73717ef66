"""The bootstrap. Whole units, such as places, are resampled, since the views of one place are not independent.

Every run on the same test data gets the same resamples, so that differences and ratios of replicates are paired.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

RESAMPLES = 2000
_WEIGHTS_PER_BLOCK = 1 << 22

Replicate = NDArray[np.float64]
"""A score on the test data itself, then on each resample."""


class Resamples:
    """Turns values for each row of the outcomes into replicates."""

    def __init__(self, unit_of_row: NDArray[Any]) -> None:
        _, self._unit_of_row, self._sizes = np.unique(unit_of_row, return_inverse=True, return_counts=True)
        self.units = len(self._sizes)

    def _draws(self, width: int) -> Iterator[NDArray[np.float64]]:
        """How often each unit is drawn. The first row is the data itself."""
        yield np.ones((1, self.units))
        rng = np.random.RandomState(0)  # whose stream, unlike a Generator's, is the same in every NumPy
        step = max(1, _WEIGHTS_PER_BLOCK // width)
        for start in range(0, RESAMPLES, step):
            rows = min(step, RESAMPLES - start)
            drawn = rng.randint(self.units, size=(rows, self.units), dtype=np.int64)
            drawn += self.units * np.arange(rows)[:, None]
            yield np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)

    def weights(self) -> Iterator[NDArray[np.float64]]:
        """How often each row counts, in blocks of [resample, row]."""
        return (draws[:, self._unit_of_row] for draws in self._draws(len(self._unit_of_row)))

    def each(self, statistic: Callable[[NDArray[np.float64]], ArrayLike]) -> Replicate:
        """Any statistic of weighted rows, such as a scikit-learn metric with `sample_weight`. Several give columns."""
        return np.array([statistic(weights) for block in self.weights() for weights in block], float)

    def means(self, values: Mapping[str, NDArray[Any]]) -> dict[str, Replicate]:
        totals = np.stack([np.bincount(self._unit_of_row, column) for column in values.values()], axis=1)
        with np.errstate(invalid="ignore"):  # an infinite value that is not drawn
            blocks = [draws @ totals / (draws @ self._sizes)[:, None] for draws in self._draws(self.units)]
        return dict(zip(values, np.concatenate(blocks).T, strict=True))

    def median(self, values: NDArray[Any]) -> Replicate:
        order = np.argsort(values)
        ordered, units, medians = values[order], self._unit_of_row[order], []
        for counts in (row[units].cumsum() for block in self._draws(self.units) for row in block):
            medians.append(ordered[np.searchsorted(counts, [counts[-1] / 2, (counts[-1] + 1) / 2])].mean())
        return np.array(medians, float)


def percentile_interval(replicate: Replicate) -> tuple[float, float]:
    """The 95% interval. An end that reaches an infinite resample is infinite."""
    largest = np.finfo(np.float32).max.item()
    ends = np.nanquantile(replicate[1:].clip(-largest, largest), [0.025, 0.975])
    low, high = np.where(abs(ends) > largest**0.5, np.copysign(np.inf, ends), ends)
    return float(low), float(high)


def share_interval(replicate: Replicate, units: int) -> tuple[float, float]:
    """The 95% interval of a score from 0 to 100.

    Resampling cannot show a kind of place that the data lacks, so a perfect score would seem certain. The interval
    therefore allows for as large a share of unseen places, all failing or all perfect, as 5% of test sets would miss.
    """
    value, unseen = float(replicate[0]), 1 - 0.05 ** (1 / units)
    low, high = percentile_interval(replicate)
    return min(low, value * (1 - unseen)), max(high, value + (100 - value) * unseen)


def p_value(difference: Replicate, units: int) -> float:
    """Two-sided, for a true difference of zero. Never below what a sign test on so few units could give."""
    signs = np.sign(np.nan_to_num(difference[1:], posinf=1, neginf=-1).round(4))
    rarer_side = min(np.count_nonzero(signs >= 0), np.count_nonzero(signs <= 0))
    return float(min(1, max(2 * (rarer_side + 1) / (RESAMPLES + 1), 0.5 ** (units - 1))))
