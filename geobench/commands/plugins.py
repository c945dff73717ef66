"""Using your own methods, datasets, perturbations and tasks without installing them."""

import importlib.util
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from geobench.api import Configurable, Dataset, GeobenchError, Method, Perturbation
from geobench.api.errors import first_line
from geobench.pipeline.settings import as_typed
from geobench.registry import Kind, installed
from geobench.results.keys import forget_unfiled_code
from geobench.results.store import PathLike
from geobench.tasks import Task, load_task, read_task

MethodName = str | type[Method]
TaskName = PathLike | type[Dataset]
"""A registered name, a task's `.toml` file, or a dataset with nothing to set."""
ConditionName = str | type[Perturbation] | Perturbation


def load_plugin(file: PathLike) -> None:
    """Import a Python file and register what its hooks name, for the rest of this process."""
    path = Path(file).expanduser().absolute()
    if path.suffix != ".py" or not path.is_file():
        raise GeobenchError(f"There is no Python file {path}.")
    if str(path) in installed().sources():
        return
    name = re.sub(r"\W", "_", path.stem)
    module = sys.modules.get(name)
    if module is None or getattr(module, "__file__", None) != str(path):
        while name in sys.modules or ((found := importlib.util.find_spec(name)) and found.origin != str(path)):
            name += "_plugin"  # a file named like a library must not take its place
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        sys.path.append(str(path.parent))  # for the helpers beside it
        try:
            spec.loader.exec_module(module)
        except Exception as error:
            del sys.modules[name]
            raise GeobenchError(
                f"The plugin {path} failed to import: {type(error).__name__}: {first_line(error)}"
            ) from error
    try:
        installed().add_plugin(module, str(path))
    except Exception as error:
        raise GeobenchError(f"A hook of the plugin {path} failed: {first_line(error)}") from error
    if str(path) not in installed().sources():
        raise GeobenchError(
            f"{path} registers nothing. Give it a hook, such as `@hookimpl def register_methods(register)`."
        )


def method_name(method: MethodName) -> str:
    return method if isinstance(method, str) else _register("method", method)


def condition_text(condition: ConditionName) -> str:
    if isinstance(condition, str):
        return condition
    if isinstance(condition, type):
        return _register("perturbation", condition)
    settings = (f"{key}={as_typed(value)}" for key, value in condition.config.model_dump(mode="json").items())
    return f"{_register('perturbation', type(condition))}:{','.join(settings)}"


def find_task(task: TaskName, options: Mapping[str, Any] | None = None) -> Task:
    if isinstance(task, type):
        name = _register("dataset", task)
        protocol: Literal["retrieval", "multilabel"] = "retrieval" if task.labels is Dataset.labels else "multilabel"
        return Task(name=name, version=1, summary=name, protocol=protocol, dataset=name).with_options(options or {})
    if isinstance(task, os.PathLike) or task.lower().endswith(".toml"):
        path = Path(task).expanduser().absolute()
        found = read_task(path)
        installed().add_object("task", found.name, path, str(path))
        return found.with_options(options or {})
    return load_task(task, options)


def _register(kind: Kind, given: type[Configurable]) -> str:
    """Under the name that a plugin gave it, or else MyMethod as my-method."""
    if not isinstance(given, type):
        raise GeobenchError(f"Give the {kind}'s name or its class, not {type(given).__name__}.")
    forget_unfiled_code()
    for spec in installed().specs(kind):
        if spec.target in (given, f"{given.__module__}:{given.__qualname__}"):
            return spec.name
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", given.__name__).lower()
    installed().add_object(kind, name, given, f"{given.__module__}.{given.__qualname__}")
    return name
