"""Shows runs in MLflow as they go, and completes them from their records: an experiment for each task."""

import json
import logging
import os
import re
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from geobench.api import Curves
from geobench.api.errors import first_line
from geobench.engine.files import atomic_write, unwatched
from geobench.engine.progress import activity
from geobench.identity import digest
from geobench.reports.mlflow_store import ARTIFACTS, finished_runs, follow_move, local_path, set_aside_if_damaged
from geobench.reports.summary import meanings, shown_metrics, task_description
from geobench.reports.tables import escape_markdown
from geobench.results.record import CLEAN, Record, StartedRun
from geobench.results.store import Store

log = logging.getLogger(__name__)

ENVIRONMENT_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # MLflow's own default waits minutes for a server that is down
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",  # a kept connection would go on writing to a file that has moved
}
SECONDS_BETWEEN_UPDATES = 2.0
_BY_LABEL = "by_label"
_DESCRIPTION, _DESCRIBED, _LONGEST_TAG = "mlflow.note.content", "mlflow.geobench.description_digest", 5000
_OF_THE_RUN = ("method", "preset", "seed", "precision")  # a setting of such a name gives way to the run's own
_DATABASE_SCHEMES = ("sqlite", "postgresql", "mysql", "mssql")

Point = tuple[str, int, float]
"""A metric's name, a step and a value."""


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
            new = {*_keyed(_curve_points(condition, curves))} - self._logged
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
    for record in lost:
        _logged_run(client, record, store, uri)
    return client


def _log_records(records: Sequence[Record], store: Store, uri: str, files: Mapping[str, bytes]) -> None:
    lost = _mend(store, uri)
    if _is_embedded(store, uri) and records and not (files or lost):
        finished = finished_runs(store.root / "mlflow.db")
        records = [record for record in records if not _is_whole(record, store, *finished.get(record.id, (0, "")))]
        if not records:
            return
    client = _connect(store, uri, lost)
    for record in records:
        _put_artifacts(client, _logged_run(client, record, store, uri), files)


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


def _logged_run(client: Any, record: Record, store: Store, uri: str) -> Any:
    experiment = _experiment(client, record.task.name, store, uri)
    _describe(client, experiment, record)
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
        info = live.info if live else client.create_run(experiment, started, _tags(record), _run_name(record)).info
        for key, value in (_tags(record) | {"mlflow.runName": _run_name(record)}).items() if live else ():
            client.set_tag(info.run_id, key, value)
        _log(client, info.run_id, [own for own in _keyed(_metrics(record)) if own not in logged], _parameters(record))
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
    protocol, split = record.protocol, next(iter(record.data.splits))
    ranking, metrics = protocol.metrics[protocol.ranking], shown_metrics(protocol, record.all_scores)
    paragraphs = [
        task_description(record.task.name),
        f"Runs are ranked by {ranking.title} of {split}, where {'higher' if ranking.higher_is_better else 'lower'} is "
        f"better. It is logged first, as {_keyed([_ranking_point(record, 0)])[0][0]}. Every score is logged as "
        f"SPLIT/METRIC, for the splits {', '.join(record.data.splits)}. Runs compare only if their tags task_version "
        "and data_fingerprint are the same.",
    ]
    meant = meanings(record)
    listed = (", ".join(filter(None, [f"{name}: {own.axis}", meant.get(name)])) for name, own in metrics.items())
    text = "\n\n".join(
        [*map(escape_markdown, filter(None, paragraphs)), "\n".join(f"- {escape_markdown(own)}" for own in listed)]
    )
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


def _ranking_point(record: Record, value: float) -> Point:
    """MLflow lists metrics in the order of their names, so this one's begins with a digit."""
    return f"0_ranking/{next(iter(record.data.splits))}/{record.protocol.ranking}", 0, value


def _run_name(record: Record) -> str:
    marked = record.data.synthetic or record.data.composed or record.data.official is False
    return f"{record.name[:180]} seed={record.seed}" + (f" ({record.data.status})" if marked else "")


def _parameters(record: Record) -> dict[str, Any]:
    run = {"method": record.method.name, "preset": record.method.preset, "seed": record.seed}
    return record.method.config | run | {"precision": record.precision}


def _tags(record: Record) -> dict[str, str]:
    return {
        "record": record.id,
        "task_version": str(record.task.version),
        "data": record.data.status,
        "data_fingerprint": record.data.fingerprint[:12],
        "weights_digest": record.weights.digest[:12],
        "code": record.method.code,
        "ranking_metric": record.protocol.ranking,
        **({"leaks": "; ".join(record.data.leaks)} if record.data.leaks else {}),
        "hardware": record.hardware,
        "mlflow.source.name": "geobench",
    }


def _metrics(record: Record) -> Iterator[Point]:
    main = record.protocol.main_metrics
    clean = {(score.split, score.metric): score.value for score in record.all_scores if score.condition == CLEAN}
    if (headline := clean.get((next(iter(record.data.splits)), record.protocol.ranking))) is not None:
        yield _ranking_point(record, headline)
    series: dict[tuple[str, int], float] = {}
    for score in record.all_scores:
        if score.condition == CLEAN:
            yield f"{score.split}/{score.metric}", 0, score.value
        elif score.metric in main:
            yield f"{score.split}/{score.condition}/{score.metric}", 0, score.value
            if (info := record.conditions[score.condition]).severity and (score.split, score.metric) in clean:
                name = f"by_severity/{score.split}/{info.series}/{score.metric}"
                series |= {(name, 0): clean[score.split, score.metric], (name, round(info.severity)): score.value}
    yield from ((*key, value) for key, value in sorted(series.items()))
    yield from ((f"retention/{s.split}/{s.condition}/{s.metric}", 0, s.value) for s in record.retention)
    yield from ((f"seconds/{stage}", 0, seconds) for stage, seconds in record.timings.items())
    for s in (score for score in record.label_scores if score.condition == CLEAN):
        yield f"{_BY_LABEL}/{s.metric}/{s.label}", 0, s.value
    fits = {CLEAN: record.training} | {name: info.training for name, info in record.conditions.items()}
    for condition, training in fits.items():
        yield from _curve_points(condition, training.curves if training else {})


def _curve_points(condition: str, curves: Curves) -> Iterator[Point]:
    prefix = "train" if condition == CLEAN else f"train/{condition}"
    for name, curve in curves.items():
        epochs = curves.get("val_epoch", ()) if name.startswith("val_") else ()
        steps = epochs if len(epochs) == len(curve) else range(1, len(curve) + 1)
        points = zip(steps, curve, strict=True) if name != "val_epoch" else ()
        yield from ((f"{prefix}/{name}", int(epoch), float(value)) for epoch, value in points)


def _keyed(points: Iterable[Point]) -> list[Point]:
    points = list(points)
    keys = _metric_keys({name for name, _, _ in points})
    return [(keys[name], step, value) for name, step, value in points]


def _metric_keys(names: Collection[str]) -> dict[str, str]:
    """Names that would share a key get a digest, but for one that needed no change."""
    keys = {}
    for name in names:
        *folders, label = name.split("/", 2)
        is_label = folders[:1] == [_BY_LABEL]
        keys[name] = _safe("/".join([*folders, re.sub("[./]", "_", label[:100]) if is_label else label]))[:240]
    counts = Counter(keys.values())
    return {name: key if counts[key] == 1 or key == name else f"{key}-{digest(name)[:6]}" for name, key in keys.items()}


def _safe(name: str) -> str:
    """MLflow rejects a whole batch for one name with other characters."""
    return re.sub(r"[^\w./-]+", "_", name.replace(")", ""))
