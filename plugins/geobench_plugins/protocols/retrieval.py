"""The retrieval protocol of University-1652, with DenseUAV's metrics where images have coordinates."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobench.api import (
    Answers,
    GeobenchError,
    Metric,
    Model,
    Outcomes,
    Protocol,
    Replicates,
    Requirement,
    Resamples,
    Sample,
    Similarities,
    Split,
)
from geobench.api.dataset import Indices, distractor_mask
from geobench.engine.ranking import best_columns, dot_products, metres_between

log = logging.getLogger("geobench.plugins")

NO_DISTRACTORS = "_no_distractors"
TOP = 10
SDM_DEPTHS = (1, 3, 5, 10)
MA_METRES = (1, 5, 10, 20, 50, 100)
_SDM_SCALE = 5000
_OFFICIAL = {f"recall_at_{k}": f"R@{k}" for k in (1, 5, 10)} | {"recall_at_top1pct": "R@top1%", "ap": "AP"}
MEANINGS = {
    "recall_at_1": "the share of queries whose first result shows the right place",
    "recall_at_5": "the share with the right place among the first five results",
    "recall_at_10": "the share with the right place among the first ten",
    "recall_at_top1pct": "the share with the right place in the first hundredth of the gallery",
    "ap": "the average precision, which is 100 only if all right images come before all wrong ones",
}
_STARRED = "* With distractors dropped from the gallery, as the Sample4Geo family publishes. Not the official protocol."
_FIGURES = "geobench_plugins.protocols.figures"

AveragePrecision = Callable[[NDArray[Any]], NDArray[np.float64]]
"""Of matches at the given ascending 1-based ranks (last axis)."""


class Retrieval(Protocol):
    """Ranks the gallery for each query, as University-1652's official scorer does."""

    version = 1
    metrics = {
        **{name: Metric(title=title, meaning=MEANINGS.get(name, "")) for name, title in _OFFICIAL.items()},
        **{
            name + NO_DISTRACTORS: Metric(title=f"{title}*", shown=name in ("recall_at_1", "ap"), note=_STARRED)
            for name, title in _OFFICIAL.items()
        },
        "ndcg_at_10": Metric(title="nDCG@10"),
        **{f"sdm_at_{depth}": Metric(title=f"SDM@{depth}", shown=depth in (1, 5)) for depth in SDM_DEPTHS},
        **{f"ma_at_{limit}": Metric(title=f"MA@{limit}m", shown=limit in (5, 20)) for limit in MA_METRES},
        "mean_error_metres": Metric(title="mean error", unit="m", higher_is_better=False),
        "median_error_metres": Metric(title="median error", unit="m", higher_is_better=False),
    }
    main_metrics = ("recall_at_1", "ap")
    figures = {
        "Match curves": f"{_FIGURES}:match_curves",
        "Curves of distance": f"{_FIGURES}:distance_curves",
        "Heat maps": f"{_FIGURES}:heat_maps",
        "Sheets of results": f"{_FIGURES}:best_matches",
    }
    quoted_tables = "geobench_plugins.protocols.quoted:quoted_tables"

    def evaluate(self, model: Model, split: Split) -> Outcomes:
        return rank_gallery(model.search(split.queries, split.gallery), split)

    def measure(self, outcomes: Outcomes, resamples: Resamples) -> Replicates:
        shares = {name: 100 * mean for name, mean in resamples.means(per_query_metrics(outcomes)).items()}
        errors = {}
        if "metres" in outcomes:
            errors = resamples.means({"mean_error_metres": outcomes["metres"]})
            errors["median_error_metres"] = resamples.median(outcomes["metres"])
        return dict([*shares.items(), *errors.items()])

    def requirements(self, split: Split) -> list[Requirement]:
        pairs = zip(split.queries, split.answers(), strict=True)
        unmatched = [query.id for query, answers in pairs if not len(answers.right)]
        return [Requirement("every query has a match", unmatched, "without one")]


