"""`geobench sync` and `geobench cache`."""

import shutil
from pathlib import Path
from typing import NamedTuple

from geobench.api import GeobenchError
from geobench.api.errors import unknown_name
from geobench.reports import tracking
from geobench.results.lookup import all_records
from geobench.results.store import PathLike, Store

_STAGES = {
    "files": "what each image file holds",
    "features": "patch, tile and backbone features",
    "descriptors": "descriptors and label scores",
    "outcomes": "scored splits",
    "training": "the state of unfinished training",
}


def sync(*, task: str | None = None, out: PathLike | None = None, tracking_uri: str | None = None) -> int:
    """Send to MLflow every record that is not there yet. Returns how many records it now holds from `out`."""
    store = Store(out)
    records = all_records(store, task)
    if not tracking.log_records(records, store, tracking_uri):
        raise GeobenchError("Not all records reached MLflow. Check the tracking URI and try again.")
    return len(records)


class CacheUse(NamedTuple):
    stage: str
    holds: str
    files: int
    bytes: int


def cache(stage: str | None = None, *, clear: bool = False, out: PathLike | None = None) -> list[CacheUse]:
    """What the cache holds for each stage, or for one. With `clear`, that is then deleted.

    Records, checkpoints and MLflow's store are no part of it.
    """
    if stage is not None and stage not in _STAGES:
        raise unknown_name("cache stage", stage, _STAGES)
    store = Store(out)
    if not store.root.is_dir():
        raise GeobenchError(f"There is no output folder {store.root}. Pass --out.")
    stages = [stage] if stage else [*_STAGES]
    uses = [_use(name, store.cache / name) for name in stages]
    if clear:
        if store.is_busy():
            raise GeobenchError(f"A run is using {store.root}. Clear the cache once it has ended.")
        for folder in (store.cache / name for name in stages if (store.cache / name).exists()):
            shutil.rmtree(folder)
        for pattern in (".*.partial", "checkpoints/.*.partial", "records/*/.*.partial"):  # left by killed runs
            for leftover in store.root.glob(pattern):
                leftover.unlink()
    return uses


def _use(stage: str, folder: Path) -> CacheUse:
    sizes = [file.stat().st_size for file in folder.rglob("*") if file.is_file()]
    return CacheUse(stage, _STAGES[stage], len(sizes), sum(sizes))
