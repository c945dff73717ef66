"""The tables of scores that the terminal and the reports show."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from geobench.protocols.scores import CLEAN, OF_LABEL, Score
from geobench.reports.entries import LeaderboardRow
from geobench.reports.labels import TITLES, condition_title, footnote, metric_titles
from geobench.reports.tables import Table
from geobench.results.record import Record

_LABEL_TITLES = {"accuracy": "Accuracy", "ap": "Average precision", "f1": "F1"}


def score_table(scores: Sequence[Score]) -> Table:
    """The clean scores of one run, a row for each split."""
    titles = metric_titles(scores)
    splits: dict[str, dict[str, Score]] = defaultdict(dict)
    for score in scores:
        if score.condition == CLEAN:
            splits[score.split][score.metric] = score
    rows = []
    for split, own in splits.items():
        shown = [own.get(metric) for metric in titles]
        rows.append([split, *(f"{score.value:.2f}" if score else "" for score in shown)])
        rows.append(["  95%", *(f"{score.low:.1f}-{score.high:.1f}" if score else "" for score in shown)])
    return Table("", ["split", *titles.values()], rows, footnote(titles))


def task_title(record: Record) -> str:
    return f"{record.task.name} v{record.task.version}, {record.data.status}"


def run_summary(record: Record) -> str:
    heading = [f"{record.name} on {task_title(record)}", *(f"  - {text}" for text in record.data.differences)]
    tables = [
        score_table([*record.scores, *record.position_errors]),
        *robustness_tables([LeaderboardRow("", [record])]),
    ]
    return "\n\n".join(["\n".join(heading), *(table.text() for table in tables)])


def all_tables(entries: Sequence[LeaderboardRow]) -> list[Table]:
    """For entries on the same test data."""
    return [*clean_tables(entries), *robustness_tables(entries), *label_tables(entries)]


def clean_tables(entries: Sequence[LeaderboardRow]) -> Iterator[Table]:
    first = entries[0].first
    titles = metric_titles([*first.scores, *first.position_errors])
    for split in first.data.splits:
        rows = []
        for entry in entries:
            estimates = (entry.estimate(metric, split) for metric in titles)
            cells = (estimate.with_interval() if estimate else "" for estimate in estimates)
            rows.append([entry.name, str(len(entry.by_seed(split))), *cells])
        note = f"In percent, with the 95% interval and, after ±, the deviation over seeds. {footnote(titles)}"
        yield Table(f"{split} ({task_title(first)})", ["Method", "Seeds", *titles.values()], rows, note.strip())


def robustness_tables(entries: Sequence[LeaderboardRow]) -> Iterator[Table]:
    """Shaped like the SDPL paper's Table VII: a row for each condition, and each score with its change from clean."""
    first, metrics = entries[0].first, entries[0].main_metrics
    columns = [(entry, metric) for entry in entries for metric in metrics]
    conditions = {name: info for entry in entries for name, info in entry.conditions.items()}
    suites = dict.fromkeys(suite for entry in entries for suite in entry.suites)
    for split in first.data.splits:
        rows = []
        for condition in (CLEAN, *conditions):
            rows.append(
                [
                    condition_title(condition, conditions.get(condition)),
                    *(_cell(entry, metric, split, condition) for entry, metric in columns),
                ]
            )
        for suite in suites:
            kept = (entry.estimate(metric, split, suite) for entry, metric in columns)
            rows.append([f"{suite}: % retained", *(estimate.with_interval() if estimate else "" for estimate in kept)])
        rows = [row for row in rows if any(row[1:])]
        if len(rows) > 1:
            headers = ["Condition", *(f"{entry.name} {TITLES[metric]}".strip() for entry, metric in columns)]
            yield Table(
                f"Robustness, {split} ({task_title(first)})", headers, rows, "In brackets, the change from clean."
            )


def _cell(entry: LeaderboardRow, metric: str, split: str, condition: str) -> str:
    if (estimate := entry.estimate(metric, split, condition)) is None:
        return ""
    return str(estimate) if condition == CLEAN else f"{estimate} ({entry.change(metric, split, condition):+.2f})"


def label_tables(entries: Sequence[LeaderboardRow]) -> Iterator[Table]:
    """Shaped like the DMCMF paper's Table 1."""
    first = entries[0].first
    labels = dict.fromkeys(score.label for score in first.label_scores)
    for split, (metric, title) in product(first.data.splits if labels else (), _LABEL_TITLES.items()):
        rows = [
            [label, *(_label_cell(entry, metric + OF_LABEL + label, split) for entry in entries)] for label in labels
        ]
        headers = ["Label", *(entry.name for entry in entries)]
        yield Table(f"{title} by label ({task_title(first)})", headers, rows, "After ±, the standard error over seeds.")


def _label_cell(entry: LeaderboardRow, metric: str, split: str) -> str:
    if (estimate := entry.estimate(metric, split)) is None:
        return ""
    return str(estimate._replace(spread=estimate.spread and estimate.spread / len(entry.by_seed(split)) ** 0.5))


def score_rows(entries: Sequence[LeaderboardRow]) -> Iterator[list[Any]]:
    """A header, then every score of every record."""
    yield ["method", "task", "data", "seed", "record", "split", "condition", "metric", "value", "low", "high", "drop"]
    for entry in entries:
        for record in entry.records:
            run = [entry.name, record.task.name, record.data.status, record.seed, record.id]
            clean = {(score.split, score.metric): score.value for score in record.scores if score.condition == CLEAN}
            for s in record.scores:
                yield [*run, s.split, s.condition, s.metric, s.value, s.low, s.high, clean[s.split, s.metric] - s.value]
            for s in record.retention:
                yield [*run, s.split, s.condition, f"{s.metric}_retention", s.value, s.low, s.high, ""]
            for s in record.position_errors:
                yield [*run, s.split, s.condition, s.metric, s.value, s.low, s.high, ""]
            for s in record.label_scores:
                yield [*run, s.split, s.condition, s.metric + OF_LABEL + s.label, s.value, s.low, s.high, ""]