class MultiQuery(Retrieval):
    """All queries of a place are one query, whose similarity to a gallery image is the mean of theirs."""

    version = 1

    def evaluate(self, model: Model, split: Split) -> Outcomes:
        if split.relevance or split.ignored:
            raise GeobenchError("multi_query joins the queries of a place, so they cannot have answers of their own.")
        rows = defaultdict(list)
        for row, query in enumerate(split.queries):
            rows[query.place].append(row)
        joined = replace(split, queries=[split.queries[own[0]] for own in rows.values()])
        if "search" not in model.abilities:
            queries = model.embed(split.queries)
            means = np.stack([queries[own].mean(axis=0) for own in rows.values()])
            return rank_gallery(dot_products(means, model.embed(split.gallery, "gallery")), joined)
        number = {place: index for index, place in enumerate(rows)}
        totals = np.zeros((len(rows), len(split.gallery)), np.float32)
        for block_rows, scores in model.search(split.queries, split.gallery):
            for row, own_scores in zip(block_rows, scores, strict=True):
                place = split.queries[row].place
                totals[number[place]] += own_scores / len(rows[place])
        return rank_gallery([(np.arange(len(rows)), totals)], joined)


def rank_gallery(blocks: Iterable[tuple[Indices, Similarities]], split: Split) -> Outcomes:
    """The ranks and the official AP and, if the queries have coordinates, DenseUAV's distances."""
    outcomes = rank_answers(blocks, split, trapezoidal_ap)
    if all(query.coordinates for query in split.queries):
        outcomes |= _distances(split, outcomes["top"])
    return outcomes


def rank_answers(blocks: Iterable[tuple[Indices, Similarities]], split: Split, ap_of: AveragePrecision) -> Outcomes:
    """Where each query's right answers rank, with and without distractors."""
    answers, count = split.answers(), len(split.queries)
    if not any(len(own.right) for own in answers):
        raise GeobenchError("No query's place is in the gallery. Check that both use the same place labels.")
    distractors = distractor_mask(answers, len(split.gallery))
    outcomes: Outcomes = {
        "query": np.array([query.id for query in split.queries]),
        "place": np.array([query.place for query in split.queries]),
        "gallery": np.array([sample.id for sample in split.gallery]),
        "gallery_size": np.array(len(split.gallery)),
        "top": np.zeros((count, min(TOP, len(split.gallery))), np.int32),
    }
    for suffix in ("", NO_DISTRACTORS):
        outcomes |= {"rank" + suffix: np.zeros(count, np.int32), "ap" + suffix: np.zeros(count)}
    for rows, scores in blocks:
        right = [answers[row].right for row in rows]
        for own_scores, row in zip(scores, rows, strict=True) if split.ignored else ():
            own_scores[answers[row].ignored] = -np.inf
        outcomes["top"][rows] = best_columns(scores, TOP, last_in_ties=right)
        outcomes["rank"][rows], outcomes["ap"][rows] = rank_matches(scores, right, ap_of)
        np.copyto(scores, -np.inf, where=distractors)
        without = rank_matches(scores, right, ap_of)
        outcomes["rank" + NO_DISTRACTORS][rows], outcomes["ap" + NO_DISTRACTORS][rows] = without
    if any(own.grades for own in answers):
        outcomes["ndcg"] = np.array([*map(_ndcg, outcomes["top"], answers)])
    return outcomes


def rank_matches(
    scores: Similarities, matches: list[Indices], ap_of: AveragePrecision
) -> tuple[Indices, NDArray[np.float64]]:
    """Each row's rank of its first match (0 without one) and its AP, by counting rivals and not sorting.

    `matches[i]` are the columns that are right for row i. A rival that ties with a match ranks above it.
    """
    first_rank = np.zeros(len(scores), np.intp)
    ap = np.zeros(len(scores))
    counts = np.array([len(columns) for columns in matches])

    single = np.flatnonzero(counts == 1)
    if len(single):
        threshold = np.full((len(scores), 1), np.inf, np.float32)
        threshold[single, 0] = scores[single, np.concatenate([matches[row] for row in single])]
        first_rank[single] = np.count_nonzero(scores >= threshold, axis=1)[single]
        ap[single] = ap_of(first_rank[single, None])

    for row in np.flatnonzero(counts > 1):
        wanted = np.sort(scores[row, matches[row]])[::-1]
        is_rival = scores[row] >= wanted[-1]
        is_rival[matches[row]] = False
        rivals = np.sort(scores[row, is_rival])
        ranks = np.arange(1, len(wanted) + 1) + len(rivals) - np.searchsorted(rivals, wanted)
        first_rank[row], ap[row] = ranks[0], ap_of(ranks)
    return first_rank, ap


