"""Reads tables as people save them: as text with any usual separator or as workbooks, with titles and blank rows."""

import csv
import gc
import io
import logging
import re
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geobench.api.errors import GeobenchError, first_line
from geobench.api.folders import IMAGE_SUFFIXES

log = logging.getLogger(__name__)

MOST_ROWS, MOST_COLUMNS, MOST_CELLS, MOST_BYTES = 5_000_000, 20_000, 500_000_000, 1 << 30
TEXT_SUFFIXES = (".csv", ".tsv")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PREFERRED = (TEXT_SUFFIXES, (*_WORKBOOK_SUFFIXES, ".parquet"), (".txt",))
_HEADER_SEARCH, _CELLS_PER_CHUNK, _MOST_NAMED = 50, 2_000_000, 60
_NFC = partial(unicodedata.normalize, "NFC")
_SURE, _GUESSED, _NOT_FOUND = range(3)


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """While a million rows become objects, Python's collector would take a third of the time and find nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def plain_name(title: str) -> str:
    """The same for `GPS Latitude`, `gps_latitude` and exiftool's `EXIF:GPSLatitude#`."""
    return re.sub(r"[\W_]+", "", re.sub(r"^[\w-]+:(?=\w)", "", title).casefold())


class KeyColumn(NamedTuple):
    """The column by which a table's header is found."""

    names: Sequence[str]
    guesses: Sequence[str]
    """Names that may mean something else."""
    holds_images: bool = False
    """Under any other name, it is known by the suffixes of its cells."""


class _Header(NamedTuple):
    certainty: int
    line: int
    separator: str
    titles: list[str]


def _cleaned(cell: str) -> str:
    return _NFC(cell.strip())


def _records(text: bytes, separator: str) -> Any:
    return csv.reader(io.TextIOWrapper(io.BytesIO(text), "utf-8"), delimiter=separator, skipinitialspace=True)


def _find_header(text: bytes, key: KeyColumn) -> _Header | None:
    found = []
    for separator in "\t;,| ":
        reader, records = _records(text, separator), []
        with suppress(csv.Error):  # with the wrong separator, a line can be too long for a cell
            for cells in islice(filter(any, reader), _HEADER_SEARCH):
                records.append((reader.line_num, [*map(_cleaned, cells)]))
        for (line, cells), (_, below) in pairwise([*records, (0, [])]):
            names, filled = set(map(plain_name, cells)), sum(map(bool, cells))
            if len(cells) < 2 or (separator == " " and filled != sum(map(bool, below))):
                continue
            has_image, image_below = (any(c.lower().endswith(IMAGE_SUFFIXES) for c in own) for own in (cells, below))
            is_above_images = key.holds_images and image_below and not has_image and len(cells) >= len(below)
            ways = [filled > 1 and names & {*key.names}, is_above_images, filled > 1 and names & {*key.guesses}]
            if any(ways) and not has_image and (filled > 1 or not cells[0]):
                way = next(number for number, fits in enumerate(ways) if fits)
                is_short = any(below[len(cells) :])  # as a title is
                header = _Header(_GUESSED if way == 2 else _SURE, line, separator, cells)
                found.append(
                    ((separator == " ", is_short, way, key.holds_images and not image_below, line, -len(cells)), header)
                )
    return min(found)[1] if found else None


def _repeats(cells: list[str], titles: list[str]) -> bool:
    """Joined files repeat their header, each perhaps after a byte order mark."""
    return [_cleaned(cell.lstrip("\ufeff")) for cell in cells] == titles


def _texts(file: Path) -> dict[str, bytes]:
    """Each sheet as CSV, by its name."""
    suffix = file.suffix.lower()
    try:
        if file.stat().st_size > MOST_BYTES:
            raise GeobenchError(f"{file} is past the limit of {MOST_BYTES >> 30} GiB for a table.")
        if suffix in _WORKBOOK_SUFFIXES:
            sheets = pd.read_excel(file, None, header=None, dtype=object, na_filter=False, engine="calamine")
            return {name: sheet.to_csv(header=False, index=False).encode() for name, sheet in sheets.items()}
        if suffix == ".parquet":
            return {"": pd.read_parquet(file, dtype_backend="pyarrow").to_csv().encode()}
        return {"": file.read_text("utf-8-sig").encode()}
    except UnicodeDecodeError as error:
        raise GeobenchError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except GeobenchError:
        raise
    except Exception as error:  # each reader has its own errors for a file that is not its format
        raise GeobenchError(
            f"Cannot read the table {file}: {getattr(error, 'strerror', 0) or first_line(error)}."
        ) from error


