"""Records grouped into the rows of a table: one recipe, over its seeds and all conditions that it was tested under."""

import logging
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from geobench.api import GeobenchError, Metric
from geobench.identity import digest
from geobench.results.record import CLEAN, ConditionInfo, ProtocolInfo, Record, Score
from geobench.results.store import RunName, Store

log = logging.getLogger(__name__)


class Estimate(NamedTuple):
    """Means over seeds of a score and of its interval's ends."""

    value: float
    low: float
    high: float
    spread: float | None
    """The standard deviation over seeds, if there are several."""

    def __str__(self) -> str:
        return f"{self.value:.2f}" + ("" if self.spread is None else f" ± {self.spread:.2f}")

    def with_interval(self) -> str:
        return f"{self} ({self.low:.1f} to {self.high:.1f})"


@dataclass(frozen=True)
class LeaderboardRow:
    name: str
    records: Sequence[Record]
    """Oldest first."""

    @property
    def first(self) -> Record:
        return self.records[0]

    @property
    def protocol(self) -> ProtocolInfo:
        return self.records[-1].protocol

    @property
    def ranking_metric(self) -> Metric:
        return self.protocol.metrics[self.protocol.ranking]

    @cached_property
    def conditions(self) -> dict[str, ConditionInfo]:
        return {name: info for record in self.records for name, info in record.conditions.items()}

    @cached_property
    def suites(self) -> list[str]:
        return list(dict.fromkeys(score.condition for record in self.records for score in record.retention))

    @cached_property
    def _cases(self) -> dict[tuple[str, str], dict[int, tuple[Record, dict[tuple[str, str], Score]]]]:
        """By split and condition, each seed's newest record with its scores by metric and label.

        A condition whose code has changed since has only the newer records.
        """
        cases: dict[tuple[str, str], dict[int, tuple[Record, dict[tuple[str, str], Score]]]] = defaultdict(dict)
        for record in self.records:
            outdated = {name for name, info in record.conditions.items() if info.code != self.conditions[name].code}
            own: dict[tuple[str, str], dict[tuple[str, str], Score]] = defaultdict(dict)
            for score in (*record.all_scores, *record.label_scores, *(() if outdated else record.retention)):
                if score.condition not in outdated:
                    own[score.split, score.condition][score.metric, score.__dict__.get("label", "")] = score
            for case in own.keys() | {(split, CLEAN) for split in record.data.splits}:
                cases[case][record.seed] = record, own[case]
        return dict(cases)

    def by_seed(self, split: str, condition: str = CLEAN) -> dict[int, Record]:
        return {seed: record for seed, (record, _) in sorted(self._cases.get((split, condition), {}).items())}

    def _scores(self, metric: str, split: str, condition: str, label: str = "") -> dict[int, Score]:
        """None unless all seeds have it, since a mean of the lucky ones would flatter."""
        seeds = self._cases.get((split, condition), {})
        found = {seed: scores[metric, label] for seed, (_, scores) in seeds.items() if (metric, label) in scores}
        return found if len(found) == len(seeds) else {}

    def estimate(self, metric: str, split: str, condition: str = CLEAN, label: str = "") -> Estimate | None:
        """With a suite's name for `condition`, its retention."""
        if not (scores := self._scores(metric, split, condition, label)):
            return None
        values, lows, highs = zip(*((score.value, score.low, score.high) for score in scores.values()), strict=True)
        spread = statistics.stdev(values) if len(values) > 1 else None
        return Estimate(statistics.fmean(values), statistics.fmean(lows), statistics.fmean(highs), spread)

    def change(self, metric: str, split: str, condition: str) -> float:
        """From the clean score of the same seeds. NaN if that is withheld."""
        clean, own = self._scores(metric, split, CLEAN), self._scores(metric, split, condition)
        return statistics.fmean(score.value - clean[seed].value for seed, score in own.items()) if clean else math.nan


def all_conditions(rows: Iterable[LeaderboardRow]) -> dict[str, ConditionInfo]:
    return {name: info for row in rows for name, info in row.conditions.items()}


class Scoring(NamedTuple):
    task: str
    version: int
    data: str
    protocol: str


def scored_alike(record: Record) -> Scoring:
    """Equal for runs whose scores compare."""
    protocol = f"{record.task.protocol} {record.protocol.code}, by {record.protocol.ranking}"
    return Scoring(record.task.name, record.task.version, record.data.fingerprint, protocol)


def group_records(records: Iterable[Record]) -> list[LeaderboardRow]:
    """In order of first appearance. Rows that would share a name get their first record's id."""
    recipes: dict[str, dict[tuple[str, str], list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        recipes[_recipe_key(record)][record.method.code, record.data.drawing_code].append(record)
    joined = (group for by_code in recipes.values() for group in _with_format_1_joined([*by_code.values()]))
    groups = [sorted(group, key=lambda record: record.created) for group in joined]
    names = Counter(group[0].name for group in groups)
    return [LeaderboardRow(g[0].name + f" [{g[0].id[:6]}]" * (names[g[0].name] > 1), g) for g in groups]


def _recipe_key(record: Record) -> str:
    """All but the code, the seed, the conditions and the machine."""
    training = record.training and (record.training.fingerprint, record.training.precision)
    imported = record.weights.imported and record.weights.imported.sha256
    method = (record.name, record.method.config, record.precision)
    return digest(method, training, imported, scored_alike(record), record.task.priors)


def _with_format_1_joined(groups: list[list[Record]]) -> list[list[Record]]:
    """Format 1's digest of a plugin cannot be computed again. The same weights and scores show that it is today's."""

    def results(group: list[Record]) -> dict[int, object]:
        return {r.seed: (r.weights.digest, [s for s in r.scores if s.condition == CLEAN]) for r in group}

    newer = sorted((g for g in groups if any(r.schema_version > 1 for r in g)), key=lambda g: min(r.created for r in g))
    for old in [group for group in groups if all(record.schema_version == 1 for record in group)] if newer else ():
        then, now = results(old), results(newer[0])
        if (shared := then.keys() & now.keys()) and all(then[seed] == now[seed] for seed in shared):
            newer[0] += old
            groups = [group for group in groups if group is not old]
    return groups


def find_row(store: Store, run: RunName, task: str | None, also: Sequence[Record] = ()) -> LeaderboardRow:
    """The one row that a user means. Of rows that differ only in their code, that is the newest."""
    rows = sorted(group_records(store.find_records(run, task, also)), key=lambda row: row.records[-1].created)
    if len({_recipe_key(row.first) for row in rows}) > 1:
        choices = ", ".join(f"{row.first.id} ({row.first.task.name})" for row in rows)
        raise GeobenchError(f"Several different runs are named {run}: {choices}. Give one's id, or --task.")
    if len(rows) > 1:
        log.warning("%s has been run with other code too. Using the newest, %s.", run, rows[-1].name)
    return rows[-1]
