import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from mlflow import MlflowClient
from mlflow.artifacts import list_artifacts

import geobench
from fakes import write_picture
from geobench.reports import tracking
from geobench.reports.tracking import embedded_uri
from geobench.results.store import Store
from geobench.tasks import load_task
from geobench_plugins.crossview.classification import PlaceClassification
from helpers import TINY_SDPL, run_tiny
from processes import free_port, python


def runs_in(uri, task="university1652"):
    client = MlflowClient(uri)
    return client, client.search_runs([client.get_experiment_by_name(task).experiment_id])


def test_a_run_reaches_the_embedded_store_once(university):
    out = "out of 100% é?"
    for _ in range(2):
        record = run_tiny("sdpl", university, out=out, mlflow=True, perturb="shift:x=-40")
    assert (Path(out) / "mlflow.db").stat().st_size
    client, (run,) = runs_in(embedded_uri(Store(out)))
    assert run.info.status == "FINISHED"
    assert run.info.run_name == f"{record.name} seed=0 (not the official data)"
    assert (run.data.params["method"], run.data.params["rings"]) == ("sdpl", "2")
    assert run.data.metrics["sat2drone/ap"] == record.score("ap", "sat2drone").value
    assert run.data.metrics["drone2sat/shift_x_-40_y_0/ap"] == record.score("ap", "drone2sat", "shift:x=-40,y=0").value
    history = client.get_metric_history(run.info.run_id, "train/loss")
    assert [(point.step, point.value) for point in history] == list(enumerate(record.training.curves["loss"], 1))
    logged = client.download_artifacts(run.info.run_id, f"{record.id}.json")
    assert json.loads(Path(logged).read_text()) == record.model_dump(mode="json")
    assert sorted(path.name for path in Path().iterdir()) == ["University-Release", out]


def test_each_severity_series_is_a_curve(university):
    record = run_tiny("frozen", university, mlflow=True, perturb=["sdpl-shifts", "fog:severity=2"])
    client, (run,) = runs_in(embedded_uri(Store()))
    curve = client.get_metric_history(run.info.run_id, "by_severity/drone2sat/shift_left_down/ap")
    conditions = {0: "clean"} | {step: f"shift:x={-step},y={step}" for step in range(20, 101, 20)}
    assert {p.step: p.value for p in curve} == {
        k: record.score("ap", "drone2sat", c).value for k, c in conditions.items()
    }
    assert {"by_severity/sat2drone/fog_WX-like/ap", "retention/drone2sat/sdpl-shifts/ap"} <= run.data.metrics.keys()


def test_the_record_survives_a_failing_store_and_is_logged_later(university, tmp_path, monkeypatch, caplog):
    record = run_tiny("frozen", university, mlflow=True, tracking_uri="nonsense://user:secret@store")
    assert "MLflow logging failed" in caplog.text
    assert "secret" not in caplog.text
    assert Store().find("university1652", record.id) == record
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{tmp_path}/elsewhere.db")
    run_tiny("frozen", university, mlflow=True)
    assert [run.data.tags["record"] for run in runs_in(uri)[1]] == [record.id]


def test_ui_leads_to_the_latest_tasks_runs_on_loopback_and_stops_with_its_command(university):
    run_tiny("prior", None, "demo-categories", {"task.photos": 40}, mlflow=True)
    record = run_tiny("frozen", university, mlflow=True)
    port = free_port()
    command = [sys.executable, "-m", "geobench", "ui", "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            link = next(line for line in server.stderr if "http://" in line).split()[-1]
            (run,) = runs_in(address := f"http://127.0.0.1:{port}")[1]
            assert run.data.tags["record"] == record.id
            assert link == f"{address}/#/experiments/{run.info.experiment_id}/runs?workflowType=machine_learning"
        finally:
            server.terminate()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_the_ranking_metric_comes_first_and_the_experiment_is_described_until_a_user_does(university):
    record = run_tiny("frozen", university, mlflow=True, perturb="shift:x=40")
    client, (run,) = runs_in(embedded_uri(Store()))
    assert min(run.data.metrics.items()) == (
        "0_ranking/drone2sat/recall_at_1",
        record.score("recall_at_1", "drone2sat").value,
    )
    description = client.get_experiment(run.info.experiment_id).tags["mlflow.note.content"]
    assert description.startswith(load_task("university1652").summary)
    assert "ranked by R@1 of drone2sat" in description
    assert "- recall_at_1: R@1, %, the share of queries whose first result" in description
    client.set_experiment_tag(run.info.experiment_id, "mlflow.note.content", "Mine.")
    run_tiny("frozen", university, mlflow=True, seed=1)
    assert client.get_experiment(run.info.experiment_id).tags["mlflow.note.content"] == "Mine."


def artifacts_of(out, uri=None):
    runs = runs_in(uri or embedded_uri(Store(out)))[1]
    return {
        run.data.tags["record"]: [Path(file.path).name for file in list_artifacts(run.info.artifact_uri)]
        for run in runs
    }


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_moved_folder_keeps_its_artifacts_and_writes_none_to_the_old_place(university, move):
    first = run_tiny("frozen", university, mlflow=True, out="first é")
    move("first é", "second")
    before = sorted(Path("first é").rglob("*"))
    second = run_tiny("frozen", university, mlflow=True, out="second", seed=1)
    assert sorted(Path("first é").rglob("*")) == before
    shutil.rmtree("first é", ignore_errors=True)
    assert artifacts_of("second") == {record.id: [f"{record.id}.json"] for record in (first, second)}
    shutil.rmtree("second/mlflow-artifacts")
    geobench.sync(out="second")
    assert all(artifacts_of("second").values())


def test_a_shared_database_follows_a_moved_folder_too(university, tmp_path):
    uri = f"sqlite:///{tmp_path}/shared.db"
    record = run_tiny("frozen", university, mlflow=True, out="first", tracking_uri=uri)
    shutil.move("first", "second")
    geobench.sync(out="second", tracking_uri=uri)
    assert (artifacts_of(None, uri), Path("first").exists()) == ({record.id: [f"{record.id}.json"]}, False)


def test_a_deleted_experiment_is_restored(university, caplog):
    first = run_tiny("frozen", university, mlflow=True)
    client, (run,) = runs_in(embedded_uri(Store()))
    client.delete_experiment(run.info.experiment_id)
    second = run_tiny("frozen", university, mlflow=True, seed=1)
    assert (artifacts_of(None).keys(), "failed" in caplog.text) == ({first.id, second.id}, False)


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: b"",
        lambda whole: b"no database" * 99,
        lambda whole: whole[:-30_000],
        lambda whole: whole[:4096] + whole[4096:][::-1],
    ],
)
def test_a_damaged_store_is_kept_and_rebuilt_from_the_records(university, damage):
    first = run_tiny("frozen", university, mlflow=True)
    file = Store().root / "mlflow.db"
    file.write_bytes(damaged := damage(file.read_bytes()))
    second = run_tiny("frozen", university, mlflow=True, seed=1)
    assert [own.read_bytes() for own in Store().root.glob("mlflow.db.damaged-*")] == [damaged]
    shutil.copy(file, "copy.db")
    assert {run.data.tags["record"] for run in runs_in(f"sqlite:///{Path.cwd()}/copy.db")[1]} == {first.id, second.id}


