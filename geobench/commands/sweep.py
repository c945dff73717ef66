"""`geobench sweep`: a grid of jobs, run on this machine's devices or as a Slurm job array."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import cycle, product
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple, get_origin

from pydantic import Field

from geobench.api import Config, GeobenchError, Method, Runtime
from geobench.api.config import Typed, as_typed, read_toml
from geobench.api.errors import first_line, unknown_name
from geobench.api.method import Precision
from geobench.commands.run import run
from geobench.engine.threads import CORES, collect_garbage_seldom, keep_freed_memory
from geobench.pipeline.conditions import parse_conditions
from geobench.pipeline.settings import lay_settings
from geobench.registry import installed, load_plugin
from geobench.reports.rows import group_records, scored_alike
from geobench.reports.summary import all_tables
from geobench.results.record import Record
from geobench.results.store import PathLike, Store
from geobench.tasks import load_task, split_settings

log = logging.getLogger(__name__)

EXECUTORS = ("local", "slurm", "submitit-local")  # the last is another name of the first
Outcome = Record | str
"""A job's record, or the message of its failure."""


@dataclass(frozen=True)
class Job:
    method: str
    preset: str | None
    task: str
    seed: int
    settings: dict[str, Any]
    perturb: tuple[str, ...]
    precision: str | None

    def __str__(self) -> str:
        method = f"{self.method}/{self.preset}" if self.preset else self.method
        settings = (f"{key}={as_typed(value)}" for key, value in self.settings.items())
        return " ".join([method, *settings, f"on {self.task}, seed {self.seed}"])

    def mistake(self) -> str | None:
        """Why its settings are not valid, if they are not."""
        overrides, options = split_settings(self.settings)
        try:
            lay_settings(self.method, Runtime(), self.preset, overrides, load_task(self.task, options))
        except GeobenchError as error:
            kinds = installed().find("method", self.method).load(Method), load_task(self.task).dataset_type()
            for kind, own in zip(kinds, (overrides, options), strict=True):
                _refuse_spread_list(kind.config_type(), own)
            return first_line(error)
        return None

    def run(self, options: Mapping[str, Any]) -> Outcome:
        own = {key: getattr(self, key) for key in ("preset", "settings", "seed", "perturb", "precision")}
        try:
            return run(self.method, self.task, **own, **options)
        except Exception as error:
            log.error("%s failed: %s", self, error, exc_info=not isinstance(error, GeobenchError | OSError))
            return first_line(error)

    def run_in_new_process(self, options: Mapping[str, Any], plugins: Sequence[Path]) -> Outcome:
        keep_freed_memory()
        collect_garbage_seldom()
        for file in plugins:
            load_plugin(file)
        return self.run(options)


def _refuse_spread_list(config: type[Config], settings: Mapping[str, Any]) -> None:
    for key, value in settings.items():
        takes_list = key in config.model_fields and get_origin(config.model_fields[key].annotation) in (list, tuple)
        if takes_list and not isinstance(value, list | tuple) and not str(value).startswith("["):
            raise GeobenchError(
                f"{key} takes a list, and a sweep tries each value of a list on its own, so a job got {value!r}. "
                f"To try one list, put it within another, like {key} = [[70, 110]]."
            )


class Grid(Config):
    methods: tuple[str, ...] = Field(min_length=1)
    tasks: tuple[str, ...] = ("demo",)
    seeds: tuple[int, ...] = (0,)
    perturb: tuple[str, ...] = ()
    settings: dict[str, list[Any]] = {}
    precision: Precision | None = None

    def jobs(self) -> Iterator[Job]:
        """A mistyped name is an error now, not after the jobs before it."""
        parse_conditions(self.perturb)
        for task in self.tasks:
            load_task(task)
        methods = [
            (installed().find("method", name).name, preset or None)
            for name, _, preset in (m.partition("/") for m in self.methods)
        ]
        # TOML has no null, so a text is read as it is on the command line.
        typed = ([Typed(own) if isinstance(own, str) else own for own in values] for values in self.settings.values())
        choices = [dict(zip(self.settings, values, strict=True)) for values in product(*typed)]
        for seed, task, (name, preset), chosen in product(self.seeds, self.tasks, methods, choices):
            yield Job(name, preset, task, seed, chosen, self.perturb, self.precision)


