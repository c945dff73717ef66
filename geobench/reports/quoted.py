"""Figures quoted from papers. They lie in `quoted/<task>.toml` beside the task's file, and never rank."""

from collections.abc import Iterator
from pathlib import Path

from geobench.api import Config
from geobench.api.config import read_toml
from geobench.registry import installed
from geobench.reports.tables import Table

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


def _quoted_files() -> dict[str, Path]:
    files = (Path(str(spec.target)) for spec in installed().specs("task"))
    return {file.stem: path for file in files if (path := file.parent / "quoted" / file.name).is_file()}


def quoted_tasks() -> set[str]:
    return set(_quoted_files())


def quoted_tables(task: str) -> Iterator[Table]:
    if (file := _quoted_files().get(task)) is None:
        return
    quoted = Quoted.parse(read_toml(file, "quoted figures in"), f"quoted/{file.name}")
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
        yield Table(
            table.title, ["Method", "Setting", *titles, "Distractors", "Arithmetic"], rows, f"Source: {table.source}."
        )
