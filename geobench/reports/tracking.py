"""Copies records into MLflow: an experiment for each task, a run for each record."""

import json
import logging
import os
import re
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from geobench.api.errors import first_line
from geobench.engine.files import atomic_write
from geobench.results.record import CLEAN, Record
from geobench.results.store import Store

log = logging.getLogger(__name__)

ENVIRONMENT_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # MLflow's own default waits minutes for a server that is down
}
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
        with store.lock("mlflow"), _mlflow_environment(), tempfile.TemporaryDirectory() as folder:
            for name, content in files.items():
                Path(folder, _safe(name).replace("/", "_")).write_bytes(content)
            if uri == embedded_uri(store) and not (store.root / "mlflow.db").exists():
                _create_embedded_store(store)
            client = _client(uri)
            for record in records:
                run_id = _logged_run(client, record, store, uri)
                if files:
                    client.log_artifacts(run_id, folder, "report")
    except Exception as error:
        log.warning(
            "MLflow logging failed (%s). The results are saved; `geobench sync` sends them later.",
            without_password(first_line(error)),
        )
        return False
    return True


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


def _logged_run(client: Any, record: Record, store: Store, uri: str) -> str:
    from mlflow.entities import Metric, Param

    experiment = _experiment(client, record.task.name, store, uri)
    earlier = client.search_runs([experiment], f"tags.record = '{record.id}'")
    ended = int(record.created.timestamp() * 1000)
    if current := [run for run in earlier if run.info.status == "FINISHED" and run.info.end_time >= ended]:
        return current[0].info.run_id
    for unfinished_or_outdated in earlier:
        client.delete_run(unfinished_or_outdated.info.run_id)

    metrics = [Metric(_safe(name), value, ended, step) for name, step, value in _metrics(record)]
    params = [Param(key, v if isinstance(v, str) else json.dumps(v)) for key, v in _parameters(record).items()]
    started = ended - int(record.timings["total"] * 1000)
    try:
        run_id = client.create_run(experiment, started, _tags(record), _run_name(record)).info.run_id
        client.log_batch(run_id, metrics, params)
        client.log_text(run_id, record.model_dump_json(indent=2), f"{record.id}.json")
        client.set_terminated(run_id, "FINISHED", ended)
    except BaseException:
        with suppress(Exception):  # found by its tag, since Ctrl-C can come before its id is known
            for run in client.search_runs([experiment], f"tags.record = '{record.id}' and status = 'RUNNING'"):
                client.set_terminated(run.info.run_id, "KILLED")
        raise
    return run_id


def _experiment(client: Any, name: str, store: Store, uri: str) -> str:
    if existing := client.get_experiment_by_name(name):
        return existing.experiment_id
    # A server chooses where artifacts go. A bare database would put them in ./mlruns, wherever that is.
    artifacts = (store.root / "mlflow-artifacts").as_uri() if is_database(uri) else None
    return client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})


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


def _metrics(record: Record) -> Iterator[tuple[str, int, float]]:
    """Names, steps and values."""
    main = record.protocol.main_metrics
    clean = {(score.split, score.metric): score.value for score in record.all_scores if score.condition == CLEAN}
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
        yield f"by_label/{s.metric}/{re.sub(r'[./]', '_', s.label[:100])}", 0, s.value
    fits = {"train": record.training} | {f"train/{name}": info.training for name, info in record.conditions.items()}
    for prefix, training in fits.items():
        for name, curve in (training.curves if training else {}).items():
            yield from ((f"{prefix}/{name}", epoch, value) for epoch, value in enumerate(curve, 1))


def _safe(name: str) -> str:
    """MLflow rejects a whole batch for one name with other characters."""
    return re.sub(r"[^\w./-]+", "_", name.replace(")", ""))
