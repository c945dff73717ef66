"""`geobench run`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from geobench.api import Perturbation
from geobench.commands.plugins import ConditionName, MethodName, TaskName, condition_text, find_task, method_name
from geobench.pipeline.conditions import parse_conditions
from geobench.pipeline.recipes import resolve_recipe
from geobench.pipeline.settings import split_settings
from geobench.registry import installed
from geobench.reports import tracking
from geobench.reports.leaderboard import write_leaderboards
from geobench.results.record import Record
from geobench.results.store import PathLike, Store, optional_path


def run(
    method: MethodName,
    task: TaskName = "demo",
    *,
    data: PathLike | None = None,
    distractors: PathLike | None = None,
    out: PathLike | None = None,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    perturb: ConditionName | Iterable[ConditionName] = (),
    device: str | None = None,
    precision: str | None = None,
    mlflow: bool = True,
    tracking_uri: str | None = None,
) -> Record:
    """Train and evaluate a method on a task, write the record, log it to MLflow and update the leaderboard.

    The method, the task and each perturbation are a name or your own class; a task can also be its `.toml` file.
    Stages that have finished before in `out` are not repeated, and an interrupted one resumes.
    With `checkpoint`, those weights are evaluated and nothing is trained.
    The images below `distractors` join the satellite gallery. Under torchrun, all processes share the work.
    """
    method = installed().find("method", method_name(method)).name
    settings, task_options = split_settings(settings or {})
    task_file = find_task(task, task_options)
    conditions = parse_conditions(
        map(condition_text, [perturb] if isinstance(perturb, str | type | Perturbation) else perturb)
    )
    # These import torch, which a mistyped name above should not wait for.
    from geobench.engine.devices import choose_runtime
    from geobench.engine.distributed import run_on_rank_zero
    from geobench.pipeline.importing import open_checkpoint
    from geobench.pipeline.plan import Plan
    from geobench.pipeline.runner import execute

    given = open_checkpoint(Path(checkpoint).expanduser(), method) if checkpoint else None
    runtime = choose_runtime(device, precision, seed)
    recipe = resolve_recipe(method, runtime, preset, settings, task_file.budget, given.origin if given else None)
    store = Store(out)
    plan = Plan(task_file, optional_path(data), optional_path(distractors), recipe, given, conditions)

    def work() -> Record:
        record = execute(plan, store)
        write_leaderboards(store, [task_file.name])
        if mlflow:
            tracking.log_records([record], store, tracking_uri)
        return record

    return run_on_rank_zero(work, runtime)
