import os
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import settings

from fakes import write_university1652
from geobench.api.errors import forget_warnings
from geobench.engine.threads import collect_garbage_seldom, keep_freed_memory
from geobench.registry import installed
from geobench.reports import tracking

keep_freed_memory()
collect_garbage_seldom()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
if "HF_HUB_ETAG_TIMEOUT" in os.environ:  # a wait of more than 24 days overflows the hub's HTTP client
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ["HF_HUB_ETAG_TIMEOUT"]), 2_000_000))


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    forget_warnings()
    for name in ("GEOBENCH_DATA", "MLFLOW_TRACKING_URI"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session", autouse=True)
def mlflow_tables_made_once():
    """Each new store would take MLflow two seconds. The command line's own processes still make theirs."""
    create, made = tracking._create_embedded_store, []

    def from_the_first(store):
        file = store.root / "mlflow.db"
        if made:
            file.write_bytes(made[0])
        else:
            create(store)
            made.append(file.read_bytes())

    with patch.object(tracking, "_create_embedded_store", from_the_first):
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of reference vectors and real imagery."""
    if not os.environ.get("GEOBENCH_TEST_DATA"):
        pytest.skip("GEOBENCH_TEST_DATA is not set")
    return Path(os.environ["GEOBENCH_TEST_DATA"])


@pytest.fixture
def university(tmp_path):
    return write_university1652(tmp_path / "University-Release")


@pytest.fixture
def own_registry():
    """For tests that register something."""
    yield
    installed.cache_clear()
