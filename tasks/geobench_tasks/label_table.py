"""A table of photos and their labels: a 0/1 column for each label, or one column of label names."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from geobench.api import GeobenchError, Sample
from geobench.api.manifests import IMAGES, ImageFinder, take_splits, truth
from geobench.api.tables import Table, plain_name

log = logging.getLogger("geobench.tasks")

Spaces = Literal["auto", "separate", "join"]
_LIST_NAMES = ("labels", "label", "tags", "classes", "categories")
_LIST_GUESSES = (
    "tag",
    "class",
    "category",
    "targets",
    "target",
    "labelnames",
    "labelname",
    "classnames",
    "classname",
    "keywords",
    "attributeids",
)
_ONE_NAME = re.compile("label|tag|class|category|target|labelname|classname")
_NO_LABEL = re.compile(
    r"(image|photo|row)?(id|index|idx|number|nr)|fid|objectid|unnamed\d*|level0|k?fold|is(val|valid|test|train)"
)
_NO_NAME = ("", "nan", "<na>", "set()")
_LIST = re.compile(r"\[.*\]|\(.*\)|\{.*\}", re.S)
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)["]""")


class LabelledPhotos(NamedTuple):
    names: list[str]
    samples: list[Sample]
    splits: list[str] | None


def read_label_table(
    files: Sequence[Path], root: Path, labels: str | None = None, ignore: Collection[str] = (), spaces: Spaces = "auto"
) -> LabelledPhotos:
    """The labels' names and the photos, both sorted. The other arguments are the settings of `photos`."""
    table, finder = Table(files, IMAGES), ImageFinder(root)
    for title in ignore:
        del table.unused[_key_of(table, title)]
    ids, paths = finder.take_images(table)
    splits = take_splits(table)
    flags = {} if labels else _flag_columns(table)
    key = _key_of(table, labels) if labels else _list_column(table, flags)
    names, own = _listed_labels(table, key, spaces) if key else _flagged_labels(table, flags, splits is None)
    if not names:
        unread = f" None of {', '.join(filter(None, table.unused.values()))} holds only 0 and 1." * bool(table.unused)
        raise GeobenchError(
            f"{table.label} has no labels.{unread} Give a 0/1 column for each, or one column named labels, "
            "or name that column with --set task.labels=COLUMN."
        )
    rows = sorted(range(len(ids)), key=ids.__getitem__)
    if repeats := [(first, row) for first, row in pairwise(rows) if ids[first] == ids[row]]:
        has_a_line_for_each = key is not None and _ONE_NAME.fullmatch(plain_name(table.titles[key]))
        for first, row in repeats:
            if (splits and splits[first] != splits[row]) or (own[first] != own[row] and not has_a_line_for_each):
                raise table.error(
                    row, f"{ids[row]} stands in an earlier line with other values. Give each photo one line."
                )
            own[row] = tuple(sorted({*own[first], *own[row]}))
        merged = {first for first, _ in repeats}
        rows = [row for row in rows if row not in merged]
    table.report_unused()
    finder.report_unlisted()
    samples = [Sample(ids[row], "photo", ids[row], paths[row], labels=own[row]) for row in rows]
    return LabelledPhotos(sorted(names), samples, splits and [splits[row] for row in rows])


def _key_of(table: Table, title: str) -> str:
    for key in table.named([plain_name(title)]):
        return key
    raise GeobenchError(f"{table.label} has no column {title!r}. It has {', '.join([*table.titles.values()][:40])}.")


class _Flags(NamedTuple):
    rows: NDArray[np.intp]
    """Those in which it is true."""
    is_filled: bool
    mistake: tuple[int, str] | None
    """The first cell that is neither true nor false."""


def _flag_columns(table: Table) -> dict[str, _Flags]:
    """Those in which most cells are true or false."""
    flags = {}
    for key, title in table.unused.items():
        if not title or _NO_LABEL.fullmatch(plain_name(title)):
            continue
        rows, codes, texts = table.column(key)
        truths = [*map(truth, texts)]
        if "-1" in texts and False not in truths:  # the other common coding is -1 and 1
            truths = [False if text == "-1" else own for text, own in zip(texts, truths, strict=True)]
        is_true, is_odd = (np.array([own is value for own in truths], bool)[codes] for value in (True, None))
        mistake = (int(rows[is_odd][0]), texts[codes[is_odd][0]]) if is_odd.any() else None
        if 2 * is_odd.sum() <= len(rows) or {text for text, own in zip(texts, truths, strict=True) if own is None} == {
            "-1"
        }:
            flags[key] = _Flags(rows[is_true], bool(len(rows)), mistake)
    return flags


