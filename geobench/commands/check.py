"""`geobench check`."""

from collections.abc import Mapping
from typing import Any

from geobench.api import GeobenchError, Method, Perturbation, Runtime
from geobench.api.errors import unknown_name
from geobench.commands.plugins import ConditionName, MethodName, TaskName, condition_text, find_task, method_name
from geobench.pipeline.audit import audit
from geobench.pipeline.conditions import parse_conditions
from geobench.pipeline.conformance import Finding, MethodChecks, check_perturbation
from geobench.pipeline.recipes import resolve_recipe
from geobench.pipeline.settings import as_typed, split_settings
from geobench.registry import installed
from geobench.results.store import PathLike, optional_path


def check(
    name: MethodName | ConditionName | None = None,
    *,
    task: TaskName | None = None,
    data: PathLike | None = None,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> list[Finding]:
    """Run the conformance tests on a method or perturbation, or verify a task's data, or both.

    A method is tested on the CPU with its `check_settings`, on a few generated pictures.
    """
    if name is None and task is None:
        raise GeobenchError("Name a method or perturbation to check, or give --task.")
    settings, task_options = split_settings(settings or {})
    findings = []
    if name is not None:
        is_method = isinstance(name, type) and issubclass(name, Method)
        text = method_name(name) if is_method else condition_text(name)  # type: ignore[arg-type]
        known = {spec.name: kind for kind in ("task", "perturbation", "method") for spec in installed().specs(kind)}
        kind = known.get(text.partition(":")[0])
        if kind == "method":
            small = installed().find("method", text).load(Method).check_settings  # type: ignore[type-abstract]
            findings += MethodChecks(resolve_recipe(text, Runtime(), preset, {**small, **settings})).run()
        elif kind == "perturbation":
            findings += check_perturbation(_perturbation(text, settings))
        elif kind == "task" and task is None:
            task = text
        else:
            raise unknown_name("method, perturbation or task", text, known)
    if task is not None:
        findings += audit(find_task(task, task_options), optional_path(data))
    return findings


def _perturbation(text: str, settings: Mapping[str, Any]) -> Perturbation:
    name, _, pairs = text.partition(":")
    pairs += "".join(f",{key}={as_typed(value)}" for key, value in settings.items())
    perturbation = parse_conditions([f"{name}:{pairs}"])[-1].perturbation
    assert perturbation is not None
    return perturbation
