"""Ranks rows, tests each against its leader, and says in words which is best and whether that is more than chance."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from geobench.api import GeobenchError, Metric
from geobench.api.config import as_typed
from geobench.reports.rows import LeaderboardRow
from geobench.reports.significance import LEVEL, Gap, Seeds, corrected, gap_between, is_about_weights, p_in_words
from geobench.reports.summary import explained, footnote, task_title
from geobench.reports.tables import Bold, Subheading, Table
from geobench.results.store import Store

log = logging.getLogger(__name__)

_MOST_NAMED = 3
_LEGEND = (
    "Brackets hold 95% intervals, and after ± is the standard deviation over seeds. A score's interval covers the "
    "choice of test places. A gap is tested on the same places for both runs, and with the luck of training where "
    "either has several seeds. Its p is corrected for the number of rows, and its interval is not."
)


class Standing(NamedTuple):
    row: LeaderboardRow
    rank: int | None
    """None if its score is withheld, or its training may have seen the test data."""
    gap: Gap | None
    """The leader's score less its own. The p-value is corrected for the number of rows."""
    is_about_weights: bool = False
    """Whether the luck of training is unknown, since neither it nor the leader was trained with several seeds."""

    @property
    def is_tied(self) -> bool:
        return self.gap is not None and self.gap.p_value >= LEVEL

    @property
    def place(self) -> str:
        return f"{self.rank or ''}{' ≈' * self.is_tied}"


class Ranking(NamedTuple):
    split: str
    among: str
    """What its rows have in common, where the task ranks them in groups."""
    standings: list[Standing]
    """The best first."""

    def verdict(self) -> str:
        """Empty if no row has a rank."""
        leader, *others = self.standings
        estimate = leader.row.estimate(leader.row.protocol.ranking, self.split)
        if not (leader.rank and estimate):
            return ""
        others, metric = [own for own in others if own.rank], leader.row.ranking_metric
        score = f"{metric.title} {estimate.value:.1f}{metric.suffix}"
        score += f" (95% interval {estimate.low:.1f} to {estimate.high:.1f})"
        stands = "has the best score" if others else "is the only ranked run"
        sentences = [f"{f'With {self.among}, ' * bool(self.among)}{leader.row.name} {stands}: {score}."]
        tied = [own.row.name for own in others if own.is_tied]
        beaten = [(own.row.name, own.gap) for own in others if own.gap and not own.is_tied]
        if tied:
            sentences.append(f"Its lead over {_listed(tied)} may be chance.")
        if beaten:
            (name, gap), rest = beaten[0], len(beaten) - 1
            lead = f"Its lead of {metric.difference(abs(gap.value))} over {name} is real ({p_in_words(gap.p_value)})"
            also = "is its lead over one other run" if rest == 1 else f"are its leads over {rest} other runs"
            sentences.append(f"{lead}, and so {also}." if rest else f"{lead}.")
        if any(own.is_about_weights for own in others):
            sentences.append("Where training had only one seed, that is about those weights and not about the methods.")
        return " ".join(sentences)


def _listed(names: Sequence[str]) -> str:
    shown = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} more"] if len(names) > _MOST_NAMED else names
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def best_first(rows: Iterable[LeaderboardRow], split: str) -> list[LeaderboardRow]:
    return sorted(rows, key=lambda row: (bool(row.first.data.leaks), _badness(row, split), row.name))


def rankings(rows: Iterable[LeaderboardRow], split: str, store: Store) -> list[Ranking]:
    """One for each group, in the order of their leaders."""
    groups = defaultdict(list)
    for row in best_first(rows, split):
        groups[_group(row)].append(row)
    return [Ranking(split, among * (len(groups) > 1), _standings(own, split, store)) for among, own in groups.items()]


def rows_of(groups: Iterable[Ranking]) -> list[LeaderboardRow]:
    return [standing.row for group in groups for standing in group.standings]