def _list_column(table: Table, flags: dict[str, _Flags]) -> str | None:
    filled = [key for key, own in flags.items() if own.is_filled and not own.mistake]
    keys = table.named(_LIST_NAMES) or ([] if filled else table.named(_LIST_GUESSES))
    others = [table.titles[key] for key in filled if key not in keys]
    if keys and len(others) > 1 and not any(re.search("[;,|]", text) for text in table.column(keys[0]).texts):
        title = table.titles[keys[0]]
        if _ONE_NAME.fullmatch(plain_name(title)) or len(others) > 2:
            raise GeobenchError(
                f"In {table.label}, the labels could be the column {title!r} or the 0/1 columns "
                f"{', '.join(others[:20])}. Pass --set task.labels={plain_name(title)} for the first, "
                f"or --set task.ignore={plain_name(title)} for the second."
            )
    return keys[0] if keys else None


def _flagged_labels(
    table: Table, flags: dict[str, _Flags], has_no_split: bool
) -> tuple[list[str], list[tuple[str, ...]]]:
    for key, (_, _, mistake) in flags.items():
        title = table.unused.pop(key)
        leave_out = f"If that column is no label, pass --set task.ignore={plain_name(title)}."
        if mistake:
            raise table.error(mistake[0], f"the label {key!r} is {mistake[1]!r}, and must be 0 or 1. {leave_out}")
        if has_no_split and key in ("val", "valid", "validation", "test"):
            raise GeobenchError(
                f"In {table.label}, the column {title!r} could be a label or the split. "
                f"Name it is_{key} if it is the split, and otherwise give it a longer name."
            )
    keys = sorted(flags, key=lambda key: table.titles[key].casefold())
    names = [table.titles[key].casefold() for key in keys]
    rows = np.concatenate([np.zeros(0, np.intp), *(flags[key].rows for key in keys)])
    applied = np.repeat(np.array(names, object), [len(flags[key].rows) for key in keys])[
        rows.argsort(kind="stable")
    ].tolist()
    ends = np.bincount(rows, minlength=len(table)).cumsum().tolist()
    return names, [tuple(applied[start:end]) for start, end in pairwise([0, *ends])]


def _listed_labels(table: Table, key: str, spaces: Spaces) -> tuple[list[str], list[tuple[str, ...]]]:
    texts = table.column(key).texts
    if spaces == "auto":
        is_marked = any(re.search(r"""[;,|\n]|^[\[({]['"]""", text) for text in texts)
        spaces = "separate" if not is_marked and _are_lists_of_words(table, key, texts) else "join"
    names = set[str]()

    def parse(cell: str) -> tuple[str, ...]:
        own = {" ".join(name.split()).casefold() for name in _names_in(cell, spaces)}.difference(_NO_NAME)
        names.update(own)
        return tuple(sorted(own))

    labels = table.take(key, parse)
    return sorted(names), labels


def _names_in(cell: str, spaces: Spaces) -> list[str]:
    if _LIST.fullmatch(cell) and (quoted := _QUOTED.findall(cell := cell[1:-1])):  # as Python or JSON print it
        return [single or double for single, double in quoted]
    return re.split(r"[;,|\s]" if spaces == "separate" else "[;,|\n]", cell)


def _are_lists_of_words(table: Table, key: str, texts: list[str]) -> bool:
    """In lists, words recur in ever new company. In names such as "parking lot" they do not."""
    cells = {frozenset(text.casefold().strip("[](){}").split()): text for text in texts}
    counts, several = Counter(word for cell in cells for word in cell), [cell for cell in cells if len(cell) > 1]
    if not several:
        return False
    recurring = sum(all(counts[word] > 1 for word in cell) for cell in several) / len(several)
    is_nested = any(cell - {word} in cells for cell in several for word in cell)
    is_coded = all(map(str.isdecimal, counts)) or any("_" in word for cell in several for word in cell)
    is_plural = not _ONE_NAME.fullmatch(plain_name(table.titles[key]))
    if is_coded or (recurring >= (0.5 if is_plural else 0.75) and (is_nested or len(cells) > len(counts))):
        log.warning("In %s, spaces are taken to separate the labels. --set task.spaces=join changes that.", table.label)
        return True
    if max(counts.values()) == 1 or (recurring < 0.5 and not is_plural):
        return False
    example = cells[max(several, key=len)]
    raise table.error(
        table.take(key, str).index(example),
        f"{example!r} could be one label or several. Pass --set task.spaces=join for one, "
        "or --set task.spaces=separate for several.",
    )
