"""Records grouped into the rows of a table: one recipe, over its seeds and all conditions that it was tested under."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from geobench.api import GeobenchError
from geobench.protocols.scores import CLEAN, OF_LABEL, Score
from geobench.protocols.summary import PROTOCOLS
from geobench.results.keys import digest
from geobench.results.lookup import RunName, find_records
from geobench.results.record import ConditionInfo, Record
from geobench.results.store import Store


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
    def main_metrics(self) -> tuple[str, ...]:
        return PROTOCOLS[self.first.task.protocol].main_metrics

    @cached_property
    def conditions(self) -> dict[str, ConditionInfo]:
        return {name: info for record in self.records for name, info in record.conditions.items()}

    @cached_property
    def suites(self) -> list[str]:
        return list(dict.fromkeys(score.condition for record in self.records for score in record.retention))

    @cached_property
    def _scores(self) -> dict[tuple[str, str, str], dict[int, Score]]:
        scores: dict[tuple[str, str, str], dict[int, Score]] = defaultdict(dict)
        for record in self.records:
            for score in (*record.scores, *record.retention, *record.position_errors):
                scores[score.metric, score.split, score.condition][record.seed] = score
            for own in record.label_scores:
                scores[own.metric + OF_LABEL + own.label, own.split, own.condition][record.seed] = own
        return dict(scores)

    def by_seed(self, split: str, condition: str = CLEAN) -> dict[int, Record]:
        """For each seed, the newest record that has this split under this condition."""
        return {
            record.seed: record
            for record in sorted(self.records, key=lambda record: record.seed)
            if any(score.condition == condition and score.split == split for score in record.scores)
        }

    def estimate(self, metric: str, split: str, condition: str = CLEAN) -> Estimate | None:
        """With a suite's name for `condition`, its retention."""
        if not (scores := self._scores.get((metric, split, condition))):
            return None
        values, lows, highs = zip(*((score.value, score.low, score.high) for score in scores.values()), strict=True)
        spread = statistics.stdev(values) if len(values) > 1 else None
        return Estimate(statistics.fmean(values), statistics.fmean(lows), statistics.fmean(highs), spread)

    def change(self, metric: str, split: str, condition: str) -> float:
        """From the clean score of the same seeds."""
        clean = self._scores[metric, split, CLEAN]
        return statistics.fmean(
            s.value - clean[seed].value for seed, s in self._scores[metric, split, condition].items()
        )


def group_records(records: Iterable[Record]) -> list[LeaderboardRow]:
    """In order of first appearance. Entries that would share a name get their first record's id."""
    groups: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        groups[_recipe_key(record)].append(record)
    ordered = [sorted(group, key=lambda record: record.created) for group in groups.values()]
    names = Counter(group[0].name for group in ordered)
    return [LeaderboardRow(g[0].name + f" [{g[0].id[:6]}]" * (names[g[0].name] > 1), g) for g in ordered]


def _recipe_key(record: Record) -> str:
    """All but the seed, the conditions and the machine."""
    training = record.training and (record.training.fingerprint, record.training.precision)
    imported = record.weights.imported and record.weights.imported.sha256
    method = (record.name, record.method.config, record.method.source, record.precision)
    return digest(method, training, imported, record.task.model_dump(), record.data.fingerprint)


def find_entry(store: Store, run: RunName, task: str | None) -> LeaderboardRow:
    """The one row that a user means."""
    entries = group_records(find_records(store, run, task))
    if len(entries) > 1:
        choices = ", ".join(f"{entry.first.id} ({entry.first.task.name})" for entry in entries)
        raise GeobenchError(f"Several different runs are named {run}: {choices}. Give one's id, or --task.")
    return entries[0]
