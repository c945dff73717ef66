"""Where a sweep's jobs run. Each executor gives, job by job, its record or the message of its failure."""

import logging
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from queue import SimpleQueue
from typing import Any

from geobench.api import GeobenchError
from geobench.api.errors import first_line
from geobench.commands.jobs import Job
from geobench.commands.run import run
from geobench.engine.threads import CORES, batched
from geobench.results.record import Record
from geobench.results.store import Store

log = logging.getLogger(__name__)

Outcome = Record | str
SLURM_DEFAULTS = {"gpus_per_node": 1, "cpus_per_task": 16, "time": 24 * 60}


def in_this_process(jobs: Sequence[Job], options: Mapping[str, Any]) -> Iterator[Outcome]:
    for number, job in enumerate(jobs, 1):
        log.info("Job %d of %d: %s", number, len(jobs), job)
        try:
            yield run(
                job.method,
                job.task,
                preset=job.preset,
                settings=job.settings,
                seed=job.seed,
                perturb=job.perturb,
                precision=job.precision,
                **options,
            )
        except Exception as error:
            log.error("It failed: %s", error, exc_info=not isinstance(error, GeobenchError | OSError))
            yield first_line(error)


def one_for_each_device(jobs: Sequence[Job], devices: Sequence[str], options: Mapping[str, Any]) -> Iterator[Outcome]:
    free: SimpleQueue[str] = SimpleQueue()
    for device in devices:
        free.put(device)
    started: list[subprocess.Popen[str]] = []
    environment = {"OMP_NUM_THREADS": str(max(1, CORES // len(devices)))} | dict(os.environ)

    def run_job(job: Job) -> Outcome:
        device = free.get()
        try:
            log.info("On %s: %s", device, job)
            return run_command(job.command({**options, "device": device}), environment, started)
        finally:
            free.put(device)

    pool = ThreadPoolExecutor(len(devices))
    try:
        yield from pool.map(run_job, jobs)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for process in started:
            process.terminate()


def run_command(
    command: list[str], environment: Mapping[str, str] | None = None, started: list[subprocess.Popen[str]] | None = None
) -> Outcome:
    pipes: dict[str, Any] = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "encoding": "utf-8",
        "errors": "replace",
    }
    with subprocess.Popen(command, env=environment, **pipes) as process, ThreadPoolExecutor(1) as reader:
        assert process.stdout and process.stderr
        if started is not None:
            started.append(process)
        record, cause = reader.submit(process.stdout.read), ""
        for line in process.stderr:
            sys.stderr.write(line)
            cause = cause if cause.startswith("Error: ") else line.strip()
        if process.wait():
            return (
                cause.removeprefix("Error: ")
                if process.returncode == 1
                else f"It ended with status {process.returncode}."
            )
        return Record.model_validate_json(record.result())


def through_submitit(
    jobs: Sequence[Job], slurm: Mapping[str, Any] | None, devices: Sequence[str | None], options: Mapping[str, Any]
) -> Iterator[Outcome]:
    """As one Slurm job array or, without `slurm`, in submitit's local executor, a job for each device at a time."""
    import submitit

    folder = Store(options.get("out")).root / "sweep-logs"
    try:
        executor = submitit.LocalExecutor(folder) if slurm is None else submitit.SlurmExecutor(folder)
        local = {
            "timeout_min": 30 * 24 * 60,
            "gpus_per_node": sum(str(device).startswith("cuda") for device in devices),
        }
        executor.update_parameters(**(local if slurm is None else SLURM_DEFAULTS | dict(slurm)))
    except (RuntimeError, ValueError) as error:
        raise GeobenchError(f"Cannot submit to Slurm: {first_line(error)}") from error
    for group in batched(jobs, len(devices) if slurm is None else len(jobs)):
        commands = [job.command({**options, "device": device}) for job, device in zip(group, cycle(devices))]
        try:
            submitted = executor.map_array(run_command, commands)
        except RuntimeError as error:
            raise GeobenchError(f"Cannot submit to Slurm: {first_line(error)}") from error
        log.info("Submitted %d jobs. Their logs are in %s.", len(submitted), folder)
        try:
            for job in submitted:
                failure = job.exception()
                yield first_line(failure) if failure else job.result()
        finally:
            for job in submitted:
                if not job.done():
                    job.cancel(check=False)
