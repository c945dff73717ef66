"""Paired differences between two entries on the same test data."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from geobench.api import GeobenchError
from geobench.protocols.intervals import Replicates, p_value, percentile_interval
from geobench.protocols.scores import CLEAN, OF_LABEL, Outcomes
from geobench.protocols.summary import PROTOCOLS, Protocol
from geobench.reports.entries import LeaderboardRow
from geobench.reports.labels import TITLES
from geobench.reports.summary import task_title
from geobench.reports.tables import Table
from geobench.results.record import Record
from geobench.results.store import Store

log = logging.getLogger(__name__)


class Difference(NamedTuple):
    """A minus B in points, with its 95% interval."""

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

    def table(self) -> Table:
        main = {metric for protocol in PROTOCOLS.values() for metric in protocol.main_metrics}
        rows = [
            [
                *(row.split, row.condition, TITLES[row.metric], f"{row.a:.2f}", f"{row.b:.2f}"),
                *(f"{row.difference:+.2f}", f"{row.low:+.2f} to {row.high:+.2f}", f"{row.p_value:.3f}"),
            ]
            for row in self.differences
            if row.metric in main
        ]
        return Table(
            f"A: {self.a}\nB: {self.b}\non {self.task}\n",
            ["split", "condition", "metric", "A", "B", "A - B", "95% interval", "p"],
            rows,
            "The interval and p cover the choice of test places, not of training seeds, and each row stands alone.",
        )


def require_comparable(records: Sequence[Record]) -> None:
    first = records[0]
    for other in records[1:]:
        if (other.task.name, other.task.version) != (first.task.name, first.task.version):
            tasks = (f"{r.task.name} v{r.task.version} ({r.task.protocol})" for r in (first, other))
            raise GeobenchError(f"Runs {first.id} and {other.id} differ in task or protocol: {' and '.join(tasks)}.")
        if other.data.fingerprint != first.data.fingerprint:
            raise GeobenchError(
                f"Runs {first.id} and {other.id} were tested on different data (fingerprints "
                f"{first.data.fingerprint[:12]} and {other.data.fingerprint[:12]}), so their scores do not compare."
            )


def compare_entries(
    a: LeaderboardRow, b: LeaderboardRow, store: Store, suites: Mapping[str, Sequence[str]]
) -> Comparison:
    """`suites` gives each suite's conditions."""
    require_comparable([a.first, b.first])
    if a.first.training and b.first.training and a.first.training.fingerprint != b.first.training.fingerprint:
        log.warning("The two runs were trained on different data.")
    differences: list[Difference] = []
    for split in a.first.data.splits:
        shared = [name for name in (CLEAN, *a.conditions) if a.by_seed(split, name) and b.by_seed(split, name)]
        ours, theirs = ({name: _seed_mean(entry, split, name, store) for name in shared} for entry in (a, b))
        for suite in (suite for suite in a.suites if suite in b.suites):
            if members := [name for name in suites.get(suite, ()) if name in shared]:
                for own in (ours, theirs):
                    own[f"mean of {suite}"] = _mean([own[name] for name in members])
        for name in ours:
            differences += _differences(split, name, ours[name], theirs[name], a.first.data.splits[split].places)
    names = (f"{entry.name} (seed {', '.join(map(str, sorted({r.seed for r in entry.records})))})" for entry in (a, b))
    return Comparison(next(names), next(names), task_title(a.first), differences)


def _differences(split: str, condition: str, a: Replicates, b: Replicates, places: int) -> Iterator[Difference]:
    for metric in (metric for metric in a if metric in b and OF_LABEL not in metric):
        gap = a[metric] - b[metric]
        values = (a[metric].item(0), b[metric].item(0), gap.item(0), *percentile_interval(gap))
        yield Difference(split, condition, metric, *values, p_value(gap, places))


def _seed_mean(entry: LeaderboardRow, split: str, condition: str, store: Store) -> Replicates:
    protocol = PROTOCOLS[entry.first.task.protocol]
    outcomes = (store.outcomes(record, split, condition) for record in entry.by_seed(split, condition).values())
    return _mean([_replicates(protocol, part) for part in outcomes])


def _replicates(protocol: Protocol, outcomes: Outcomes) -> Replicates:
    """A published record may have only those of the ranking metric."""
    if all(name in outcomes for name in protocol.unpublished):
        return protocol.replicates(outcomes)
    return {protocol.main_metrics[0]: outcomes["replicates"].astype(float)} if "replicates" in outcomes else {}


def _mean(parts: Sequence[Replicates]) -> Replicates:
    metrics = [metric for metric in parts[0] if all(metric in part for part in parts)]
    return {metric: np.mean([part[metric] for part in parts], axis=0) for metric in metrics}
