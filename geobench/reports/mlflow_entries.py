"""What a record becomes in MLflow: a run's name, tags, parameters and metrics, and its experiment's description."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from geobench.api import Curves
from geobench.identity import digest
from geobench.reports.summary import meanings, shown_metrics, task_description
from geobench.reports.tables import escape_markdown
from geobench.results.record import CLEAN, Record

_BY_LABEL = "by_label"

Point = tuple[str, int, float]
"""A metric's name, a step and a value."""


def description(record: Record) -> str:
    protocol, split = record.protocol, next(iter(record.data.splits))
    ranking, metrics = protocol.metrics[protocol.ranking], shown_metrics(protocol, record.all_scores)
    paragraphs = [
        task_description(record.task.name),
        f"Runs are ranked by {ranking.title} of {split}, where {'higher' if ranking.higher_is_better else 'lower'} is "
        f"better. It is logged first, as {keyed([_ranking_point(record, 0)])[0][0]}. Every score is logged as "
        f"SPLIT/METRIC, for the splits {', '.join(record.data.splits)}. Runs compare only if their tags task_version "
        "and data_fingerprint are the same.",
    ]
    meant = meanings(record)
    listed = (", ".join(filter(None, [f"{name}: {own.axis}", meant.get(name)])) for name, own in metrics.items())
    return "\n\n".join(
        [*map(escape_markdown, filter(None, paragraphs)), "\n".join(f"- {escape_markdown(own)}" for own in listed)]
    )


def _ranking_point(record: Record, value: float) -> Point:
    """MLflow lists metrics in the order of their names, so this one's begins with a digit."""
    return f"0_ranking/{next(iter(record.data.splits))}/{record.protocol.ranking}", 0, value


def run_name(record: Record) -> str:
    marked = record.data.synthetic or record.data.composed or record.data.official is False
    return f"{record.name[:180]} seed={record.seed}" + (f" ({record.data.status})" if marked else "")


def run_parameters(record: Record) -> dict[str, Any]:
    run = {"method": record.method.name, "preset": record.method.preset, "seed": record.seed}
    return record.method.config | run | {"precision": record.precision}


def run_tags(record: Record) -> dict[str, str]:
    return {
        "record": record.id,
        "task_version": str(record.task.version),
        "data": record.data.status,
        "data_fingerprint": record.data.fingerprint[:12],
        "weights_digest": record.weights.digest[:12],
        "code": record.method.code,
        "ranking_metric": record.protocol.ranking,
        **({"leaks": "; ".join(record.data.leaks)} if record.data.leaks else {}),
        "hardware": record.hardware,
        "mlflow.source.name": "geobench",
    }


def run_metrics(record: Record) -> Iterator[Point]:
    main = record.protocol.main_metrics
    clean = {(score.split, score.metric): score.value for score in record.all_scores if score.condition == CLEAN}
    if (headline := clean.get((next(iter(record.data.splits)), record.protocol.ranking))) is not None:
        yield _ranking_point(record, headline)
    series: dict[tuple[str, int], float] = {}
    for score in record.all_scores:
        if score.condition == CLEAN:
            yield f"{score.split}/{score.metric}", 0, score.value
        elif score.metric in main:
            yield f"{score.split}/{score.condition}/{score.metric}", 0, score.value
            if (info := record.conditions[score.condition]).severity and (score.split, score.metric) in clean:
                name = f"by_severity/{score.split}/{info.series}/{score.metric}"
                series |= {(name, 0): clean[score.split, score.metric], (name, round(info.severity)): score.value}
    yield from ((*key, value) for key, value in sorted(series.items()))
    yield from ((f"retention/{s.split}/{s.condition}/{s.metric}", 0, s.value) for s in record.retention)
    yield from ((f"seconds/{stage}", 0, seconds) for stage, seconds in record.timings.items())
    for s in (score for score in record.label_scores if score.condition == CLEAN):
        yield f"{_BY_LABEL}/{s.metric}/{s.label}", 0, s.value
    fits = {CLEAN: record.training} | {name: info.training for name, info in record.conditions.items()}
    for condition, training in fits.items():
        yield from curve_points(condition, training.curves if training else {})


def curve_points(condition: str, curves: Curves) -> Iterator[Point]:
    prefix = "train" if condition == CLEAN else f"train/{condition}"
    for name, curve in curves.items():
        epochs = curves.get("val_epoch", ()) if name.startswith("val_") else ()
        steps = epochs if len(epochs) == len(curve) else range(1, len(curve) + 1)
        points = zip(steps, curve, strict=True) if name != "val_epoch" else ()
        yield from ((f"{prefix}/{name}", int(epoch), float(value)) for epoch, value in points)


def keyed(points: Iterable[Point]) -> list[Point]:
    points = list(points)
    keys = _metric_keys({name for name, _, _ in points})
    return [(keys[name], step, value) for name, step, value in points]


def _metric_keys(names: Collection[str]) -> dict[str, str]:
    """Names that would share a key get a digest, but for one that needed no change."""
    keys = {}
    for name in names:
        *folders, label = name.split("/", 2)
        is_label = folders[:1] == [_BY_LABEL]
        keys[name] = _safe("/".join([*folders, re.sub("[./]", "_", label[:100]) if is_label else label]))[:240]
    counts = Counter(keys.values())
    return {name: key if counts[key] == 1 or key == name else f"{key}-{digest(name)[:6]}" for name, key in keys.items()}


def _safe(name: str) -> str:
    """MLflow rejects a whole batch for one name with other characters."""
    return re.sub(r"[^\w./-]+", "_", name.replace(")", ""))
