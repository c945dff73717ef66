"""The committed records, as the docs read them."""

import zlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from geobench.api.bootstrap import RESAMPLES, Replicate, percentile_interval
from geobench.commands.sweep import Job
from geobench.pipeline.conditions import parse_conditions
from geobench.reports.rows import LeaderboardRow, find_row
from geobench.results.record import CLEAN, Record
from geobench.results.store import Store

FOLDER = Path(__file__).parent
STORE = Store(FOLDER)
HORIZONTAL = ("shift:x=100,y=0",)
MAIN_DIAGONAL = ("shift:x=100,y=100", "shift:x=-100,y=-100")
OTHER_DIAGONAL = ("shift:x=100,y=-100", "shift:x=-100,y=100")
SHIFTS = HORIZONTAL + MAIN_DIAGONAL + OTHER_DIAGONAL
NOISY, VERY_NOISY = "swap-labels:rate=0.113", "swap-labels:rate=0.3"
SHARED_RECIPE = "naip v1"
"""The version in which all methods had the same rate and augmentation."""
_LENDS_ITS_SPREAD = {SHARED_RECIPE: ("sdpl", "lpn"), "ucmerced": ("probe",), "large-photos": ("probe",)}
"""To a row that has one seed."""


class _OneVersion(Store):
    def __init__(self, version: int) -> None:
        super().__init__(FOLDER)
        self._version = version

    def records(self, task: str | None = None) -> list[Record]:
        return [record for record in super().records(task) if record.task.version == self._version]


@cache
def entry(task: str, name: str) -> LeaderboardRow:
    """Of the newest version that has the row, unless `task` names one."""
    task, _, version = task.partition(" v")
    return find_row(_OneVersion(int(version)) if version else STORE, name, task)


def is_run_of(job: Job, record: Record) -> bool:
    method = record.method
    return (
        (job.task, job.method, job.preset, job.seed) == (record.task.name, method.name, method.preset, record.seed)
        and job.precision in (None, record.precision)
        and method.changed.items() <= job.settings.items() <= method.config.items()
        and {condition.name for condition in parse_conditions(job.perturb)[1:]} == record.conditions.keys()
    )


def _seeds(task: str, name: str, conditions: Sequence[str], less: Sequence[str]) -> NDArray[np.float64]:
    """[seed, replicate] of the first split's ranking score: its mean under `conditions`, less that under `less`."""
    row = entry(task, name)
    split = next(iter(row.first.data.splits))

    def mean(names: Sequence[str]) -> NDArray[np.float64]:
        parts = [
            [
                STORE.outcomes(record, split, own, "replicates")["replicates"]
                for record in row.by_seed(split, own).values()
            ]
            for own in names
        ]
        return np.mean(parts, axis=0, dtype=float)

    return mean(conditions) - (mean(less) if less else 0)


def ranking(task: str, name: str, *conditions: str) -> Replicate:
    """The mean over seeds and conditions. Its resamples cover the test places, as on the boards."""
    return _seeds(task, name, conditions or [CLEAN], ()).mean(axis=0)


def with_seed_noise(task: str, name: str, *conditions: str, less: Sequence[str] = ()) -> Replicate:
    """Likewise, but each resample also gets the luck of training, which can decide a small difference."""
    cases = conditions or [CLEAN]
    own = _seeds(task, name, cases, less)
    like = [own] if len(own) > 1 else [_seeds(task, other, cases, less) for other in _LENDS_ITS_SPREAD[task]]
    variance = np.mean([seeds[:, 0].var(ddof=1) for seeds in like]) / len(own)
    luck = np.random.RandomState(zlib.crc32(name.encode())).normal(0, variance**0.5, RESAMPLES)
    return own.mean(axis=0) + np.append(0, luck)


def with_interval(replicate: Replicate, sign: str = "") -> str:
    low, high = percentile_interval(replicate)
    return f"{replicate[0]:{sign}.1f} ({low:{sign}.1f} to {high:{sign}.1f})"