def tables_in(folder: Path, key: KeyColumn) -> list[Path]:
    """Those most likely to have the column `key`. Failing that the CSV files, since reading one says what is wrong."""
    ranked = defaultdict(list)
    for file in sorted(folder.iterdir()):
        preference = next((n for n, suffixes in enumerate(_PREFERRED) if file.suffix.lower() in suffixes), None)
        if preference is None or file.name.startswith((".", "~$")) or "submission" in file.name.lower():
            continue
        certainty = _NOT_FOUND
        with suppress(GeobenchError):
            headers = filter(None, (_find_header(text, key) for text in _texts(file).values()))
            certainty = min((header.certainty for header in headers), default=_NOT_FOUND)
        if certainty != _NOT_FOUND or not preference:
            ranked[certainty, preference].append(file)
    return ranked[min(ranked)] if ranked else []


class Sheet:
    """It keeps only the cells that hold something, so that a wide header over short rows costs no memory."""

    def __init__(self, file: Path, name: str, text: bytes, header: _Header) -> None:
        self.file, self.name, self.label = file, name or file.stem, f"{file}, sheet {name}" if name else str(file)
        keys = [
            re.sub(r"[\s_-]+", " ", title).strip().casefold() or f"#{n}" for n, title in enumerate(header.titles, 1)
        ]
        if twice := [key for key, count in Counter(keys).items() if count > 1]:
            raise GeobenchError(f"{self.label}, line {header.line}: the column {twice[0]!r} stands twice.")
        self.titles = dict(zip(keys, header.titles, strict=True))
        if text.count(b"\n") > MOST_ROWS or b"\0" in text:
            problem = "is not text" if b"\0" in text else f"is past the limit of {MOST_ROWS:,} rows"
            raise GeobenchError(f"{self.label} {problem}.")
        body = b"".join(text.split(b"\n", header.line)[header.line :])
        lines, width = self._scan(body, header)
        self.lines, self._row_of = lines[lines > 0], np.where(lines, np.cumsum(lines > 0) - 1, -1)
        self._columns: dict[str, list[tuple[slice | NDArray[np.intp], NDArray[Any]]]] = defaultdict(list)
        if len(self.lines):
            self._read(body, header, width)

    def _scan(self, body: bytes, header: _Header) -> tuple[NDArray[np.int64], int]:
        """What pandas does not tell: each row's line, or 0 if it is no data, and the longest row's length."""
        _, first, separator, titles = header
        reader, lines, width, count = _records(body, separator), array("q"), 0, len(titles)
        try:
            for cells in reader:
                if (length := len(cells)) > width:
                    width = length
                if length > count and any(map(str.strip, cells[count:])):
                    raise GeobenchError(
                        f"{self.label}, line {first + reader.line_num}: it has {len(cells)} cells, and the header "
                        f"{count}. Quote a cell that holds {separator!r}."
                    )
                is_data = cells and (cells[0].strip() or any(map(str.strip, cells)))
                is_header = is_data and cells[-1].strip() == titles[-1] and _repeats(cells, titles)
                lines.append(first + reader.line_num if is_data and not is_header else 0)
        except csv.Error as error:
            line = max(lines, default=first) + 1
            raise GeobenchError(f"{self.label}, line {line}: {error}. Is a quotation mark unclosed?") from error
        if max(width, count) > MOST_COLUMNS or width * len(lines) > MOST_CELLS:
            raise GeobenchError(f"{self.label} is past the limit of {MOST_COLUMNS:,} columns or {MOST_CELLS:,} cells.")
        return np.asarray(lines), width

    def _read(self, body: bytes, header: _Header, width: int) -> None:
        options = {"sep": header.separator, "skipinitialspace": True, "skip_blank_lines": False}
        options |= {"names": range(width), "dtype": object, "na_filter": False, "low_memory": False}
        try:
            with pd.read_csv(io.BytesIO(body), chunksize=1 + _CELLS_PER_CHUNK // width, **options) as chunks:
                for chunk in chunks:
                    rows = slice(chunk.index.start, chunk.index.stop)
                    for key, cells in zip(self.titles, chunk.to_numpy().T, strict=False):
                        filled = np.flatnonzero(cells != "")
                        self._columns[key].append(
                            (rows if len(filled) == len(cells) else filled + rows.start, cells[filled])
                        )
        except pd.errors.ParserError as error:
            line = [header.line, *self.lines][-2] + 1
            raise GeobenchError(f"{self.label}, line {line}: a quotation mark is not closed.") from error

    def keep_rows(self, kept: NDArray[np.bool_]) -> None:
        renumbered = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)
        self.lines, self._row_of = self.lines[kept], renumbered[self._row_of]

    def filled(self, key: str) -> Iterator[tuple[NDArray[np.intp], NDArray[Any]]]:
        """In pieces, the rows in which a column holds something, and what it holds."""
        for where, cells in self._columns[key]:
            rows = self._row_of[where]
            yield rows[rows >= 0], cells[rows >= 0]


