"""Reads a table as people save it: any usual separator, with a title above it, blank rows, or other letter case."""

import csv
import io
import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath

from geobench.api.errors import GeobenchError
from geobench.api.folders import IMAGE_SUFFIXES, images_below

log = logging.getLogger(__name__)

IMAGE_COLUMNS = ("path", "image", "photo", "file", "filename", "file name", "image name", "image path", "image\\label")
MOST_ROWS, MOST_BYTES = 5_000_000, 1 << 30
_SEPARATORS = "\t;,|"
_HEADER_SEARCH = 50
_VIEWS = {"drone": "drone", "uav": "drone", "satellite": "satellite", "sat": "satellite"}
_AXES = {"latitude": (("latitude", "lat"), 90, "ns"), "longitude": (("longitude", "lon", "lng", "long"), 180, "ew")}
_DEGREES = re.compile(r"([nsew]?) ?([+-]?\d+(?:[.,]\d+)?(?:e[+-]?\d+)?) ?°? ?([nsew]?)")


@dataclass(frozen=True)
class Row:
    file: Path
    line: int
    cells: dict[str, str]
    """By the column's `column_key`."""

    def error(self, cause: str) -> GeobenchError:
        return GeobenchError(f"{self.file}, line {self.line}: {cause}")


@dataclass(frozen=True)
class TextTable:
    file: Path
    titles: dict[str, str]
    """Each column's title as written, by its `column_key`."""
    rows: list[Row]


def table_files(folder: Path, suffixes: Collection[str] = (".csv", ".tsv")) -> list[Path]:
    files = (file for file in sorted(folder.iterdir()) if not file.name.startswith((".", "~$")))
    return [file for file in files if file.suffix.lower() in suffixes]


def column_key(title: str) -> str:
    return re.sub(r"[\s_-]+", " ", title).strip().casefold()


def read_table(file: Path, key_columns: Collection[str]) -> TextTable:
    """Its header is the first line that has one of `key_columns` and another column. Every cell stays text."""
    text = _read_text(file)
    headers = (
        (line, -len(cells), separator)
        for separator in _SEPARATORS
        for line, cells in _records(file, text[: 1 << 20], separator, _HEADER_SEARCH)
        if sum(map(bool, cells)) > 1 and any(column_key(cell) in key_columns for cell in cells)
    )
    if (found := min(headers, default=None)) is None:
        raise GeobenchError(f"{file} needs a header line with a column named one of: {', '.join(key_columns)}.")
    header_line, _, separator = found
    records = ((line, cells) for line, cells in _records(file, text, separator) if line >= header_line and any(cells))
    titles = next(records)[1]
    keys = [*map(column_key, titles)]
    if twice := sorted({key for key in keys if key and keys.count(key) > 1}):
        raise GeobenchError(f"{file}, line {header_line}: the column {twice[0]!r} stands twice.")
    rows = []
    for line, cells in records:
        row = Row(file, line, {key: cell for key, cell in zip(keys, cells + [""] * len(keys), strict=False) if key})
        if any(cells[len(keys) :]):
            raise row.error(
                f"it has {len(cells)} cells, and the header {len(keys)}. Quote a cell that holds {separator!r}."
            )
        if [*map(column_key, cells)] != keys:  # joined files repeat the header
            rows.append(row)
    return TextTable(file, {key: title for key, title in zip(keys, titles, strict=True) if key}, rows)


def _read_text(file: Path) -> str:
    try:
        if file.stat().st_size > MOST_BYTES:
            raise GeobenchError(f"{file} is past the limit of {MOST_BYTES >> 30} GiB for a table.")
        text = file.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise GeobenchError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except OSError as error:
        raise GeobenchError(f"Cannot read the table {file}: {error.strerror}.") from error
    if text.count("\n") > MOST_ROWS:
        raise GeobenchError(f"{file} is past the limit of {MOST_ROWS:,} rows.")
    return text


def _records(file: Path, text: str, separator: str, most: int | None = None) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(islice(io.StringIO(text), most), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [unicodedata.normalize("NFC", cell.strip()) for cell in cells]
    except csv.Error as error:
        raise GeobenchError(f"{file}, line {reader.line_num}: {error}. Is a quotation mark unclosed?") from error


def view_of(row: Row, default: str = "") -> str:
    if (text := row.cells.get("view", default)).casefold() not in _VIEWS:
        raise row.error(f"the column view must say drone or satellite, not {text!r}.")
    return _VIEWS[text.casefold()]


def coordinates_of(row: Row) -> tuple[float, float] | None:
    """Latitude and longitude in decimal degrees, with a point or a comma, and a sign or a compass letter."""
    cells = {column.partition("(")[0].strip(): cell for column, cell in row.cells.items()}  # as in "lat (deg)"
    texts = {axis: next((cells[name] for name in names if name in cells), "") for axis, (names, *_) in _AXES.items()}
    if not any(texts.values()):
        return None
    latitude, longitude = (_degrees(row, axis, text) for axis, text in texts.items())
    return latitude, longitude


def _degrees(row: Row, axis: str, text: str) -> float:
    _, limit, letters = _AXES[axis]
    if found := _DEGREES.fullmatch(text.lower().replace("\N{MINUS SIGN}", "-")):
        letter, value = found[1] + found[3], float(found[2].replace(",", "."))
        if abs(value) <= limit and (not letter or (letter in tuple(letters) and value >= 0)):
            return -value if letter == letters[1] else value
    raise row.error(f"the {axis} is {text!r}, and must be decimal degrees from -{limit} to {limit}.")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if name.endswith(IMAGE_SUFFIXES) else name


class ImageFinder:
    """A cell is a path, from the table's folder or absolute, or the end of one. Its case and suffix need not match."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for file in images_below(root):
            self._by_stem[_stem(_folded(file.name))].append(file)

    def find(self, row: Row) -> Path:
        text = next(row.cells[column] for column in IMAGE_COLUMNS if column in row.cells)
        written = PurePosixPath(text.replace("\\", "/"))
        if text and (exact := row.file.parent / written).is_file():
            return exact
        *folders, name = [*map(_folded, written.parts)] or [""]
        files = self._by_stem.get(_stem(name), [])
        files = [file for file in files if [*map(_folded, file.parts[-1 - len(folders) : -1])] == folders]
        files = [file for file in files if _folded(file.name) == name] or files
        if len(files) > 1:
            raise row.error(f"{text!r} could be {files[0]} or {files[1]}. Give more of its path.")
        if not files:
            raise row.error(f"there is no image {text!r} in {self._root}.")
        return files[0]

    def name(self, file: Path) -> str:
        """An id that does not depend on where the folder lies."""
        return unicodedata.normalize("NFC", Path(os.path.relpath(file, self._root)).as_posix())

    def report_unlisted(self, listed: Collection[Path]) -> None:
        if unlisted := [file for files in self._by_stem.values() for file in files if file not in listed]:
            log.warning("%d images, such as %s, are not in the table and are not used.", len(unlisted), unlisted[0])
