"""From per-query outcomes to scores with intervals, under any protocol."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from geobench.protocols import localisation, multilabel, retrieval
from geobench.protocols.intervals import Replicates, percentile_interval, score_interval
from geobench.protocols.scores import CLEAN, OF_LABEL, LabelScore, Outcomes, Score


@dataclass(frozen=True)
class Protocol:
    replicates: Callable[[Outcomes], Replicates]
    main_metrics: tuple[str, ...]
    """Those that robustness is reported in. The first ranks a leaderboard."""
    unpublished: tuple[str, ...] = ()
    """The outcomes that a published board leaves out, since they give away the dataset's labels."""


RETRIEVAL = Protocol(retrieval.replicates, ("recall_at_1", "ap"))
MULTILABEL = Protocol(multilabel.replicates, ("map", "macro_f1", "accuracy"), ("truth", "scores", "predicted"))
PROTOCOLS = {"retrieval": RETRIEVAL, "multi_query": RETRIEVAL, "multilabel": MULTILABEL}


@dataclass(frozen=True)
class RunSummary:
    scores: list[Score]
    retention: list[Score]
    label_scores: list[LabelScore]
    position_errors: list[Score]
    outcomes: dict[tuple[str, str], Outcomes]
    """As given, with the `replicates` of the ranking metric, which leaderboards compare."""


def count_places(outcomes: Outcomes) -> int:
    return len(np.unique(outcomes["place"]))


def summarise(protocol: Protocol, outcomes: Outcomes, split: str) -> list[Score]:
    return summarise_run(protocol, {(split, CLEAN): outcomes}, {}).scores


def summarise_run(
    protocol: Protocol, outcomes: Mapping[tuple[str, str], Outcomes], suites: Mapping[str, Sequence[str]]
) -> RunSummary:
    """`outcomes` are by split and condition."""
    replicates = {key: protocol.replicates(part) for key, part in outcomes.items()}
    places = {split: count_places(part) for (split, condition), part in outcomes.items() if condition == CLEAN}
    scores, label_scores = [], []
    for (split, condition), metrics in replicates.items():
        for name, replicate in metrics.items():
            metric, _, label = name.partition(OF_LABEL)
            low, high = score_interval(replicate, places[split])
            score = Score(split=split, condition=condition, metric=metric, value=replicate[0], low=low, high=high)
            if label:
                label_scores.append(LabelScore(**dict(score), label=label))
            else:
                scores.append(score)
    ranking = protocol.main_metrics[0]
    kept = {key: part | {"replicates": replicates[key][ranking].astype(np.float32)} for key, part in outcomes.items()}
    return RunSummary(scores, [*_retention(protocol, replicates, suites)], label_scores, [*_errors(outcomes)], kept)


def _errors(outcomes: Mapping[tuple[str, str], Outcomes]) -> Iterator[Score]:
    for (split, condition), part in outcomes.items():
        for metric, replicate in (localisation.error_replicates(part) if "metres" in part else {}).items():
            low, high = percentile_interval(replicate)
            yield Score(split=split, condition=condition, metric=metric, value=replicate[0], low=low, high=high)


def _retention(
    protocol: Protocol, replicates: dict[tuple[str, str], Replicates], suites: Mapping[str, Sequence[str]]
) -> Iterator[Score]:
    for suite, conditions in suites.items():
        for split in (split for split, condition in replicates if condition == CLEAN):
            touched = [replicates[split, condition] for condition in conditions if (split, condition) in replicates]
            for metric in protocol.main_metrics:
                clean = replicates[split, CLEAN][metric]
                if touched and clean[0]:
                    ratio = 100 * np.mean([part[metric] for part in touched], axis=0)[clean > 0] / clean[clean > 0]
                    low, high = percentile_interval(ratio)
                    yield Score(split=split, condition=suite, metric=metric, value=ratio[0], low=low, high=high)
