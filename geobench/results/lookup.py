"""Finds the records that a user means."""

from pathlib import Path

from geobench.api import GeobenchError
from geobench.api.errors import unknown_name
from geobench.results.record import Record
from geobench.results.store import PathLike, Store

RunName = Record | PathLike
"""A record, its file, its id or the start of that, or a name on the leaderboard, which stands for all its seeds."""


def require_records(store: Store, task: str | None) -> None:
    if not store.tasks():
        raise GeobenchError(f"There are no records in {store.root}. Run something first, or pass --out.")
    if task is not None and task not in store.tasks():
        raise unknown_name("task with records", task, store.tasks())


def all_records(store: Store, task: str | None) -> list[Record]:
    require_records(store, task)
    return sorted(store.records(task), key=lambda record: record.created)


def find_records(store: Store, run: RunName, task: str | None = None) -> list[Record]:
    if isinstance(run, Record):
        return [run]
    if str(run).lower().endswith(".json"):
        return [store.open(Path(run).expanduser())]
    records, text = all_records(store, task), str(run).strip()
    named = [record for record in records if record.name == text]
    if named := named or [record for record in records if record.name.startswith(f"{text} (")]:  # less its marks
        return named
    by_id = [record for record in records if len(text) >= 4 and record.id.startswith(text.lower())]
    if len(by_id) > 1:
        raise GeobenchError(f"Both {by_id[0].id} and {by_id[1].id} start with {text}. Give more of the id.")
    if not by_id:
        raise unknown_name("run", text, {record.name for record in records})
    return by_id
