"""Retrieval figures quoted from papers, and whether the official scorer can have given them."""

from collections.abc import Iterator, Mapping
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
    second_metric: str = "AP"
    rows: list[tuple[str, str, str, tuple[float, ...]]]
    """Method, setting, distractor rule, and R@1 and the second metric for each split."""


class Quoted(Config):
    splits: dict[str, QuotedSplit]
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


def quoted_tables(values: Mapping[str, Any]) -> Iterator[QuotedFigures]:
    quoted = Quoted.parse(values, "quoted figures")
    for table in quoted.tables:
        rows = []
        for method, setting, rule, figures in table.rows:
            faults = [
                f"{split}: {fault}"
                for split, recall, second in zip(table.splits, figures[::2], figures[1::2], strict=True)
                for fault in impossibilities(
                    recall, second if table.second_metric == "AP" else None, quoted.splits[split]
                )
            ]
            check = f"IMPOSSIBLE ({'; '.join(faults)})" if faults else "possible"
            rows.append([method, setting, *(f"{figure:.2f}" for figure in figures), rule, check])
        titles = (f"{split} {metric}" for split in table.splits for metric in ("R@1", table.second_metric))
        yield QuotedFigures(
            table.title, ["Method", "Setting", *titles, "Distractors", "Arithmetic"], rows, f"Source: {table.source}."
        )
