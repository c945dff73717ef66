"""The commands that work on an output folder: `compare`, `load_results`, `leaderboard`, `sync`, `ui` and `cache`."""

import logging
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from geobench.api import GeobenchError
from geobench.api.errors import unknown_name
from geobench.commands import command
from geobench.engine.progress import activity
from geobench.pipeline.conditions import complete_suites
from geobench.reports import tracking
from geobench.reports.baselines import baselines_for
from geobench.reports.comparison import Comparison, compare_rows
from geobench.reports.leaderboard import publish, quoted_files, write_leaderboards
from geobench.reports.rows import find_row
from geobench.results.cache import PARTIAL, STAGES, clear_stage, stage_files
from geobench.results.record import Record
from geobench.results.store import PathLike, RunName, Store

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"


@command()
def compare(a: RunName, b: RunName, *, task: str | None = None, out: PathLike | None = None) -> Comparison:
    """A minus B for every score that both have and for each suite's mean, with a paired 95% interval and a p-value.

    A run is a record, its file or id, or a name on the leaderboard, which stands for the mean of its seeds. Their
    variance counts, the p-values are corrected for their number, and the `verdict` says in words which run is better.
    Runs of different tasks, task versions or test data are refused.
    """
    store = Store(out)
    given = [run for run in (a, b) if isinstance(run, Record)]
    baselines = baselines_for(given or store.records(task), store) if len(given) < 2 else []
    first, second = find_row(store, a, task, baselines), find_row(store, b, task, baselines)
    return compare_rows(first, second, store, complete_suites(first.conditions))


@command()
def load_results(out: PathLike | None = None, task: str | None = None) -> "pd.DataFrame":
    """A row for each score of each record in `out`, oldest first."""
    import pandas as pd  # slow to import

    def facts(record: Record) -> dict[str, Any]:
        method, data = record.method, record.data
        return {
            **{"task": record.task.name, "name": record.name, "method": method.name, "preset": method.preset},
            **{"seed": record.seed, "id": record.id, "created": record.created, "code": method.code},
            **{"precision": record.precision, "data": data.status, "fingerprint": data.fingerprint[:12]},
            **{"leaked": bool(data.leaks), "settings": method.config, "task_version": record.task.version},
        }

    return pd.DataFrame(
        facts(record) | dict(score) | {"unit": record.protocol.metrics[score.metric].unit}
        for record in Store(out).all_records(task)
        for score in record.all_scores
    )


@command()
def leaderboard(task: str | None = None, *, out: PathLike | None = None, to: PathLike | None = None) -> list[Path]:
    """Rebuild the Markdown leaderboard of one task, or of all, from the records in `out`. Returns the files.

    A task without records has a board if figures are quoted for it. With `to`, the records are added to those in that
    folder instead, and all boards there are rebuilt, ready to be shared.
    """
    store = Store(out)
    if to is not None:
        only_rebuilds = task is None and not store.tasks() and Store(to).tasks()
        return publish([] if only_rebuilds else store.all_records(task), store, Path(to))
    if task not in quoted_files():
        store.require_records(task)
    return write_leaderboards(store, [task] if task else store.tasks())


@command()
def sync(*, task: str | None = None, out: PathLike | None = None, tracking_uri: str | None = None) -> int:
    """Send to MLflow every record that is not there yet. Returns how many records it now holds from `out`."""
    store = Store(out)
    records = store.all_records(task)
    if not tracking.log_records(records, store, tracking_uri):
        raise GeobenchError("Not all records reached MLflow, for the reason above.")
    return len(records)


def ui(*, out: PathLike | None = None, port: int = 5000, tracking_uri: str | None = None) -> None:
    """Serve the MLflow UI for the runs in `out` on loopback, until interrupted."""
    store = Store(out)
    uri = tracking.tracking_uri(store, tracking_uri)
    if not tracking.is_database(uri):
        raise GeobenchError(f"Runs go to {tracking.without_password(uri)}, which is not a database. Open that server.")
    if uri == tracking.embedded_uri(store) and not (store.root / "mlflow.db").exists():
        raise GeobenchError(f"There is no MLflow store in {store.root}. Run something first, or pass --out.")
    _require_free(port)
    tracking.log_records([], store, tracking_uri)  # which mends a store that has moved or is damaged
    page = tracking.latest_runs_page(store, uri)
    log.info("Starting the MLflow UI.")
    serve = [sys.executable, "-m", "mlflow", "server", "--host", _LOOPBACK, "--port", str(port), "--workers", "1"]
    # In the environment, a password in the URI stays out of the process list. The job runner is of no use here.
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    environment = tracking.ENVIRONMENT_DEFAULTS | dict(os.environ) | settings
    serve += ["--no-serve-artifacts", "--uvicorn-opts", "--log-level warning"]  # or its bare address would bury ours
    with subprocess.Popen(serve, env=environment) as server, activity(None):
        try:
            while server.poll() is None and not _is_listening(port):
                time.sleep(0.2)
            if server.poll() is None:
                log.info("\nOpen http://%s:%d%s\nCtrl-C stops the server.", _LOOPBACK, port, page)
            if server.wait() not in (0, -signal.SIGINT, -signal.SIGTERM):
                raise GeobenchError("The MLflow server stopped with an error; its own message is above.")
        finally:
            server.terminate()
            server.wait()  # after Ctrl-C, leaving the block would not


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_LOOPBACK, port)) == 0


def _require_free(port: int) -> None:
    try:
        socket.create_server((_LOOPBACK, port)).close()
    except (OSError, OverflowError) as error:
        raise GeobenchError(f"Cannot listen on port {port} ({error}). Choose another with --port.") from error


class CacheUse(NamedTuple):
    stage: str
    holds: str
    files: int
    bytes: int


def cache(stage: str | None = None, *, clear: bool = False, out: PathLike | None = None) -> list[CacheUse]:
    """What the cache holds for each stage, or for one. With `clear`, that is then deleted.

    Only files that geobench wrote are deleted, and the state of unfinished training only if that stage is named.
    Records, checkpoints and MLflow's store are no part of the cache.
    """
    if stage is not None and stage not in STAGES:
        raise unknown_name("cache stage", stage, STAGES)
    store = Store(out)
    if not store.root.is_dir():
        raise GeobenchError(f"There is no output folder {store.root}. Pass --out.")
    stages = [stage] if stage else [name for name in STAGES if not (clear and name == "training")]
    sizes = {name: [file.stat().st_size for file in stage_files(store.cache, name)] for name in stages}
    if clear:
        if not any((store.root / own).is_dir() for own in (".locks", "records", "cache/sources")):
            raise GeobenchError(
                f"{store.root} is not an output folder of geobench, so nothing is deleted. Check --out."
            )
        if store.is_busy():
            raise GeobenchError(f"A run is using {store.root}. Clear the cache once it has ended.")
        for name in stages:
            clear_stage(store.cache, name)
        for pattern in (".*.partial", "checkpoints/.*.partial", "records/*/.*.partial"):  # left by killed runs
            for leftover in (path for path in store.root.glob(pattern) if re.fullmatch(PARTIAL, path.name)):
                leftover.unlink()
        if not stage and stage_files(store.cache, "training"):
            log.warning(
                "Unfinished training is kept, so that it can resume. `geobench cache training --clear` deletes it."
            )
    return [CacheUse(name, STAGES[name].holds, len(own), sum(own)) for name, own in sizes.items()]