def read_grids(file: Path, overrides: dict[str, Any]) -> list[Grid]:
    """The keys at the top of the file are one grid, or the defaults of each `[[grid]]` below them."""
    values = read_toml(file, "sweep file")
    grids = values.pop("grid", [{}])
    return [
        Grid.parse(values | grid | overrides, file.name) for grid in (grids if isinstance(grids, list) else [grids])
    ]


class SweepResult(NamedTuple):
    records: list[Record]
    failures: dict[str, str]
    """The message of each job that failed."""

    def summary(self) -> str:
        by_data = defaultdict(list)
        for record in self.records:
            by_data[scored_alike(record)].append(record)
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
    if options.get("dry_run"):
        raise GeobenchError("A sweep has no dry run. `geobench run --dry-run` shows any one of its jobs.")
    if not methods and file is None:
        raise GeobenchError("Give at least one --method, or a sweep file.")
    given = {"methods": methods, "tasks": tasks, "seeds": seeds, "settings": settings, "perturb": list(perturb)}
    given = {key: value for key, value in (given | {"precision": precision}).items() if value}
    grids = read_grids(Path(file).expanduser(), given) if file else [Grid.parse(given, "sweep")]
    jobs = list({(str(job), job.perturb, job.precision): job for grid in grids for job in grid.jobs()}.values())
    mistakes = [job.mistake() for job in jobs]
    failures = {str(job): mistake for job, mistake in zip(jobs, mistakes, strict=True) if mistake}
    for name, mistake in failures.items():
        log.error("%s will not be run: %s", name, mistake)

    jobs = [job for job in jobs if str(job) not in failures]
    if executor == "slurm":
        outcomes = _on_slurm(jobs, devices, slurm or {}, options) if jobs else []
    else:
        outcomes = _on_this_machine(jobs, devices or _local_devices(), options)
    done = list(zip(jobs, outcomes, strict=True))
    records = {outcome.id: outcome for _, outcome in done if isinstance(outcome, Record)}
    return SweepResult([*records.values()], failures | {str(job): own for job, own in done if isinstance(own, str)})


def _local_devices() -> list[str]:
    from geobench.engine.devices import cuda_devices

    under_torchrun = "LOCAL_RANK" in os.environ  # then all devices work on each job
    return ([] if under_torchrun else cuda_devices()) or ["auto"]


def _on_this_machine(jobs: Sequence[Job], devices: Sequence[str], options: Mapping[str, Any]) -> list[Outcome]:
    """Each device has a worker process that takes job after job. A single device needs no other process than this."""
    from loky import ProcessPoolExecutor

    threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(max(1, CORES // len(devices))))}
    workers: dict[int, Any] = {}
    free: SimpleQueue[int] = SimpleQueue()
    for slot in range(len(devices)):
        free.put(slot)

    def run_job(number: int, job: Job) -> Outcome:
        slot = free.get()
        own = {**options, "device": devices[slot]}
        log.info("Job %d of %d, on %s: %s", number, len(jobs), devices[slot], job)
        try:
            if len(devices) == 1:
                return job.run(own)
            workers[slot] = workers.get(slot) or ProcessPoolExecutor(1, timeout=60, env=threads)
            return workers[slot].submit(job.run_in_new_process, own, [*installed().files]).result()
        except BrokenExecutor:
            del workers[slot]
            return "Its process was killed, perhaps for want of memory."
        finally:
            free.put(slot)

    pool, outcomes = ThreadPoolExecutor(len(devices)), None
    try:
        outcomes = list((map if len(devices) == 1 else pool.map)(run_job, range(1, len(jobs) + 1), jobs))
        return outcomes
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in [*workers.values()]:
            worker.shutdown(kill_workers=outcomes is None)


def _on_slurm(
    jobs: Sequence[Job], devices: Sequence[str], settings: Mapping[str, Any], options: Mapping[str, Any]
) -> list[Outcome]:
    from geobench.commands.slurm import run_as_array

    plugins, each = [*installed().files], zip(jobs, cycle(devices or ["auto"]))
    calls = [partial(job.run_in_new_process, {**options, "device": device}, plugins) for job, device in each]
    return run_as_array(calls, settings, Store(options.get("out")).root / "sweep-logs")
