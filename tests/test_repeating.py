"""A run that is asked for again: forced, rerun, or after its files were damaged."""

from pathlib import Path
from unittest.mock import patch

import pytest
from mlflow import MlflowClient

import geobench
from geobench.reports.tracking import embedded_uri
from geobench.results.store import Store
from geobench_plugins.crossview.lpn import Lpn
from helpers import run_tiny


@pytest.fixture
def trainings():
    with patch.object(Lpn, "fit", autospec=True, side_effect=Lpn.fit) as fit:
        yield fit


def test_force_computes_everything_again_and_mlflow_follows(university, trainings):
    first = run_tiny("lpn", university, mlflow=True)
    forced = run_tiny("lpn", university, mlflow=True, force=True)
    assert (forced.id, forced.images_embedded) == (first.id, first.images_embedded)
    assert trainings.call_count == 2
    client = MlflowClient(embedded_uri(Store()))
    (logged,) = client.search_runs([client.get_experiment_by_name("university1652").experiment_id])
    assert logged.data.metrics["seconds/total"] == forced.timings["total"]


def test_every_rerun_computes(university, trainings):
    record = run_tiny("lpn", university)
    first, second = (geobench.rerun(record, data=university).repeated for _ in range(2))
    assert second.created > first.created
    assert trainings.call_count == 3
    assert second.images_embedded == record.images_embedded


@pytest.mark.parametrize("lost", [False, True])
@pytest.mark.parametrize("pattern", ["records/*/*.npz", "checkpoints/*"])
def test_a_repeat_repairs_what_is_cut_off_or_lost(pattern, lost, university):
    first = run_tiny("lpn", university)
    (file,) = Path("geobench-out").glob(pattern)
    file.unlink() if lost else file.write_bytes(file.read_bytes()[:-300])
    again = run_tiny("lpn", university)
    assert (again.id, again.scores) == (first.id, first.scores)
    assert geobench.compare(again, again).differences
    assert geobench.locate(
        university / "test/query_drone/0001", run=again, gallery=university / "test/gallery_satellite"
    )
