"""The tables of scores that the terminal and the reports show."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from geobench.api import GeobenchError, Metric, Protocol
from geobench.registry import installed
from geobench.reports.rows import LeaderboardRow, all_conditions
from geobench.reports.tables import Table
from geobench.results.record import CLEAN, ConditionInfo, ProtocolInfo, Record, Score
from geobench.tasks import load_task

_LEGEND = "In percent unless the heading gives a unit, with the 95% interval and, after ±, the deviation over seeds."
_BUDGET = "Methods run under the task's small budget, not their full recipes; each record lists the departures."


def shown_metrics(protocol: ProtocolInfo, scores: Iterable[Score]) -> dict[str, Metric]:
    """The columns of a table of `scores`, led by the ranking metric."""
    present = {score.metric for score in scores}
    shown = (
        name
        for name, own in protocol.metrics.items()
        if name in present and (own.shown or name in protocol.main_metrics)
    )
    return {name: protocol.metrics[name] for name in (protocol.ranking, *shown)}


def metrics_of(rows: Sequence[LeaderboardRow]) -> dict[str, Metric]:
    scores = (score for row in rows for score in row.records[-1].all_scores)
    return shown_metrics(rows[0].protocol, scores)


def footnote(metrics: Mapping[str, Metric]) -> str:
    return " ".join(dict.fromkeys(metric.note for metric in metrics.values() if metric.note))


def meanings(record: Record) -> dict[str, str]:
    """By metric, as far as the record's protocol is installed and explains them."""
    try:
        declared = installed().find("protocol", record.task.protocol).load(Protocol).metrics
    except GeobenchError:
        return {}
    return {name: own.meaning for name, own in declared.items() if own.meaning}


def explained(record: Record, metrics: Mapping[str, Metric]) -> str:
    return " ".join(f"{metrics[name].title} is {own}." for name, own in meanings(record).items() if name in metrics)


def condition_title(name: str, info: ConditionInfo | None) -> str:
    """With the caveat in brackets that its series' title may end in."""
    _, bracket, caveat = (info.series if info else "").partition(" (")
    return name + bracket + caveat


def score_table(protocol: ProtocolInfo, scores: Sequence[Score]) -> Table:
    """The clean scores of one run, a line for each split."""
    metrics = shown_metrics(protocol, scores)
    splits: dict[str, dict[str, Score]] = defaultdict(dict)
    for score in scores:
        if score.condition == CLEAN:
            splits[score.split][score.metric] = score
    lines = []
    for split, own in splits.items():
        shown = [own.get(metric) for metric in metrics]
        lines.append([split, *(f"{score.value:.2f}" if score else "" for score in shown)])
        lines.append(["  95%", *(f"{score.low:.1f}-{score.high:.1f}" if score else "" for score in shown)])
    return Table("", ["split", *(metric.heading for metric in metrics.values())], lines, footnote(metrics))


def task_title(record: Record) -> str:
    return f"{record.task.name} v{record.task.version}, {record.data.status}"


def task_description(task: str) -> str:
    try:
        found = load_task(task)
    except GeobenchError:  # a task that was run from its file or class is not known here
        return ""
    return " ".join(filter(None, [f"{found.summary.rstrip('.')}.", found.note, _BUDGET * bool(found.budget.settings)]))


def run_summary(record: Record) -> str:
    heading = [
        f"{record.name} on {task_title(record)}",
        *(f"  - {text}" for text in (*record.data.leaks, *record.data.differences)),
    ]
    tables = [
        score_table(record.protocol, record.all_scores),
        *robustness_tables([LeaderboardRow("", [record])]),
        *condition_only_tables([LeaderboardRow(record.name, [record])]),
    ]
    return "\n\n".join(["\n".join(heading), *(table.text() for table in tables)])


def all_tables(rows: Sequence[LeaderboardRow]) -> list[Table]:
    """For rows on the same test data."""
    return [*clean_tables(rows), *robustness_tables(rows), *condition_only_tables(rows), *label_tables(rows)]


def clean_tables(rows: Sequence[LeaderboardRow]) -> Iterator[Table]:
    first = rows[0].first
    metrics = metrics_of(rows)
    for split in first.data.splits:
        lines = []
        for row in rows:
            estimates = (row.estimate(metric, split) for metric in metrics)
            cells = (estimate.with_interval() if estimate else "" for estimate in estimates)
            lines.append([row.name, str(len(row.by_seed(split))), *cells])
        note = f"{_LEGEND} {footnote(metrics)}"
        yield Table(
            f"{split} ({task_title(first)})",
            ["Method", "Seeds", *(metric.heading for metric in metrics.values())],
            lines,
            note.strip(),
        )


