"""Writing files: never half of one, and with users' text kept as text."""

import csv
import io
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO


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


def as_csv(rows: Iterable[Sequence[Any]]) -> str:
    """A text that a spreadsheet would take for a formula gets an apostrophe before it."""
    file = io.StringIO()
    for row in rows:
        csv.writer(file).writerow(f"'{c}" if isinstance(c, str) and re.match(r"\s*[=+@-]", c) else c for c in row)
    return file.getvalue()
