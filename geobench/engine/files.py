"""Files: knowing what they hold and which ones were read, and never writing half of one."""

import csv
import hashlib
import io
import os
import re
import sys
import sysconfig
import threading
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

from geobench.api import GeobenchError

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_watchers: list[dict[str, bool]] = []
_paused = threading.local()


def file_digest(path: Path) -> str:
    try:
        with unwatched(), path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise GeobenchError(f"Cannot read {path}: {error.strerror}.") from error


class Stamp(NamedTuple):
    """It changes whenever a file is written, even if the old content and date are put back."""

    inode: int
    size: int
    modified: int
    changed: int

    @classmethod
    def of(cls, path: Path) -> Self:
        try:
            status = path.stat()
        except OSError as error:
            cause = "it is a link that leads nowhere, or in a circle" if os.path.islink(path) else error.strerror  # noqa: PTH114
            raise GeobenchError(f"Cannot read {path}: {cause}.") from error
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class SourceFile(NamedTuple):
    """A file, and what it held when a run identified it."""

    path: Path
    stamp: Stamp
    digest: str

    @classmethod
    def of(cls, path: Path) -> Self:
        return cls(path, Stamp.of(path), file_digest(path))


@contextmanager
def unchanged(files: Sequence[SourceFile]) -> Iterator[None]:
    """Fails unless the files held throughout what they were identified by, so that nothing wrong is ever stored."""
    before = [Stamp.of(file.path) for file in files]
    yield
    for file, stamp in zip(files, before, strict=True):
        is_same = stamp == file.stamp or file_digest(file.path) == file.digest
        if not is_same or Stamp.of(file.path) != stamp:
            raise GeobenchError(f"{file.path} changed during the run. Repeat the command once the files are final.")


def is_library_file(path: Path) -> bool:
    if not {"site-packages", "dist-packages"}.isdisjoint(path.parts) or path.is_relative_to(_STANDARD_LIBRARY):
        return True
    folders = (folder for entry in sys.path if (folder := Path(entry).absolute()) in path.parents)
    return any(path.relative_to(folder).parts[0] in _installed_in(folder) for folder in folders)


@cache
def _installed_in(folder: Path) -> set[str]:
    """The names that `pip install --target` has put there, as is usual on clusters."""
    listings = (own.read_text("utf-8") for own in folder.glob("*.dist-info/RECORD"))
    return {name for listing in listings for name in re.findall(r"^[^/,\n]+", listing, re.MULTILINE)}


@contextmanager
def watch_files() -> Iterator[dict[str, bool]]:
    """The names of the files that Python opens meanwhile, on any thread, each with whether it was written."""
    _listen()
    _watchers.append(opened := dict[str, bool]())
    try:
        yield opened
    finally:
        _watchers[:] = [other for other in _watchers if other is not opened]


@contextmanager
def unwatched() -> Iterator[None]:
    """For files that are identified in another way."""
    before, _paused.now = getattr(_paused, "now", False), True
    try:
        yield
    finally:
        _paused.now = before


@cache
def _listen() -> None:
    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _watchers and not getattr(_paused, "now", False) and not isinstance(arguments[0], int):
            name, writes = os.fsdecode(arguments[0]), bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
            for opened in _watchers:
                opened[name] = writes or opened.get(name, False)

    sys.addaudithook(note)


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # a full disk names no file
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> Path:
    with atomic_write(path) as file:
        file.write(text.encode())
    return path


def safe_name(text: str) -> str:
    """For a file, from a text such as a split's name."""
    return re.sub(r"[^\w.-]+", "_", text)


def require_output_fits(file: Path | None, formats: Sequence[str], inputs: Iterable[Path]) -> None:
    """Of a command's `--to`, before any work is done."""
    if file and file.suffix.lower() not in formats:
        raise GeobenchError(f"The output file {file} must end in {', '.join(formats)}.")
    if file and file.exists() and any(own.exists() and file.samefile(own) for own in inputs):
        raise GeobenchError(f"{file} is one of the inputs, and would be overwritten. Choose another --to.")


def as_csv(rows: Iterable[Sequence[Any]]) -> str:
    """A text that a spreadsheet would take for a formula gets an apostrophe before it."""
    file = io.StringIO()
    for row in rows:
        csv.writer(file).writerow(f"'{c}" if isinstance(c, str) and re.match(r"\s*[=+@-]", c) else c for c in row)
    return file.getvalue()