def grouped_lines(groups: Iterable[Ranking], line: Callable[[Standing], Sequence[str]]) -> list[Sequence[str]]:
    lines: list[Sequence[str]] = []
    for group in groups:
        lines += [[Subheading(f"With {group.among}")]] * bool(group.among)
        lines += map(line, group.standings)
    return lines


def ranked_table(groups: Sequence[Ranking], metrics: Mapping[str, Metric]) -> Table:
    """What a report opens with."""
    split, leader = groups[0].split, groups[0].standings[0].row
    ranking, others = leader.protocol.ranking, {k: v for k, v in metrics.items() if k != leader.protocol.ranking}

    def line(standing: Standing) -> list[str]:
        row, gap, sign = standing.row, standing.gap, 1 if leader.ranking_metric.higher_is_better else -1
        score = estimate.with_interval() if (estimate := row.estimate(ranking, split)) else "withheld"
        behind = ["", ""]
        if gap:
            low, high = sorted([sign * gap.low, sign * gap.high])
            real = "may be chance" if standing.is_tied else "for these weights" if standing.is_about_weights else "yes"
            behind = [f"{abs(gap.value):.2f} ({low:z.1f} to {high:z.1f})", f"{real} ({p_in_words(gap.p_value)})"]
        cells = [Bold(score) if standing.rank == 1 else score, *behind]
        cells += (str(row.estimate(metric, split) or "") for metric in others)
        return [standing.place, row.name, *cells, str(len(row.by_seed(split)))]

    headers = ["Rank", "Method", leader.ranking_metric.heading, "Behind the leader", "Is the gap real?"]
    headers += [*(metric.heading for metric in others.values()), "Seeds"]
    shown = {ranking: leader.ranking_metric} | others
    note = f"{explained(leader.first, shown)} {_LEGEND} {footnote(shown)}".strip()
    verdicts = [group.verdict() for group in groups]
    return Table(f"Ranking, {split} ({task_title(leader.first)})", headers, grouped_lines(groups, line), note, verdicts)


def _group(row: LeaderboardRow) -> str:
    keys, config = row.records[-1].task.rank_within, row.first.method.config
    return " and ".join(f"{key} {as_typed(config[key])}" if key in config else f"no {key} setting" for key in keys)


def _badness(row: LeaderboardRow, split: str) -> float:
    estimate = row.estimate(row.protocol.ranking, split)
    return math.inf if estimate is None else -estimate.value if row.ranking_metric.higher_is_better else estimate.value


def _standings(rows: Sequence[LeaderboardRow], split: str, store: Store) -> list[Standing]:
    ranked = [row for row in rows if not row.first.data.leaks and _badness(row, split) < math.inf]
    scores = [round(_badness(row, split), 9) for row in ranked]
    ranks = {score: rank for rank, score in reversed([*enumerate(scores, 1)])}
    seeds, places = [_seeds(row, split, store) for row in ranked], rows[0].first.data.splits[split].places
    pairs = {n: (seeds[0], own) for n, own in enumerate(seeds) if n and seeds[0] and own}
    gaps = {n: gap_between(*pair, places) for n, pair in pairs.items()}
    p_values = corrected([gap.p_value for gap in gaps.values()])
    gaps = {n: gap._replace(p_value=p) for (n, gap), p in zip(gaps.items(), p_values, strict=True)}
    return [
        Standing(
            row, ranks[scores[n]] if n < len(ranked) else None, gaps.get(n), n in pairs and is_about_weights(*pairs[n])
        )
        for n, row in enumerate(rows)
    ]


def _seeds(row: LeaderboardRow, split: str, store: Store) -> Seeds | None:
    try:
        seeds = [store.outcomes(r, split, only="replicates")["replicates"] for r in row.by_seed(split).values()]
    except GeobenchError as error:
        log.warning("%s Its row is not tested against the leader.", error)
        return None
    return Seeds(np.array(seeds, float), bool(row.first.training))
