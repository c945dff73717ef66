"""A table of photos and their labels: a 0/1 column for each label, or one column of label names."""

import logging
import re
from pathlib import Path
from typing import NamedTuple

from geobench.api import GeobenchError, Sample
from geobench.api.tables import IMAGE_COLUMNS, ImageFinder, Row, TextTable, read_table

log = logging.getLogger("geobench.tasks")

_LIST_COLUMNS = ("labels", "label", "tags", "classes", "categories")
_SPLITS = {"train": False, "training": False, "test": True, "testing": True}
_WORDS = {"": False, "no": False, "n": False, "false": False, "yes": True, "y": True, "true": True, "x": True}


class LabelledPhoto(NamedTuple):
    sample: Sample
    is_test: bool | None
    """None if the table has no split column."""


def read_label_table(file: Path, root: Path) -> tuple[list[str], list[LabelledPhoto]]:
    """The labels' names and the photos, both sorted."""
    table, finder = read_table(file, IMAGE_COLUMNS), ImageFinder(root)
    names, labels = _listed_labels(table) or _column_labels(table)
    if not names:
        raise GeobenchError(f"{file} has no labels. Give a 0/1 column for each, or one column named labels.")
    photos: dict[Path, LabelledPhoto] = {}
    for row, own in zip(table.rows, labels, strict=True):
        path = finder.find(row)
        name = finder.name(path)
        photo = LabelledPhoto(Sample(name, "photo", name, path, labels=tuple(sorted(own))), is_test(row))
        if photos.setdefault(path, photo) != photo:
            raise row.error(f"{name} stands in an earlier line with other values. Give each photo one line.")
    finder.report_unlisted(photos)
    return sorted(names), sorted(photos.values(), key=lambda photo: photo.sample.id)


def is_test(row: Row) -> bool | None:
    if "split" not in row.cells:
        return None
    if (split := row.cells["split"].casefold()) not in _SPLITS:
        raise row.error(f"the split is {row.cells['split']!r}, and must be train or test.")
    return _SPLITS[split]


def _listed_labels(table: TextTable) -> tuple[set[str], list[set[str]]] | None:
    if (column := next((key for key in _LIST_COLUMNS if key in table.titles), None)) is None:
        return None
    cells = (re.split("[;,|]", row.cells[column]) for row in table.rows)
    labels = [{" ".join(label.split()).casefold() for label in cell} - {""} for cell in cells]
    return set().union(*labels), labels


def _column_labels(table: TextTable) -> tuple[set[str], list[set[str]]]:
    names = {}
    for key, title in table.titles.items():
        if key not in (*IMAGE_COLUMNS, "split"):
            if {_truth(row.cells[key]) for row in table.rows if row.cells[key]} == {None}:
                log.warning("The column %r of %s holds no 0 or 1, so it is not read as a label.", title, table.file)
            else:
                names[key] = title.casefold()
    return set(names.values()), [{name for key, name in names.items() if _applies(row, key)} for row in table.rows]


def _applies(row: Row, column: str) -> bool:
    if (truth := _truth(row.cells[column])) is None:
        raise row.error(f"the label {column!r} is {row.cells[column]!r}, and must be 0 or 1.")
    return truth


def _truth(cell: str) -> bool | None:
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return _WORDS.get(cell.casefold())