class Column(NamedTuple):
    rows: NDArray[np.intp]
    """Those in which it is not empty."""
    codes: NDArray[np.intp]
    """For each of them, a position in `texts`."""
    texts: list[str]


class Table:
    """Sheets with the same columns, one below another. Every cell stays text."""

    def __init__(self, files: Sequence[Path], key: KeyColumn) -> None:
        self.sheets = [sheet for file in files for sheet in _sheets(file, key)]
        first = self.sheets[0]
        for other in self.sheets:
            if odd := sorted(key for key in first.titles.keys() ^ other.titles.keys() if not key.startswith("#")):
                raise GeobenchError(
                    f"Both {first.label} and {other.label} could be the table, but only one has the column {odd[0]!r}. "
                    "Name one with --set task.table=FILE, and keep one such sheet in a workbook."
                )
        self.label = first.label if len(self.sheets) == 1 else f"{first.label} and the tables beside it"
        self.titles = dict(first.titles)
        """Each column's title as written, by its key, which is in lower case. An untitled column's is like #1."""
        self.unused = dict(self.titles)

    @property
    def starts(self) -> list[int]:
        """The first row of each sheet, and then the number of rows."""
        return [0, *accumulate(len(sheet.lines) for sheet in self.sheets)]

    def keep_rows(self, kept: Sequence[bool]) -> None:
        for sheet, own in zip(self.sheets, np.split(np.array(kept, bool), self.starts[1:-1]), strict=True):
            sheet.keep_rows(own)

    def __len__(self) -> int:
        return self.starts[-1]

    def named(self, names: Collection[str]) -> list[str]:
        """The keys of the unused columns that have one of these plain names, in the order of the names."""
        return [key for name in names for key in self._by_name.get(name, ()) if key in self.unused]

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        keys = defaultdict(list)
        for key, title in self.titles.items():
            keys[plain_name(title)].append(key)
        return keys

    def column(self, key: str) -> Column:
        pieces = [
            (rows + start, cells)
            for sheet, start in zip(self.sheets, self.starts, strict=False)
            for rows, cells in sheet.filled(key)
        ]
        rows, cells = (
            np.concatenate(own) for own in zip((np.zeros(0, np.intp), np.zeros(0, object)), *pieces, strict=True)
        )
        codes, texts = pd.factorize(cells)
        return Column(rows, codes, [*map(_NFC, map(str.strip, texts.tolist()))])

    def first_cell(self, key: str) -> str:
        return next((cells[0].strip() for sheet in self.sheets for _, cells in sheet.filled(key) if len(cells)), "")

    def take[T](self, key: str, parse: Callable[[str], T]) -> list[T]:
        """A column's values, each distinct cell parsed once. A `ValueError` becomes a message that names the line."""
        self.unused.pop(key, None)
        rows, own_codes, texts = self.column(key)
        codes = np.full(len(self), len(texts))
        codes[rows] = own_codes
        values: list[T] = []
        try:
            values.extend(map(parse, texts + [""] * (len(rows) < len(self))))
        except ValueError as error:
            raise self.error(int(np.argmax(codes == len(values))), str(error)) from None
        return [*map(values.__getitem__, codes.tolist())]

    def error(self, row: int, cause: str) -> GeobenchError:
        number = int(np.searchsorted(self.starts, row, "right")) - 1
        sheet = self.sheets[number]
        return GeobenchError(f"{sheet.label}, line {sheet.lines[row - self.starts[number]]}: {cause}")

    def report_unused(self) -> None:
        """An untitled first column is pandas' index."""
        titles = [title or key for key, title in self.unused.items() if title or (key != "#1" and self.first_cell(key))]
        if titles:
            more = f" and {len(titles) - _MOST_NAMED:,} more" * (len(titles) > _MOST_NAMED)
            log.warning(
                "These columns of %s are not used: %s%s.", self.label, ", ".join(map(repr, titles[:_MOST_NAMED])), more
            )


def _sheets(file: Path, key: KeyColumn) -> list[Sheet]:
    texts = _texts(file)
    headers = {name: header for name, text in texts.items() if (header := _find_header(text, key))}
    if not headers:
        raise GeobenchError(f"{file} needs a header line with a column named one of: {', '.join(key.names[:4])}.")
    best = min(header.certainty for header in headers.values())
    return [
        Sheet(file, name if len(texts) > 1 else "", texts[name], header)
        for name, header in headers.items()
        if header.certainty == best
    ]
