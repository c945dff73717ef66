"""Paired differences between two rows on the same test data."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from geobench.api import GeobenchError, Metric, Outcomes, Protocol, Replicate
from geobench.reports.rows import LeaderboardRow, scored_alike
from geobench.reports.significance import LEVEL, Seeds, corrected, gap_between, is_about_weights, p_in_words
from geobench.reports.summary import task_title
from geobench.reports.tables import Table
from geobench.results.record import CLEAN, Record
from geobench.results.scores import installed_protocol, measure
from geobench.results.store import Store

log = logging.getLogger(__name__)

Replicates = dict[str, Replicate]
"""By metric, with a row for each seed."""
_SHARES = (0.7, 0.25, 0.05)
"""Of the level of significance: for the verdict, for the table's other rows, and for all other metrics."""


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
    """Corrected for the number of differences in the comparison."""
    uncorrected_p_value: float


class Comparison(NamedTuple):
    a: str
    b: str
    task: str
    differences: list[Difference]
    main_metrics: dict[str, Metric]
    verdict: str
    """On the ranking metric, for clean images of the first split."""

    def table(self) -> Table:
        main = self.main_metrics
        lower = "".join(f" Lower is better for {own.title}." for own in main.values() if not own.higher_is_better)
        lines = [
            [
                *(line.split, line.condition, main[line.metric].heading, f"{line.a:.2f}", f"{line.b:.2f}"),
                *(f"{line.difference:+.2f}", f"{line.low:+.2f} to {line.high:+.2f}", f"{max(line.p_value, 0.001):.3f}"),
            ]
            for line in self.differences
            if line.metric in main
        ]
        return Table(
            f"{self.verdict}\n\nA: {self.a}\nB: {self.b}\non {self.task}\n",
            ["split", "condition", "metric", "A", "B", "A - B", "95% interval", "p"],
            lines,
            "The intervals and p cover the choice of test places, and that of seeds where a side has several. "
            "Only p is corrected for the number of rows." + lower,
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
    headline, about_weights = (next(iter(a.first.data.splits)), CLEAN, a.protocol.ranking), False
    for split in a.first.data.splits:
        shared = [name for name in (CLEAN, *a.conditions) if a.by_seed(split, name) and b.by_seed(split, name)]
        shared = [name for name in shared if name == CLEAN or a.conditions[name].code == b.conditions[name].code]
        ours, theirs = ({name: _by_seed(row, protocol, split, name, store) for name in shared} for row in (a, b))
        for suite in (suite for suite in a.suites if suite in b.suites):
            members = [name for name in suites.get(suite, ()) if name in shared]
            for row, own in ((a, ours), (b, theirs)):
                if mean := _suite_mean(row, split, {name: own[name] for name in members}):
                    own[f"mean of {suite}"] = mean
        for name in (name for name in ours if name in theirs):
            for metric in _in_all([ours[name], theirs[name]]):
                first = Seeds(ours[name][metric], bool(a.first.training))
                second = Seeds(theirs[name][metric], bool(b.first.training))
                gap = gap_between(first, second, a.first.data.splits[split].places)
                differences.append(Difference(split, name, metric, first.mean, second.mean, *gap, gap.p_value))
                about_weights |= (split, name, metric) == headline and is_about_weights(first, second)
    differences = _corrected(differences, headline, a.protocol.main_metrics)
    names = (f"{row.name} (seed {', '.join(map(str, sorted({r.seed for r in row.records})))})" for row in (a, b))
    return Comparison(
        next(names),
        next(names),
        task_title(a.first),
        differences,
        {m: a.protocol.metrics[m] for m in a.protocol.main_metrics},
        _verdict(a, b, next((line for line in differences if line[:3] == headline), None), about_weights),
    )


def _corrected(lines: Sequence[Difference], headline: tuple[str, str, str], shown: Sequence[str]) -> list[Difference]:
    kinds = [0 if line[:3] == headline else 1 if line.metric in shown else 2 for line in lines]
    counts = Counter(kinds)
    p_values = corrected([line.p_value for line in lines], [_SHARES[kind] / counts[kind] for kind in kinds])
    return [line._replace(p_value=p) for line, p in zip(lines, p_values, strict=True)]


def _verdict(a: LeaderboardRow, b: LeaderboardRow, line: Difference | None, about_weights: bool) -> str:
    metric = a.ranking_metric
    if line is None:
        return f"There is no verdict, since a run has no {metric.title}."
    names = ["A", "B"] if a.name == b.name else [a.name, b.name]
    leader, other = names if (line.difference >= 0) == metric.higher_is_better else names[::-1]
    size = f"{metric.difference(abs(line.difference))} in {line.split} {metric.title}"
    p = p_in_words(line.p_value)
    if about_weights:
        outcome = (
            f"beat those of {other} by"
            if line.p_value < LEVEL
            else f"cannot be told from those of {other}, with a lead of"
        )
        return (
            f"The weights of {leader} {outcome} {size} ({p}). With one seed of training, this is a verdict about these "
            "weights and not about the methods: train three seeds of each to compare those."
        )
    if line.p_value < LEVEL:
        return f"{leader} beats {other} by {size} ({p})."
    return f"{leader} cannot be told from {other}: its lead of {size} may be chance ({p})."


def _by_seed(row: LeaderboardRow, protocol: Protocol | None, split: str, condition: str, store: Store) -> Replicates:
    def replicates(outcomes: Outcomes) -> Replicates:
        """Only the ranking metric's are stored. The others need the protocol, and outcomes that are not published."""
        if protocol and all(name in outcomes for name in protocol.private_outcomes):
            return {metric: own for metric, own in measure(protocol, outcomes).items() if isinstance(metric, str)}
        return {row.protocol.ranking: outcomes["replicates"].astype(float)} if "replicates" in outcomes else {}

    seeds = [replicates(store.outcomes(record, split, condition)) for record in row.by_seed(split, condition).values()]
    return {metric: np.array([own[metric] for own in seeds]) for metric in _in_all(seeds)}


def _suite_mean(row: LeaderboardRow, split: str, members: Mapping[str, Replicates]) -> Replicates:
    """Over the seeds that were tested under every member."""
    seeds = {name: [*row.by_seed(split, name)] for name in members}
    if not (whole := _in_all([*seeds.values()])):
        return {}
    return {
        metric: np.mean([own[metric][np.isin(seeds[name], whole)] for name, own in members.items()], axis=0)
        for metric in _in_all([*members.values()])
    }


def _in_all[T](parts: Sequence[Collection[T]]) -> list[T]:
    return [key for first in parts[:1] for key in first if all(key in part for part in parts)]