def trapezoidal_ap(ranks: NDArray[Any]) -> NDArray[np.float64]:
    """The official AP of matches at the given ascending 1-based ranks (last axis)."""
    found = np.arange(1, ranks.shape[-1] + 1)
    precision_before = np.where(ranks == 1, 1.0, (found - 1) / np.maximum(ranks - 1, 1))
    return ((found / ranks + precision_before) / 2).mean(axis=-1)


def _ndcg(top: Indices, answers: Answers) -> float:
    grades = dict.fromkeys(answers.right.tolist(), 1.0) | dict(answers.grades)
    discounts = 1 / np.log2(np.arange(2, len(top) + 2))
    best = sorted(grades.values(), reverse=True)[: len(top)]
    found = discounts @ [grades.get(column, 0) for column in top.tolist()]
    return float(found / (discounts[: len(best)] @ best)) if best else 0.0


def positions(split: Split, top: Indices) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Of each query, and of its best gallery images. That of an ignored image is NaN, like an unknown one."""
    queries, retrieved = _coordinates(split.queries), _coordinates(split.gallery)[top]
    for row, own in enumerate(split.answers() if split.ignored else ()):
        retrieved[row, len(split.gallery) - len(own.ignored) :] = np.nan
    return queries, retrieved


def _distances(split: Split, top: Indices) -> Outcomes:
    """From each query to its best gallery images. One of unknown position is infinitely far."""
    queries, retrieved = positions(split, top)
    # The official SDM rounds coordinates to float32, a step of 0.7 m that changes an image's term by up to 4%.
    steps = queries.astype(np.float32)[:, None] - retrieved.astype(np.float32)
    distances = {"degrees": np.linalg.norm(steps, axis=2), "metres": metres_between(queries, retrieved[:, 0])}
    if lost := np.isnan(distances["metres"]).sum():
        log.warning(
            "The first result of %d of %d queries has no coordinates, so the mean error is withheld. "
            "The median counts them as the worst, and is withheld if they are half or more.",
            *(lost, len(queries)),
        )
    return {name: np.where(np.isnan(values), np.inf, values) for name, values in distances.items()}


def _coordinates(samples: Sequence[Sample]) -> NDArray[np.float64]:
    return np.array([sample.coordinates or (np.nan, np.nan) for sample in samples], float)


def sdm(distances: NDArray[Any], depth: int, scale: float = _SDM_SCALE) -> NDArray[np.float64]:
    """Nearness of the first `depth` results, weighted by rank. A shorter gallery counts at its own length."""
    first = distances[:, :depth].astype(float)
    return np.average(np.exp(-scale * first), axis=1, weights=np.arange(first.shape[1], 0, -1))


def per_query_metrics(outcomes: Outcomes) -> dict[str, NDArray[Any]]:
    """Every share's value for each query, from 0 to 1."""
    # The official scorer reads its 0-based curve at round(1% of the gallery), so the cut-off is one rank more.
    cutoffs = {"1": 1, "5": 5, "10": 10, "top1pct": round(int(outcomes["gallery_size"]) * 0.01) + 1}
    metrics: dict[str, NDArray[Any]] = {}
    for suffix in ("", NO_DISTRACTORS):
        rank = outcomes["rank" + suffix]
        for name, cutoff in cutoffs.items():
            metrics[f"recall_at_{name}{suffix}"] = (rank > 0) & (rank <= cutoff)
        metrics["ap" + suffix] = outcomes["ap" + suffix]
    if "ndcg" in outcomes:
        metrics["ndcg_at_10"] = outcomes["ndcg"]
    if "metres" in outcomes:
        metrics |= {f"sdm_at_{depth}": sdm(outcomes["degrees"], depth) for depth in SDM_DEPTHS}
        metrics |= {f"ma_at_{limit}": outcomes["metres"] < limit for limit in MA_METRES}
    return metrics