def robustness_tables(rows: Sequence[LeaderboardRow]) -> Iterator[Table]:
    """Shaped like the SDPL paper's Table VII: a line for each condition, and each score with its change from clean."""
    first, metrics = rows[0].first, rows[0].protocol.main_metrics
    columns = [(row, metric) for row in rows for metric in metrics]
    conditions = all_conditions(rows)
    suites = dict.fromkeys(suite for row in rows for suite in row.suites)
    for split in first.data.splits:
        lines = []
        for condition in (CLEAN, *conditions):
            lines.append(
                [
                    condition_title(condition, conditions.get(condition)),
                    *(_cell(row, metric, split, condition) for row, metric in columns),
                ]
            )
        for suite in suites:
            kept = (row.estimate(metric, split, suite) for row, metric in columns)
            lines.append([f"{suite}: % retained", *(estimate.with_interval() if estimate else "" for estimate in kept)])
        lines = [line for line in lines if any(line[1:])]
        if len(lines) > 1:
            headers = [
                "Condition",
                *(f"{row.name} {first.protocol.metrics[metric].heading}".strip() for row, metric in columns),
            ]
            yield Table(
                f"Robustness, {split} ({task_title(first)})", headers, lines, "In brackets, the change from clean."
            )


def condition_only_tables(rows: Sequence[LeaderboardRow], splits: Iterable[str] = ()) -> Iterator[Table]:
    """Of the metrics that have no clean score, since they measure something about the condition itself."""
    records = [record for row in rows for record in row.records]
    clean = {score.metric for record in records for score in record.all_scores if score.condition == CLEAN}
    metrics = {
        score.metric: record.protocol.metrics[score.metric]
        for record in records
        for score in record.scores
        if score.metric not in clean
    }
    for split in (splits or rows[0].first.data.splits) if metrics else ():
        lines = []
        for row, condition in product(rows, all_conditions(rows)):
            if any(cells := [row.estimate(metric, split, condition) for metric in metrics]):
                lines.append([row.name, condition, *(cell.with_interval() if cell else "" for cell in cells)])
        headers = ["Method", "Condition", *(metric.heading for metric in metrics.values())]
        yield Table(f"Scores that only conditions have, {split}", headers, lines, footnote(metrics))


def _cell(row: LeaderboardRow, metric: str, split: str, condition: str) -> str:
    if (estimate := row.estimate(metric, split, condition)) is None:
        return ""
    return str(estimate) if condition == CLEAN else f"{estimate} ({row.change(metric, split, condition):+z.2f})"


def label_tables(rows: Sequence[LeaderboardRow]) -> Iterator[Table]:
    """Shaped like the DMCMF paper's Table 1."""
    first = rows[0].first
    labels = dict.fromkeys(score.label for score in first.label_scores)
    for split, (metric, declared) in product(first.data.splits if labels else (), first.protocol.label_metrics.items()):
        lines = [[label, *(str(row.estimate(metric, split, label=label) or "") for row in rows)] for label in labels]
        headers = ["Label", *(row.name for row in rows)]
        yield Table(
            f"{declared.heading} by label ({task_title(first)})",
            headers,
            lines,
            "After ±, the standard deviation over seeds.",
        )


def score_rows(rows: Sequence[LeaderboardRow]) -> Iterator[list[Any]]:
    """A header, then every score of every record."""
    yield ["method", "task", "data", "seed", "record", "split", "condition", "metric", "value", "low", "high", "drop"]
    for row in rows:
        for record in row.records:
            run = [row.name, record.task.name, record.data.status, record.seed, record.id]
            clean = {(score.split, score.metric): score.value for score in record.scores if score.condition == CLEAN}
            for s in record.scores:
                drop = clean[s.split, s.metric] - s.value if (s.split, s.metric) in clean else ""
                yield [*run, s.split, s.condition, s.metric, s.value, s.low, s.high, drop]
            for s in record.retention:
                yield [*run, s.split, s.condition, f"{s.metric}_retention", s.value, s.low, s.high, ""]
            for s in record.position_errors:
                yield [*run, s.split, s.condition, s.metric, s.value, s.low, s.high, ""]
            for s in record.label_scores:
                yield [*run, s.split, s.condition, f"{s.metric} of {s.label}", s.value, s.low, s.high, ""]
