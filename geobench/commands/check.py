"""`geobench check`."""

from collections.abc import Mapping
from typing import Any

from geobench.api import GeobenchError, Method, Perturbation, Runtime
from geobench.api.config import as_typed
from geobench.api.errors import unknown_name
from geobench.commands import command, running_methods
from geobench.pipeline.conditions import Condition, ConditionName, parse_conditions
from geobench.pipeline.data_checks import Finding, check_data
from geobench.registry import MethodName, installed, registered_name
from geobench.results.store import PathLike, optional_path
from geobench.tasks import TaskName, load_task, split_settings


@command()
def check(
    name: "MethodName | ConditionName | None" = None,
    *,
    task: TaskName | None = None,
    data: PathLike | None = None,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    validation: bool = False,
) -> list[Finding]:
    """Run the conformance tests on a method or perturbation, or verify a task's data, or both.

    A method is tested on the CPU with its `check_settings`, on a few generated images.
    """
    if name is None and task is None:
        raise GeobenchError("Name a method or perturbation to check, or give --task.")
    settings, task_options = split_settings(settings)
    if isinstance(name, type):
        name = registered_name("method" if issubclass(name, Method) else "perturbation", name)
    elif not (name is None or isinstance(name, str | Perturbation)):
        name = registered_name("method", name)
    known = {spec.name: kind for kind in ("task", "perturbation", "method") for spec in installed().specs(kind)}
    kind = known.get(name.partition(":")[0]) if isinstance(name, str) else name and "perturbation"
    findings, conditions = [], []
    if isinstance(name, str) and kind == "method":
        findings += _check_method(name, preset, settings)
    elif name and kind == "perturbation":
        if isinstance(name, str):
            name += ":" * (":" not in name) + "".join(f",{key}={as_typed(value)}" for key, value in settings.items())
        conditions = parse_conditions(name)[1:]
        findings += _check_perturbation(conditions[0], task is None)
    elif isinstance(name, str) and kind == "task" and task is None:
        task = name
    elif name:
        raise unknown_name("method, perturbation or task", str(name), known)
    if task is not None:
        findings += check_data(load_task(task, task_options), optional_path(data), validation, conditions)
    return findings


@running_methods()
def _check_method(name: str, preset: str | None, settings: Mapping[str, Any]) -> list[Finding]:
    from geobench.pipeline.checks import MethodChecks  # torch is slow to import
    from geobench.pipeline.settings import lay_settings

    small = installed().find("method", name).load(Method).check_settings
    return MethodChecks(lay_settings(name, Runtime(), preset, {**small, **settings})).run()


@running_methods()
def _check_perturbation(condition: Condition, on_any_task: bool) -> list[Finding]:
    from geobench.pipeline.checks import check_perturbation

    return check_perturbation(condition, on_any_task)
