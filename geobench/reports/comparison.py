"""Paired differences between two rows on the same test data."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from geobench.api import GeobenchError, Metric, Outcomes, Protocol, Replicate
from geobench.api.bootstrap import p_value, percentile_interval
from geobench.reports.rows import LeaderboardRow, scored_alike
from geobench.reports.summary import task_title
from geobench.reports.tables import Table
from geobench.results.record import CLEAN, Record
from geobench.results.scores import installed_protocol, measure
from geobench.results.store import Store

log = logging.getLogger(__name__)

Replicates = dict[str, Replicate]


class Difference(NamedTuple):
    """A minus B in the metric's unit, with its 95% interval."""

    split: str
    condition: str
    metric: str
    a: float
    b: float
    difference: float
    low: float
    high: float
    p_value: float


class Comparison(NamedTuple):
    a: str
    b: str
    task: str
    differences: list[Difference]
    main_metrics: dict[str, Metric]

    def table(self) -> Table:
        main = self.main_metrics
        lower = "".join(f" Lower is better for {own.title}." for own in main.values() if not own.higher_is_better)
        lines = [
            [
                *(line.split, line.condition, main[line.metric].heading, f"{line.a:.2f}", f"{line.b:.2f}"),
                *(f"{line.difference:+.2f}", f"{line.low:+.2f} to {line.high:+.2f}", f"{line.p_value:.3f}"),
            ]
            for line in self.differences
            if line.metric in main
        ]
        return Table(
            f"A: {self.a}\nB: {self.b}\non {self.task}\n",
            ["split", "condition", "metric", "A", "B", "A - B", "95% interval", "p"],
            lines,
            "The interval and p cover the choice of test places, not of training seeds, and each row stands alone."
            + lower,
        )


def require_comparable(records: Sequence[Record]) -> None:
    first = records[0]
    for other in records[1:]:
        if scored_alike(other)._replace(data="") != scored_alike(first)._replace(data=""):
            tasks = (f"{r.task.name} v{r.task.version} ({scored_alike(r).protocol})" for r in (first, other))
            raise GeobenchError(f"Runs {first.id} and {other.id} differ in task or protocol: {' and '.join(tasks)}.")
        if other.data.fingerprint != first.data.fingerprint:
            raise GeobenchError(
                f"Runs {first.id} and {other.id} were tested on different data (fingerprints "
                f"{first.data.fingerprint[:12]} and {other.data.fingerprint[:12]}), so their scores do not compare."
            )


def compare_rows(a: LeaderboardRow, b: LeaderboardRow, store: Store, suites: Mapping[str, Sequence[str]]) -> Comparison:
    """`suites` gives each suite's conditions."""
    require_comparable([a.first, b.first])
    if a.first.training and b.first.training and a.first.training.fingerprint != b.first.training.fingerprint:
        log.warning("The two runs were trained on different data.")
    for row in (row for row in (a, b) if row.first.data.leaks):
        log.warning("%s does not compare fairly: %s.", row.name, "; ".join(row.first.data.leaks))
    protocol, differences = installed_protocol(a.first), list[Difference]()
    for split in a.first.data.splits:
        shared = [name for name in (CLEAN, *a.conditions) if a.by_seed(split, name) and b.by_seed(split, name)]
        shared = [name for name in shared if name == CLEAN or a.conditions[name].code == b.conditions[name].code]
        ours, theirs = ({name: _seed_mean(row, protocol, split, name, store) for name in shared} for row in (a, b))
        for suite in (suite for suite in a.suites if suite in b.suites):
            if members := [name for name in suites.get(suite, ()) if name in shared]:
                for own in (ours, theirs):
                    own[f"mean of {suite}"] = _mean([own[name] for name in members])
        for name in ours:
            differences += _differences(split, name, ours[name], theirs[name], a.first.data.splits[split].places)
    names = (f"{row.name} (seed {', '.join(map(str, sorted({r.seed for r in row.records})))})" for row in (a, b))
    return Comparison(
        next(names),
        next(names),
        task_title(a.first),
        differences,
        {m: a.protocol.metrics[m] for m in a.protocol.main_metrics},
    )


def _differences(split: str, condition: str, a: Replicates, b: Replicates, places: int) -> Iterator[Difference]:
    for metric in (metric for metric in a if metric in b):
        with np.errstate(invalid="ignore"):  # both may be infinite on a resample
            gap = a[metric] - b[metric]
        values = (a[metric].item(0), b[metric].item(0), gap.item(0), *percentile_interval(gap))
        yield Difference(split, condition, metric, *values, p_value(gap, places))


def _seed_mean(row: LeaderboardRow, protocol: Protocol | None, split: str, condition: str, store: Store) -> Replicates:
    def replicates(outcomes: Outcomes) -> Replicates:
        """Only the ranking metric's are stored. The others need the protocol, and outcomes that are not published."""
        if protocol and all(name in outcomes for name in protocol.private_outcomes):
            return {metric: own for metric, own in measure(protocol, outcomes).items() if isinstance(metric, str)}
        return {row.protocol.ranking: outcomes["replicates"].astype(float)} if "replicates" in outcomes else {}

    return _mean(
        [replicates(store.outcomes(record, split, condition)) for record in row.by_seed(split, condition).values()]
    )


def _mean(parts: Sequence[Replicates]) -> Replicates:
    metrics = [metric for metric in parts[0] if all(metric in part for part in parts)]
    return {metric: np.mean([part[metric] for part in parts], axis=0) for metric in metrics}
