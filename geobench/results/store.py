"""The output folder."""

import json
import logging
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from numpy.lib.npyio import NpzFile

from geobench.api import GeobenchError
from geobench.api.errors import first_line
from geobench.engine.files import as_csv, atomic_write
from geobench.protocols.scores import CLEAN, Outcomes
from geobench.results.arrays import save_arrays
from geobench.results.record import SCHEMA_VERSION, Record

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
_SAME_UNDER_ALL_CONDITIONS = ("query", "place")


def optional_path(path: PathLike | None) -> Path | None:
    return Path(path).expanduser() if path else None


class Store:
    """Says where everything lies in an output folder, and reads and writes its records."""

    def __init__(self, out: PathLike | None = None) -> None:
        self.root = Path(out or "geobench-out").expanduser().absolute()
        self.cache = self.root / "cache"
        self.file_index = self.cache / "files" / "index.db"
        self.checkpoints = self.root / "checkpoints"
        self._folders: dict[str, Path] = {}

    def lock(self, name: str) -> FileLock:
        """Keeps parallel runs out of each other's way."""
        return FileLock(self.root / ".locks" / f"{name}.lock")

    def is_busy(self) -> bool:
        try:
            for path in self.root.glob(".locks/*.lock"):
                with self.lock(path.stem).acquire(blocking=False):
                    pass
        except Timeout:
            return True
        return False

    def record_path(self, task: str, run_id: str) -> Path:
        return self.root / "records" / task / f"{run_id}.json"

    def leaderboard_path(self, task: str) -> Path:
        return self.root / "leaderboards" / f"{task}.md"

    def save(
        self, record: Record, outcomes: dict[tuple[str, str], Outcomes], suspects: Sequence[Sequence[object]] = ()
    ) -> None:
        """The record comes last: once it exists, the run is whole."""
        path = self.record_path(record.task.name, record.id)
        arrays = {
            f"{split}/{condition}/{name}": array
            for (split, condition), part in outcomes.items()
            for name, array in part.items()
            if condition == CLEAN or name not in _SAME_UNDER_ALL_CONDITIONS
        }
        save_arrays(path.with_name(record.outcomes), arrays, compress=True)
        if record.suspects:
            with atomic_write(path.with_name(record.suspects)) as file:
                file.write(as_csv([("condition", "photo", "label", "given", "suggested"), *suspects]).encode())
        self._write_record(record)

    def copy(self, record: Record, source: "Store", without: Collection[str]) -> None:
        """A record of another store with its outcomes, less the named arrays. The suspects' file stays behind."""
        with source._archive(record) as archive:
            arrays = {key: archive[key] for key in archive.files if key.rpartition("/")[2] not in without}
        save_arrays(self.record_path(record.task.name, record.id).with_name(record.outcomes), arrays, compress=True)
        self._write_record(record)

    def _write_record(self, record: Record) -> None:
        with atomic_write(self.record_path(record.task.name, record.id)) as file:
            file.write(record.model_dump_json(indent=2).encode() + b"\n")

    def outcomes(self, record: Record, split: str, condition: str = CLEAN, only: str | None = None) -> Outcomes:
        """What happened to each query, or `only` one array of it."""
        with self._archive(record) as archive:
            if only:
                return {only: archive[f"{split}/{condition}/{only}"]}
            keys = [f"{split}/{CLEAN}/{name}" for name in _SAME_UNDER_ALL_CONDITIONS]
            keys += [key for key in archive.files if key.rpartition("/")[0] == f"{split}/{condition}"]
            return {key.rpartition("/")[2]: archive[key] for key in keys}

    @contextmanager
    def _archive(self, record: Record) -> Iterator[NpzFile]:
        path = self._folders.get(record.id, self.root / "records" / record.task.name) / record.outcomes
        try:
            with path.open("rb") as file, np.load(file) as archive:
                yield archive
        except Exception as error:  # zipfile, zlib and numpy each have their own errors for damage
            raise GeobenchError(f"The per-query outcomes {path} cannot be read ({first_line(error)}).") from error

    def find(self, task: str, run_id: str) -> Record | None:
        """A finished run, if its record is there and whole."""
        path = self.record_path(task, run_id)
        try:
            return read_record(path) if path.exists() else None
        except GeobenchError as error:
            log.warning("%s It will be made again.", error)
            return None

    def open(self, path: Path) -> Record:
        """A record from anywhere. Its outcomes are looked for beside it."""
        record = read_record(path)
        self._folders[record.id] = path.parent
        return record

    def tasks(self) -> set[str]:
        """The tasks that have records."""
        return {path.parent.name for path in self._record_paths()}

    def _record_paths(self) -> list[Path]:
        return sorted((self.root / "records").glob("*/[!.]*.json"))

    def records(self, task: str | None = None) -> list[Record]:
        """All readable records. Each unreadable one is reported, and stops nothing."""
        records = []
        for path in self._record_paths():
            if task in (None, path.parent.name):
                try:
                    records.append(read_record(path))
                except GeobenchError as error:
                    log.warning("%s It is left out.", error)
        return records


def read_record(path: Path) -> Record:
    try:
        values = json.loads(path.read_bytes())
        if values["schema_version"] > SCHEMA_VERSION:
            raise GeobenchError(f"The record {path} was written by a newer geobench.")
        return Record.model_validate(values)
    except (KeyError, OSError, TypeError, ValueError) as error:
        raise GeobenchError(f"The record {path} cannot be read ({first_line(error)}).") from error