def test_labels_that_differ_only_in_punctuation_have_their_own_metrics(tmp_path):
    lines = ["image,a b,a.b,a/b,a+b,split"]
    for number in range(20):
        write_picture(tmp_path / f"photos/{number}.png", number)
        lines.append(
            ",".join([f"{number}.png", *(str(int(number < n)) for n in (3, 7, 11, 15)), ["train", "test"][number % 2]])
        )
    (tmp_path / "photos/labels.csv").write_text("\n".join(lines))
    record = run_tiny("prior", "photos", "photos", mlflow=True)
    metrics = runs_in(embedded_uri(Store()), "photos")[1][0].data.metrics
    logged = sorted(value for key, value in metrics.items() if key.startswith("by_label/ap/"))
    assert logged == sorted({score.value for score in record.label_scores if score.metric == "ap"})
    assert len(logged) == 4


def test_curves_grow_while_a_run_trains_and_a_failure_is_marked(university, monkeypatch):
    forward, seen = PlaceClassification.forward, []

    def watched(self, batch):
        client, (run,) = runs_in(embedded_uri(Store()))
        lengths = [len(client.get_metric_history(run.info.run_id, f"train/{name}")) for name in ("loss", "lr")]
        seen.append((run.info.status, run.data.params["rings"], *lengths))
        if len(seen) == 5:
            raise RuntimeError("a fault in the method")
        return forward(self, batch)

    monkeypatch.setattr(PlaceClassification, "forward", watched)
    monkeypatch.setattr(tracking, "SECONDS_BETWEEN_UPDATES", 0)
    with pytest.raises(RuntimeError, match="a fault"):
        run_tiny("sdpl", university, settings={"epochs": 3}, mlflow=True)
    assert seen == [("RUNNING", "2", epochs, epochs) for epochs in (0, 0, 1, 1, 2)]
    assert [run.info.status for run in runs_in(embedded_uri(Store()))[1]] == ["FAILED"]


def test_a_killed_run_resumes_into_the_same_mlflow_run(university, caplog):
    settings = TINY_SDPL | {"epochs": 4}
    script = f"""
import os, signal, geobench
from geobench.engine import trainer
from geobench.reports import tracking
trainer.SECONDS_BETWEEN_SAVES = tracking.SECONDS_BETWEEN_UPDATES = 0
report = trainer.report_curves
trainer.report_curves = lambda own: (report(own), len(own["loss"]) == 2 and os.kill(os.getpid(), signal.SIGKILL))
geobench.run("sdpl", "university1652", data={str(university)!r}, settings={settings}, device="cpu")
"""
    assert python(script).returncode == -9
    client, (killed,) = runs_in(embedded_uri(Store()))
    assert len(client.get_metric_history(killed.info.run_id, "train/loss")) == 2
    with caplog.at_level("INFO", "geobench"):
        record = run_tiny("sdpl", university, settings=settings, mlflow=True)
    assert "Resuming training after step 3" in caplog.text
    (run,) = client.search_runs([killed.info.experiment_id], run_view_type=3)
    assert (run.info.run_id, run.info.status, run.data.tags["code"]) == (
        killed.info.run_id,
        "FINISHED",
        record.method.code,
    )
    steps = [point.step for point in client.get_metric_history(run.info.run_id, "train/loss")]
    assert (sorted({*steps}), run.data.metrics["train/loss"]) == ([1, 2, 3, 4], record.training.curves["loss"][-1])
