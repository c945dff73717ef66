"""Shows runs in MLflow as they go, and completes them from their records: an experiment for each task."""

import json
import logging
import os
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from geobench.api import Curves
from geobench.api.errors import first_line
from geobench.engine.files import atomic_write, unwatched
from geobench.engine.progress import activity
from geobench.identity import digest
from geobench.reports.mlflow_entries import (
    Point,
    curve_points,
    description,
    keyed,
    run_metrics,
    run_name,
    run_parameters,
    run_tags,
)
from geobench.reports.mlflow_store import ARTIFACTS, finished_runs, follow_move, local_path, set_aside_if_damaged
from geobench.results.record import Record, StartedRun
from geobench.results.store import Store

log = logging.getLogger(__name__)

ENVIRONMENT_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # MLflow's own default waits minutes for a server that is down
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",  # a kept connection would go on writing to a file that has moved
}
SECONDS_BETWEEN_UPDATES = 2.0
_DESCRIPTION, _DESCRIBED, _LONGEST_TAG = "mlflow.note.content", "mlflow.geobench.description_digest", 5000
_OF_THE_RUN = ("method", "preset", "seed", "precision")  # a setting of such a name gives way to the run's own
_DATABASE_SCHEMES = ("sqlite", "postgresql", "mysql", "mssql")


def tracking_uri(store: Store, requested: str | None = None) -> str:
    return requested or os.environ.get("MLFLOW_TRACKING_URI") or embedded_uri(store)


def embedded_uri(store: Store) -> str:
    return _sqlite_uri(store.root / "mlflow.db")


def _sqlite_uri(file: Path) -> str:
    return "sqlite:///" + quote(file.as_posix(), safe="/: ")


def is_database(uri: str) -> bool:
    return uri.startswith(_DATABASE_SCHEMES)


