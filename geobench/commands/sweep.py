"""`geobench sweep`."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from geobench.api import GeobenchError
from geobench.api.errors import unknown_name
from geobench.commands import executors
from geobench.commands.jobs import Grid, read_grids
from geobench.reports.entries import group_records
from geobench.reports.summary import all_tables
from geobench.results.record import Record
from geobench.results.store import PathLike

EXECUTORS = ("local", "slurm", "submitit-local")


class SweepResult(NamedTuple):
    records: list[Record]
    failures: dict[str, str]
    """The message of each job that failed."""

    def summary(self) -> str:
        by_data = defaultdict(list)
        for record in self.records:
            by_data[record.task.name, record.data.fingerprint].append(record)
        tables = (table.text() for records in by_data.values() for table in all_tables(group_records(records)))
        outcome = [f"{len(self.records)} finished, {len(self.failures)} failed."]
        outcome += (f"  - {job}: {message}" for job, message in self.failures.items())
        return "\n\n".join([*tables, "\n".join(outcome)])


def sweep(
    methods: Sequence[str] = (),
    tasks: Sequence[str] = (),
    *,
    seeds: Sequence[int] = (),
    settings: Mapping[str, Sequence[Any]] | None = None,
    perturb: Iterable[str] = (),
    precision: str | None = None,
    file: PathLike | None = None,
    devices: Sequence[str] = (),
    executor: str = "local",
    slurm: Mapping[str, Any] | None = None,
    **options: Any,
) -> SweepResult:
    """Run every combination of method, task, seed and the listed values of each setting.

    A method is NAME or NAME/PRESET. `file` is a TOML file with the same six keys, which the arguments override.
    Locally, each of `devices`, by default every GPU, runs one job at a time. `slurm` holds the job array's settings,
    and `options` are those of `run`. Finished runs are not repeated, and a failed one stops no other.
    """
    if executor not in EXECUTORS:
        raise unknown_name("executor", executor, EXECUTORS)
    if not methods and file is None:
        raise GeobenchError("Give at least one --method, or a sweep file.")
    given = {"methods": methods, "tasks": tasks, "seeds": seeds, "settings": settings, "perturb": list(perturb)}
    given = {key: value for key, value in (given | {"precision": precision}).items() if value}
    grids = read_grids(Path(file).expanduser(), given) if file else [Grid.parse(given, "sweep")]
    jobs = list({(str(job), job.perturb, job.precision): job for grid in grids for job in grid.jobs()}.values())

    if executor == "slurm":
        outcomes = executors.through_submitit(jobs, slurm or {}, [*devices] or [None], options)
    elif executor == "submitit-local":
        outcomes = executors.through_submitit(jobs, None, devices or _local_devices(), options)
    elif len(devices := devices or _local_devices()) > 1:
        outcomes = executors.one_for_each_device(jobs, devices, options)
    else:
        outcomes = executors.in_this_process(jobs, options | {"device": devices[0]})
    done = list(zip(jobs, outcomes, strict=True))
    records = {outcome.id: outcome for _, outcome in done if isinstance(outcome, Record)}
    return SweepResult([*records.values()], {str(job): outcome for job, outcome in done if isinstance(outcome, str)})


def _local_devices() -> list[str]:
    import torch

    under_torchrun = "LOCAL_RANK" in os.environ  # then all devices work on each job
    return [f"cuda:{index}" for index in range(0 if under_torchrun else torch.cuda.device_count())] or ["auto"]
