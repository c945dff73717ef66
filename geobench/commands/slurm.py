"""Running a sweep's jobs as a Slurm job array, through submitit."""

import logging
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import submitit

from geobench.api import GeobenchError
from geobench.api.errors import first_line
from geobench.engine.progress import activity

log = logging.getLogger(__name__)

_MOST_REQUEUES = 20
_COMMAND_LISTS = ("setup", "teardown", "srun_args")


class _Resumable[T](submitit.helpers.Checkpointable):
    """submitit queues such a call again at its time limit. The run then resumes from the output folder."""

    def __init__(self, call: Callable[[], T]) -> None:
        self._call = call

    def __call__(self) -> T:
        return self._call()


def run_as_array[T](calls: Sequence[Callable[[], T]], settings: Mapping[str, Any], logs: Path) -> list[T | str]:
    """Waits for each call's result, or for the message of its failure."""
    try:
        executor = submitit.SlurmExecutor(logs, max_num_timeout=_MOST_REQUEUES)
        executor.update_parameters(**_parameters(settings))
        submitted = executor.submit_array([*map(_Resumable, calls)])
    except (RuntimeError, ValueError) as error:
        raise GeobenchError(f"Cannot submit to Slurm: {first_line(error)}") from error
    log.info("Submitted %d jobs. Their logs are in %s.", len(submitted), logs)
    try:
        with activity(None):
            return [first_line(failure) if (failure := job.exception()) else job.result() for job in submitted]
    finally:
        for job in submitted:
            if not job.done():
                job.cancel(check=False)


def _parameters(settings: Mapping[str, Any]) -> dict[str, Any]:
    """As submitit takes them, with the defaults that clash with none of them."""
    given = {key.replace("-", "_"): value for key, value in settings.items()}
    given |= {key: [given[key]] for key in _COMMAND_LISTS if isinstance(given.get(key), str)}
    names = [*given, *given.get("additional_parameters", ())]
    asks_for_gpus = "gpu" in str(given.get("gres", "")) or any("gpus" in name for name in names)
    defaults = {} if asks_for_gpus else {"gpus_per_node": 1}
    defaults |= {} if "cpus_per_gpu" in given else {"cpus_per_task": 16}
    return defaults | given | {"time": _minutes(given.get("time", 24 * 60))}


def _minutes(time: object) -> int:
    """Of a time in any of sbatch's forms. submitit's handler of time limits and preemption needs a number."""
    if not (parts := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", str(time))):
        raise GeobenchError(f"time={time} is not a Slurm time. Write minutes, or HOURS:MM:SS, or DAYS-HOURS.")
    numbers = [*map(int, parts[2].split(":"))]
    units = (3600, 60, 1) if parts[1] or len(numbers) == 3 else (60, 1)
    seconds = sum(number * unit for number, unit in zip(numbers, units, strict=False))
    return 24 * 60 * int(parts[1] or 0) + math.ceil(seconds / 60)