def without_password(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def log_records(
    records: Sequence[Record], store: Store, requested_uri: str | None, files: Mapping[str, bytes] = {}
) -> bool:
    """Log each record unless it is there, and put `files` among its artifacts. A failure warns and gives False."""
    uri = tracking_uri(store, requested_uri)
    try:
        # Processes that create one SQLite store at the same moment ruin it.
        with activity("Logging to MLflow"), store.lock("mlflow"), _mlflow_environment():
            _log_records(records, store, uri, files)
    except Exception as error:
        log.warning(
            "MLflow logging failed (%s). The results are saved; `geobench sync` sends them later.",
            without_password(first_line(error)),
        )
        return False
    return True


@contextmanager
def live_run(store: Store, requested_uri: str | None, run: StartedRun) -> Iterator[Callable[[str, Curves], None]]:
    """Open until `log_records` completes it. A failure here stops the updates, and that function then warns of it."""
    live = _LiveRun(store, tracking_uri(store, requested_uri))
    try:
        live.start(run)
        yield live.update
    except BaseException as error:
        live.end("FAILED" if isinstance(error, Exception) else "KILLED")
        raise


class _LiveRun:
    def __init__(self, store: Store, uri: str) -> None:
        self._store, self._uri, self._run_id = store, uri, ""
        self._client: Any = None
        self._find_unfinished: Callable[[], Any] = lambda: None
        self._logged, self._updated = set[Point](), -SECONDS_BETWEEN_UPDATES

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with unwatched(), self._store.lock("mlflow"), _mlflow_environment():
                yield
        except Exception:
            self._run_id = ""

    def start(self, run: StartedRun) -> None:
        """It takes over the MLflow run of an earlier attempt, as it does that attempt's training."""
        with activity("Logging to MLflow"), self._writing():
            lost = _mend(self._store, self._uri)
            self._client = client = _connect(self._store, self._uri, lost)
            experiment = _experiment(client, run.task, self._store, self._uri)
            self._find_unfinished = lambda: _unfinished(client.search_runs([experiment], f"tags.record = '{run.id}'"))
            if (earlier := self._find_unfinished()) and not run.is_from_scratch:
                self._run_id, self._logged = earlier.info.run_id, _logged_points(client, earlier)
                client.update_run(self._run_id, "RUNNING")
                return
            tags = {"record": run.id, "mlflow.source.name": "geobench"}
            self._run_id = client.create_run(experiment, None, tags, f"{run.name[:180]} seed={run.seed}").info.run_id
            _log(client, self._run_id, (), {key: own for key, own in run.settings.items() if key not in _OF_THE_RUN})

    def update(self, condition: str, curves: Curves) -> None:
        if self._run_id and time.monotonic() - self._updated >= SECONDS_BETWEEN_UPDATES:
            new = {*keyed(curve_points(condition, curves))} - self._logged
            with self._writing():
                _log(self._client, self._run_id, sorted(new), {})
            self._logged, self._updated = self._logged | new, time.monotonic()

    def end(self, status: str) -> None:
        with self._writing():
            # Ctrl-C can come after MLflow has made the run, and before it has told us the id.
            if run_id := self._run_id or ((made := self._find_unfinished()) and made.info.run_id):
                self._client.set_terminated(run_id, status)


def _unfinished(runs: Sequence[Any]) -> Any:
    """The newest, if it holds no scores yet."""
    return runs[0] if runs and runs[0].info.status != "FINISHED" and "code" not in runs[0].data.tags else None


def _logged_points(client: Any, run: Any) -> set[Point]:
    histories = (client.get_metric_history(run.info.run_id, key) for key in run.data.metrics)
    return {(point.key, point.step, point.value) for history in histories for point in history}


def _log(client: Any, run_id: str, points: Iterable[Point], parameters: Mapping[str, Any]) -> None:
    from mlflow.entities import Metric, Param

    metrics = [Metric(key, value, time.time_ns() // 1_000_000, step) for key, step, value in points]
    params = [Param(key, own if isinstance(own, str) else json.dumps(own)) for key, own in parameters.items()]
    client.log_batch(run_id, metrics, params)


def _is_embedded(store: Store, uri: str) -> bool:
    file = Path(unquote(uri.removeprefix("sqlite:///")))
    return uri.startswith("sqlite:///") and file.resolve() == (store.root / "mlflow.db").resolve()


def _mend(store: Store, uri: str) -> list[Record]:
    """Makes the embedded store if it is missing or damaged. Gives the records that a damaged one held."""
    if not _is_embedded(store, uri):
        return []
    file = store.root / "mlflow.db"
    lost = store.records() if file.exists() and set_aside_if_damaged(file) else []
    if not file.exists():
        _create_embedded_store(store)
    return lost


def _connect(store: Store, uri: str, lost: Sequence[Record]) -> Any:
    client = _client(uri)
    if is_database(uri):
        follow_move(uri, store.root, _is_embedded(store, uri))
    _log_runs(client, lost, store, uri, {})
    return client


def _log_records(records: Sequence[Record], store: Store, uri: str, files: Mapping[str, bytes]) -> None:
    lost = _mend(store, uri)
    if _is_embedded(store, uri) and records and not (files or lost):
        finished = finished_runs(store.root / "mlflow.db")
        records = [record for record in records if not _is_whole(record, store, *finished.get(record.id, (0, "")))]
        if not records:
            return
    _log_runs(_connect(store, uri, lost), records, store, uri, files)


def _log_runs(client: Any, records: Sequence[Record], store: Store, uri: str, files: Mapping[str, bytes]) -> None:
    experiments = {}
    for task, last in {record.task.name: record for record in records}.items():
        experiments[task] = _experiment(client, task, store, uri)
        _describe(client, experiments[task], last)
    for record in records:
        _put_artifacts(client, _logged_run(client, experiments[record.task.name], record, store), files)


def _put_artifacts(client: Any, run: Any, files: Mapping[str, bytes]) -> None:
    """Local ones are written directly, since a client remembers where a run's artifacts were before a move."""
    is_local = run.artifact_uri.startswith("file:")
    with nullcontext(local_path(run.artifact_uri)) if is_local else tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            with atomic_write(Path(folder, name)) as file:
                file.write(content)
        if files and not is_local:
            client.log_artifacts(run.run_id, folder)


def _end_time(record: Record) -> int:
    return int(record.created.timestamp() * 1000)


def _is_whole(record: Record, store: Store, ended: int, artifacts: str) -> bool:
    copy = local_path(artifacts) / f"{record.id}.json"
    return ended >= _end_time(record) and copy.is_relative_to(store.root / ARTIFACTS) and copy.exists()


@contextmanager
def _mlflow_environment() -> Iterator[None]:
    """MLflow takes these settings from the environment alone, and adds some of its own."""
    before = set(os.environ)
    os.environ.update({name: value for name, value in ENVIRONMENT_DEFAULTS.items() if name not in before})
    try:
        yield
    finally:
        for name in [name for name in os.environ if name not in before and "MLFLOW" in name]:
            del os.environ[name]


def _client(uri: str) -> Any:
    from mlflow import MlflowClient

    return MlflowClient(uri)


def _create_embedded_store(store: Store) -> None:
    """Under another name first, since a store whose creation was interrupted can never be opened."""
    unfinished = store.root / f".{uuid.uuid4().hex}.partial"
    try:
        _client(_sqlite_uri(unfinished)).search_experiments()
        with atomic_write(store.root / "mlflow.db") as file:
            file.write(unfinished.read_bytes())
    finally:
        with suppress(OSError):  # Windows keeps an open database
            unfinished.unlink()


def _logged_run(client: Any, experiment: str, record: Record, store: Store) -> Any:
    earlier = client.search_runs([experiment], f"tags.record = '{record.id}'")
    ended, copy = _end_time(record), {f"{record.id}.json": record.model_dump_json(indent=2).encode()}
    if current := [run for run in earlier if run.info.status == "FINISHED" and run.info.end_time >= ended]:
        info = current[0].info
        if info.artifact_uri.startswith(store.root.as_uri()) and not _is_whole(record, store, ended, info.artifact_uri):
            _put_artifacts(client, info, copy)
        return info
    live = _unfinished(earlier)
    for outdated in (run for run in earlier if run is not live):
        client.delete_run(outdated.info.run_id)

    started, logged = ended - int(record.timings["total"] * 1000), _logged_points(client, live) if live else set()
    try:
        info = live.info if live else client.create_run(experiment, started, run_tags(record), run_name(record)).info
        for key, value in (run_tags(record) | {"mlflow.runName": run_name(record)}).items() if live else ():
            client.set_tag(info.run_id, key, value)
        points = [own for own in keyed(run_metrics(record)) if own not in logged]
        _log(client, info.run_id, points, run_parameters(record))
        _put_artifacts(client, info, copy)
        client.set_terminated(info.run_id, "FINISHED", ended)
    except BaseException:
        with suppress(Exception):  # found by its tag, since Ctrl-C can come before its id is known
            for run in client.search_runs([experiment], f"tags.record = '{record.id}' and status = 'RUNNING'"):
                client.set_terminated(run.info.run_id, "KILLED")
        raise
    return info


def _experiment(client: Any, name: str, store: Store, uri: str) -> str:
    if existing := client.get_experiment_by_name(name):
        if existing.lifecycle_stage == "deleted":  # it keeps its name, so no new one can be made
            log.warning("The experiment %s had been deleted in MLflow. It is restored, with its runs.", name)
            client.restore_experiment(existing.experiment_id)
        return existing.experiment_id
    # A server chooses where artifacts go. A bare database would put them in ./mlruns, wherever that is.
    artifacts = (store.root / ARTIFACTS).as_uri() if is_database(uri) else None
    return client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})


def _describe(client: Any, experiment: str, record: Record) -> None:
    """Unless a user has written a description of their own."""
    text = description(record)
    tags = client.get_experiment(experiment).tags
    if (now := tags.get(_DESCRIPTION)) != text[:_LONGEST_TAG] and (now is None or digest(now) == tags.get(_DESCRIBED)):
        client.set_experiment_tag(experiment, _DESCRIPTION, text[:_LONGEST_TAG])
        client.set_experiment_tag(experiment, _DESCRIBED, digest(text[:_LONGEST_TAG]))


def latest_runs_page(store: Store, uri: str) -> str:
    """The path in MLflow's UI of the runs of the task that was run last. Its front page is for language models."""
    with store.lock("mlflow"), _mlflow_environment():
        client = _client(uri)
        experiments = [own.experiment_id for own in client.search_experiments()]
        ours = "tags.`mlflow.source.name` = 'geobench'"
        runs = client.search_runs(experiments, ours, max_results=1, order_by=["start_time DESC"]) if experiments else []
    return f"/#/experiments{f'/{runs[0].info.experiment_id}/runs' if runs else ''}?workflowType=machine_learning"
