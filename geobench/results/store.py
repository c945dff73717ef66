"""The output folder: where everything lies, and reading, writing and finding its records."""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel

from geobench.api import GeobenchError, Outcomes
from geobench.api.errors import first_line, unknown_name
from geobench.engine.files import as_csv, write_text
from geobench.engine.progress import activity
from geobench.results.cache import save_arrays
from geobench.results.migrations import migrate_record
from geobench.results.outcomes import open_outcomes, read_outcomes, save_outcomes
from geobench.results.record import CLEAN, SCHEMA_VERSION, Record

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
RunName = Record | PathLike
"""A record, its file, its id or the start of that, or a name on the leaderboard, which stands for all its seeds."""


def optional_path(path: PathLike | None) -> Path | None:
    return Path(path).expanduser().absolute() if path else None


class Sources(BaseModel):
    """Where a run's inputs lie on this machine. Reports need that, and a record, which is shared, must not say."""

    data: Path | None = None
    distractors: Path | None = None
    checkpoint: Path | None = None
    task_file: Path | None = None
    settings: dict[str, Any] = {}
    """Those that name files, the dataset's as `task.KEY`."""
    conditions: dict[str, str] = {}
    """How each was asked for, by its name."""


class Store:
    """Says where everything lies in an output folder, and reads and writes its records."""

    def __init__(self, out: PathLike | None = None) -> None:
        self.root = Path(out or "geobench-out").expanduser().absolute()
        self.cache = self.root / "cache"
        self.file_index = self.cache / "files" / "index.db"
        self.checkpoints = self.root / "checkpoints"
        self._folders: dict[str, Path] = {}

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Keeps parallel runs out of each other's way."""
        with activity("Waiting for another run in this output folder"):
            held = FileLock(self.root / ".locks" / f"{name}.lock").acquire()
        with held:
            yield

    def is_busy(self) -> bool:
        try:
            for path in self.root.glob(".locks/*.lock"):
                with FileLock(path).acquire(blocking=False):
                    pass
        except Timeout:
            return True
        return False

    def record_path(self, task: str, run_id: str) -> Path:
        return self.root / "records" / task / f"{run_id}.json"

    def leaderboard_path(self, task: str) -> Path:
        return self.root / "leaderboards" / f"{task}.md"

    def save_sources(self, run_id: str, sources: Sources) -> None:
        write_text(self.cache / "sources" / f"{run_id}.json", sources.model_dump_json())

    def sources(self, record: Record) -> Sources:
        """From the output folder that the record lies in."""
        try:
            return Sources.model_validate_json((self.home(record) / f"cache/sources/{record.id}.json").read_bytes())
        except (OSError, ValueError):
            return Sources()

    def checkpoint_of(self, record: Record) -> Path:
        return self.sources(record).checkpoint or self.home(record) / record.weights.checkpoint

    def home(self, record: Record) -> Path:
        folder = self._folders.get(record.id)
        return folder.parent.parent if folder and folder.parent.name == "records" else self.root

    def save(
        self, record: Record, outcomes: dict[tuple[str, str], Outcomes], suspects: Sequence[Sequence[object]] = ()
    ) -> None:
        """The record comes last: once it exists, the run is whole."""
        path = self.record_path(record.task.name, record.id)
        save_outcomes(path.with_name(record.outcomes), outcomes)
        record.lies_in(path.parent)
        if record.suspects:
            write_text(path.with_name(record.suspects), as_csv(suspects))
        self._write_record(record)

    def copy(self, record: Record, source: "Store") -> None:
        """A record of another store with its outcomes, less the private ones. The suspects' file stays behind."""
        without = record.protocol.private_outcomes
        with open_outcomes(source._outcomes_path(record)) as archive:
            arrays = {key: archive[key] for key in archive.files if key.rpartition("/")[2] not in without}
        save_arrays(self.record_path(record.task.name, record.id).with_name(record.outcomes), arrays, compress=True)
        self._write_record(record)

    def _write_record(self, record: Record) -> None:
        write_text(self.record_path(record.task.name, record.id), record.model_dump_json(indent=2) + "\n")

    def outcomes(self, record: Record, split: str, condition: str = CLEAN, only: str | None = None) -> Outcomes:
        """What happened to each query, or `only` one array of it."""
        return read_outcomes(self._outcomes_path(record), split, condition, only)

    def _outcomes_path(self, record: Record) -> Path:
        return self._folders.get(record.id, self.root / "records" / record.task.name) / record.outcomes

    def find(self, task: str, run_id: str) -> Record | None:
        """A finished run, if all its files are there and whole."""
        if not (path := self.record_path(task, run_id)).exists():
            return None
        try:
            with open_outcomes(self._outcomes_path(record := read_record(path))) as archive:
                if archive.zip is None or archive.zip.testzip():
                    raise ValueError("a checksum is wrong")
            if record.suspects and not path.with_name(record.suspects).exists():
                raise GeobenchError(f"The list {path.with_name(record.suspects)} is missing.")
            return record
        except GeobenchError as error:
            log.warning("%s It will be made again.", error)
            return None

    def open(self, path: Path) -> Record:
        """A record from anywhere. Its outcomes are looked for beside it."""
        record = read_record(path)
        self._folders[record.id] = path.absolute().parent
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

    def require_records(self, task: str | None) -> None:
        if not self.tasks():
            raise GeobenchError(f"There are no records in {self.root}. Run something first, or pass --out.")
        if task is not None and task not in self.tasks():
            raise unknown_name("task with records", task, self.tasks())

    def all_records(self, task: str | None) -> list[Record]:
        """Oldest first. It is an error if there are none."""
        self.require_records(task)
        return sorted(self.records(task), key=lambda record: record.created)

    def find_records(self, run: RunName, task: str | None = None, also: Sequence[Record] = ()) -> list[Record]:
        """`also` are records from elsewhere, for a name or id that none of this folder has."""
        if isinstance(run, Record):
            return [run]
        if str(run).lower().endswith(".json"):
            return [self.open(Path(run).expanduser())]
        records, text = self.all_records(task), str(run).strip()
        if not (found := _called(text, records) or _called(text, also)):
            raise unknown_name("run", text, {record.name for record in (*records, *also)})
        return found


def of_newest_versions(records: Sequence[Record]) -> list[Record]:
    """Of each task, those of the newest version among them."""
    newest = dict(sorted({(record.task.name, record.task.version) for record in records}))
    return [record for record in records if record.task.version == newest[record.task.name]]


def _called(text: str, records: Sequence[Record]) -> list[Record]:
    named = [record for record in records if record.name == text]
    if named := named or [record for record in records if record.name.startswith(f"{text} (")]:  # less its marks
        return of_newest_versions(named)
    by_id = [record for record in records if len(text) >= 4 and record.id.startswith(text.lower())]
    if len(by_id) > 1:
        raise GeobenchError(f"Both {by_id[0].id} and {by_id[1].id} start with {text}. Give more of the id.")
    return by_id


def read_record(path: Path) -> Record:
    try:
        values = json.loads(path.read_bytes())
        if values["schema_version"] > SCHEMA_VERSION:
            raise GeobenchError(f"The record {path} was written by a newer geobench.")
        return Record.model_validate(migrate_record(values)).lies_in(path.absolute().parent)
    except (KeyError, OSError, TypeError, ValueError) as error:
        raise GeobenchError(f"The record {path} cannot be read ({first_line(error)}).") from error
