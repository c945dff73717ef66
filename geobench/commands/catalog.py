"""`geobench list` and `geobench describe`."""

import builtins
import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tabulate import tabulate

from geobench.api import Configurable, Dataset, GeobenchError, Method, Perturbation, Protocol
from geobench.api.config import as_typed
from geobench.api.errors import unknown_name
from geobench.registry import KINDS, Spec, installed
from geobench.tasks import Task, read_task


class Registered(NamedTuple):
    kind: str
    name: str
    summary: str


def list(kind: str | None = None) -> builtins.list[Registered]:
    """All that plugins have registered, or what is of one kind, such as "methods". Imports none of it."""
    kinds = [known for known in KINDS if kind is None or kind.lower() in (known, f"{known}s")]
    if not kinds:
        raise unknown_name("kind", str(kind), (f"{known}s" for known in KINDS))
    return [Registered(spec.kind, spec.name, _summary(spec)) for known in kinds for spec in installed().specs(known)]


def _summary(spec: Spec) -> str:
    try:
        return read_task(spec.target).summary if isinstance(spec.target, Path) else spec.summary
    except GeobenchError as error:
        return f"Broken: {error}"


def describe(name: str) -> str:
    """What a method, task, perturbation or other listed name is, with its settings and their defaults."""
    specs = [spec for kind in KINDS for spec in installed().specs(kind)]
    matches = [spec for spec in specs if spec.name == name]
    if not matches:
        raise unknown_name("name", name, {spec.name for spec in specs})
    return "\n\n".join(f"{spec.kind} {spec.name}: {_summary(spec)}\n\n{_details(spec)}" for spec in matches)


def _details(spec: Spec) -> str:
    if isinstance(spec.target, Path):
        return _task_details(read_task(spec.target))
    if isinstance(spec.target, builtins.list | tuple):
        return "\n".join(spec.target)
    if spec.kind == "importer":
        return inspect.cleandoc(spec.load(object).__doc__ or "")
    kind = spec.load(Configurable)
    sections = [inspect.cleandoc(kind.__doc__ or "")]
    if issubclass(kind, Dataset):
        sections.append(kind.how_to_get)
    if issubclass(kind, Perturbation):
        sections.append(f"Views: {', '.join(kind.views)}. Roles: {', '.join(kind.roles)}. Stage: {kind.stage}.")
    if issubclass(kind, Protocol):
        metrics = [
            (name, own.title, own.unit, "higher" if own.higher_is_better else "lower")
            for name, own in kind.metrics.items()
        ]
        needs = f"It needs a method that can {' or '.join(kind.needs)}, and ranks by {kind.main_metrics[0]}."
        return "\n\n".join([*sections, needs, tabulate(metrics, ["metric", "title", "unit", "better"])])
    fields = kind.config_type().model_fields
    defaults = {key: field.default for key, field in fields.items() if not field.is_required()} | kind.settings_with({})
    rows = [
        (key, as_typed(defaults.get(key, "(required)")), " ".join((field.description or "").split()))
        for key, field in fields.items()
    ]
    if rows:
        sections.append(tabulate(rows, ["setting", "default", "meaning"], disable_numparse=True))
    if issubclass(kind, Method) and kind.presets:
        presets = [(preset, _pairs(settings)) for preset, settings in kind.presets.items()]
        sections.append(tabulate(presets, ["preset", "settings"]))
    return "\n\n".join(filter(None, sections))


def _task_details(task: Task) -> str:
    lines = [
        task.note.strip(),
        f"Version {task.version}, protocol {task.protocol}, dataset {task.dataset} {_pairs(task.options)}".strip(),
        *(f"Recipe for {name}: {_pairs(settings)}" for name, settings in _recipes(task) if settings),
        f"Methods may see the priors {', '.join(task.priors)}." * bool(task.priors),
        f"Budget: {_pairs(task.budget.settings) or 'none; each method runs its published recipe'}",
        *(f"For a {family}: {_pairs(settings)}" for family, settings in task.budget.families.items()),
    ]
    return "\n".join(filter(None, lines))


def _recipes(task: Task) -> Iterator[tuple[str, Mapping[str, Any]]]:
    methods = {spec.name for spec in installed().specs("method")}
    for name, settings in task.recipes.items():
        within = {key: own for key, own in settings.items() if key in methods and isinstance(own, dict)}
        yield name, {key: own for key, own in settings.items() if key not in within}
        yield from ((f"{method} on a {name}", own) for method, own in within.items())


def _pairs(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={as_typed(value)}" for key, value in settings.items())
