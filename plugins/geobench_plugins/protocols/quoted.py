"""Retrieval figures quoted from papers, and whether the official scorer can have given them."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from geobench.api import Config
from geobench.api.protocol import QuotedFigures

_ROUNDING = 0.0101  # some papers cut off the third decimal


class QuotedSplit(Config):
    queries: int
    one_match: bool


class QuotedTable(Config):
    title: str
    source: str
    splits: tuple[str, ...]
    metrics: tuple[str, ...] = ("R@1", "AP")
    rows: list[tuple[str, str, str, tuple[float, ...]]]
    """Method, setting, distractor rule, and the metrics for each split."""


class Quoted(Config):
    splits: dict[str, QuotedSplit] = {}
    """Those whose size is known, so that their figures can be checked."""
    tables: list[QuotedTable]


def impossibilities(recall: float, ap: float | None, split: QuotedSplit) -> Iterator[str]:
    """Why the official scorer cannot have given this pair."""
    hits = recall * split.queries / 100
    if abs(hits - round(hits)) * 100 / split.queries > _ROUNDING:
        yield f"R@1 is no share of {split.queries:,} queries"
    if ap is None or not split.one_match:
        return
    if ap < recall - _ROUNDING:
        yield "AP is below R@1"
    if ap > (ceiling := recall + (100 - recall) / 4) + _ROUNDING:
        yield f"AP is above its ceiling of {ceiling:.2f}"


def _arithmetic(table: QuotedTable, figures: tuple[float, ...], splits: Mapping[str, QuotedSplit]) -> str:
    by_column = dict(zip(product(table.splits, table.metrics), figures, strict=True))
    if not splits.keys() >= set(table.splits):
        return "not checked"
    faults = [
        f"{split}: {fault}"
        for split in table.splits
        for fault in impossibilities(by_column[split, "R@1"], by_column.get((split, "AP")), splits[split])
    ]
    return f"IMPOSSIBLE ({'; '.join(faults)})" if faults else "possible"


def quoted_tables(values: Mapping[str, Any]) -> Iterator[QuotedFigures]:
    quoted = Quoted.parse(values, "quoted figures")
    for table in quoted.tables:
        rows = [
            [method, setting, *(f"{own:.2f}" for own in figures), rule, _arithmetic(table, figures, quoted.splits)]
            for method, setting, rule, figures in table.rows
        ]
        titles = map(" ".join, product(table.splits, table.metrics))
        yield QuotedFigures(
            table.title, ["Method", "Setting", *titles, "Distractors", "Arithmetic"], rows, f"Source: {table.source}."
        )
