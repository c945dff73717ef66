"""From per-query outcomes to scores with intervals, under any protocol."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from geobench.api import GeobenchError, Outcomes, Protocol, Replicate, Replicates, Resamples
from geobench.api.bootstrap import RESAMPLES, percentile_interval, share_interval
from geobench.identity import code_of
from geobench.registry import installed
from geobench.results.record import CLEAN, LabelScore, ProtocolInfo, Record, Score


@dataclass(frozen=True)
class Summary:
    scores: list[Score]
    position_errors: list[Score]
    """The scores in metres."""
    label_scores: list[LabelScore]
    retention: list[Score]
    outcomes: dict[tuple[str, str], Outcomes]
    """As given, with the `replicates` of the ranking metric, which leaderboards compare."""


def describe_protocol(name: str, rank_by: str | None = None) -> tuple[Protocol, ProtocolInfo]:
    kind = installed().find("protocol", name).load(Protocol)
    code = code_of(kind, "geobench.api.bootstrap", "geobench.engine.ranking")
    return kind(), ProtocolInfo.of(kind, code.label, rank_by)


def installed_protocol(record: Record) -> Protocol | None:
    """The one that scored a record, if it is here and unchanged."""
    try:
        protocol, info = describe_protocol(record.task.protocol)
    except GeobenchError:
        return None
    return protocol if info.code == record.protocol.code else None


def measure(protocol: Protocol, outcomes: Outcomes) -> Replicates:
    """A metric whose value is not finite is left out."""
    name = type(protocol).__name__
    if protocol.resampled not in outcomes:
        raise GeobenchError(f"The outcomes of {name} lack {protocol.resampled!r}, which it declares as `resampled`.")
    replicates = protocol.measure(outcomes, Resamples(outcomes[protocol.resampled]))
    for key, replicate in replicates.items():
        if not (key in protocol.metrics if isinstance(key, str) else key[0] in protocol.label_metrics):
            raise GeobenchError(f"{name} measures {key!r}, which it does not declare as a metric.")
        if np.shape(replicate) != (1 + RESAMPLES,):
            raise GeobenchError(f"{name} must compute {key!r} through the `resamples` that `measure` is given.")
    return {key: replicate for key, replicate in replicates.items() if np.isfinite(replicate[0])}


def summarise(
    protocol: Protocol,
    info: ProtocolInfo,
    outcomes: Mapping[tuple[str, str], Outcomes],
    suites: Mapping[str, Sequence[str]] = {},
) -> Summary:
    """`outcomes` are by split and condition."""
    replicates = {key: measure(protocol, part) for key, part in outcomes.items()}
    summary = Summary([], [], [], [*_retention(info, replicates, suites)], dict(outcomes))
    for (split, condition), own in replicates.items():
        units = len(np.unique(outcomes[split, condition][info.resampled]))
        for key, replicate in own.items():
            metric, label = (key, None) if isinstance(key, str) else key
            unit = (info.metrics if label is None else info.label_metrics)[metric].unit
            low, high = share_interval(replicate, units) if unit == "%" else percentile_interval(replicate)
            score = Score(split=split, condition=condition, metric=metric, value=replicate[0], low=low, high=high)
            if label is not None:
                summary.label_scores.append(LabelScore(**dict(score), label=label))
            else:
                (summary.position_errors if unit == "m" else summary.scores).append(score)
        if info.ranking in own:
            ranking = {"replicates": own[info.ranking].astype(np.float32)}
            summary.outcomes[split, condition] = outcomes[split, condition] | ranking
    return summary


def _retention(
    info: ProtocolInfo, replicates: dict[tuple[str, str], Replicates], suites: Mapping[str, Sequence[str]]
) -> Iterator[Score]:
    """A share of the clean score means something only where more is better."""
    splits = [split for split, condition in replicates if condition == CLEAN]
    metrics = [metric for metric in info.main_metrics if info.metrics[metric].higher_is_better]
    for (suite, conditions), split, metric in product(suites.items(), splits, metrics):
        parts = [replicates[split, name] for name in (CLEAN, *conditions) if (split, name) in replicates]
        if len(parts) > 1 and all(metric in part for part in parts) and parts[0][metric][0] > 0:
            clean, *touched = (part[metric] for part in parts)
            ratio: Replicate = 100 * np.mean(touched, axis=0)[clean > 0] / clean[clean > 0]
            low, high = percentile_interval(ratio)
            yield Score(split=split, condition=suite, metric=metric, value=ratio[0], low=low, high=high)
