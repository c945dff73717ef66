"""Keeps an MLflow database usable when its folder has moved or its file is damaged. MLflow has no calls for that."""

import logging
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

log = logging.getLogger(__name__)

ARTIFACTS = "mlflow-artifacts"
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_TABLES = {"alembic_version", "experiments", "latest_metrics", "metrics", "params", "runs", "tags"}


def set_aside_if_damaged(file: Path) -> bool:
    """It is never deleted, since it may hold a user's own notes and runs."""
    try:
        with closing(sqlite3.connect(file)) as database:
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            if tables >= _TABLES and database.execute("PRAGMA quick_check(1)").fetchone() == ("ok",):
                return False
    except UnicodeDecodeError:  # SQLite's complaint quotes the damage
        pass
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF not in _DAMAGE:  # it may only be busy
            raise
    aside = f"{file.name}.damaged-{time.time_ns() // 1_000_000}"
    for suffix in ("-journal", "-wal", "-shm", ""):
        if (part := file.with_name(file.name + suffix)).exists():
            part.rename(file.with_name(aside + suffix))
    log.warning("%s is damaged. It is kept as %s, and a new store is built from the records.", file, aside)
    return True


def finished_runs(file: Path) -> dict[str, tuple[int, str]]:
    """For each record in an SQLite store, when its run ended and where its artifacts lie. Importing MLflow is slow."""
    query = """
        SELECT value, end_time, artifact_uri
        FROM tags JOIN runs USING (run_uuid) JOIN experiments USING (experiment_id)
        WHERE key = 'record' AND status = 'FINISHED'
            AND runs.lifecycle_stage = 'active' AND experiments.lifecycle_stage = 'active'
        ORDER BY end_time
    """
    with closing(sqlite3.connect(file)) as database:
        return {record: (ended, artifacts) for record, ended, artifacts in database.execute(query)}


def local_path(uri: str) -> Path:
    return Path(url2pathname(urlparse(uri).path))


def follow_move(uri: str, root: Path, is_embedded: bool) -> None:
    """MLflow keeps the absolute locations of artifacts. A database that others share keeps those that still exist."""
    from sqlalchemy import NullPool, create_engine, text

    here = (root / ARTIFACTS).as_uri()
    with create_engine(uri, poolclass=NullPool).begin() as database:
        for table, key, column in (
            ("experiments", "experiment_id", "artifact_location"),
            ("runs", "run_uuid", "artifact_uri"),
        ):
            for row, location in database.execute(text(f"SELECT {key}, {column} FROM {table}")).all():
                before, name, inner = (location or "").rpartition(f"/{ARTIFACTS}")
                if not before.startswith("file:") or before + name == here or inner[:1] not in ("", "/"):
                    continue
                if is_embedded or (local_path(here + inner).exists() and not local_path(before + name).exists()):
                    change = text(f"UPDATE {table} SET {column} = :location WHERE {key} = :row")
                    database.execute(change, {"location": here + inner, "row": row})
