"""What plugins register through the hooks: installed ones, files, and classes handed over in Python."""

import importlib.util
import logging
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import entry_points
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, TypeGuard, cast, get_args

import pluggy

from geobench.api import GeobenchError, Method, hooks
from geobench.api.errors import first_line, unknown_name
from geobench.engine.files import watch_files
from geobench.identity import forget_unfiled_code, released_digests

if TYPE_CHECKING:
    from torch import nn

log = logging.getLogger(__name__)

Kind = Literal["method", "task", "dataset", "protocol", "perturbation", "suite", "importer"]
KINDS: tuple[Kind, ...] = get_args(Kind)
Target = str | type | Path | Sequence[str]
"""A class or where to import it, a task's file, or a suite's conditions."""
type MethodName = str | type[Method] | nn.Module
"""A registered name, a class, or a PyTorch module from images to vectors."""
_MODULES = "a PyTorch module"


@dataclass(frozen=True)
class Spec:
    """A registered name, and where to find what it stands for."""

    kind: Kind
    name: str
    target: Target
    summary: str
    plugin: str

    def names(self, given: type) -> bool:
        return self.target in (given, f"{given.__module__}:{given.__qualname__}")

    def load[T](self, interface: Callable[..., T]) -> type[T]:
        assert isinstance(interface, type)  # annotated otherwise, since mypy refuses an abstract class for a type
        try:
            found = self._import(self.target) if isinstance(self.target, str) else self.target
        except Exception as error:
            raise GeobenchError(
                f"The {self.kind} {self.name!r} of plugin {self.plugin} failed to import: {first_line(error)}"
            ) from error
        if not (isinstance(found, type) and issubclass(found, interface)):
            raise GeobenchError(
                f"The {self.kind} {self.name!r} of plugin {self.plugin} is not a geobench.api.{interface.__name__}."
            )
        return cast(type[T], found)

    def _import(self, target: str) -> Any:
        if target.partition(":")[0] in released_digests():
            return resolve_name(target)
        with helpers_importable(), installed().importing(self.plugin):
            return resolve_name(target)


class Registry:
    """Everything that the added plugins register."""

    def __init__(self) -> None:
        self._specs: dict[Kind, dict[str, list[Spec]]] = {kind: defaultdict(list) for kind in KINDS}
        self.files: dict[Path, bytes] = {}
        """The plugin files that are loaded, with their code."""
        self.read_on_import: dict[str, dict[str, bool]] = defaultdict(dict)
        """For each plugin, the files that it opened while it was imported."""

    @contextmanager
    def importing(self, plugin: str) -> Iterator[None]:
        with watch_files() as opened:
            yield
        self.read_on_import[plugin] |= opened

    def add_plugin(self, plugin: Any, name: str) -> None:
        # A manager for each plugin, so that every name is known with its source and one failure stops no other.
        manager = pluggy.PluginManager("geobench")
        manager.add_hookspecs(hooks)
        manager.register(plugin, name)
        manager.check_pending()
        manager.hook.register_methods(register=partial(self._add, name, "method"))
        manager.hook.register_datasets(register=partial(self._add, name, "dataset"))
        manager.hook.register_protocols(register=partial(self._add, name, "protocol"))
        manager.hook.register_perturbations(register=partial(self._add, name, "perturbation"))
        manager.hook.register_suites(register=partial(self._add, name, "suite"))
        manager.hook.register_importers(register=partial(self._add, name, "importer"))
        manager.hook.register_tasks(register=lambda file: self._add(name, "task", Path(file).stem, Path(file)))

    def remove_plugin(self, plugin: str) -> None:
        for named in self._specs.values():
            for name in named:
                named[name] = [spec for spec in named[name] if spec.plugin != plugin]

    def add_object(self, kind: Kind, name: str, target: Target, source: str) -> None:
        """Something handed over in Python. It replaces what its source gave before, as a rerun notebook cell does."""
        self._specs[kind][name] = [
            spec for spec in self._specs[kind][name] if source != spec.plugin and target != spec.target
        ]
        if taken := self._specs[kind][name]:
            raise GeobenchError(f"The {kind} {name!r} of {source} is also registered by {taken[0].plugin}. Rename it.")
        self.refuse_namesake(Spec(kind, name, target, "", source))
        self._add(source, kind, name, target)

    def refuse_namesake(self, spec: Spec) -> None:
        """`--perturb NAME` could not tell a perturbation from a suite."""
        if spec.kind in ("perturbation", "suite"):
            for other in self.specs("suite" if spec.kind == "perturbation" else "perturbation"):
                if other.name.lower() == spec.name.lower():
                    raise GeobenchError(
                        f"{spec.name!r} is both a {spec.kind} of {spec.plugin} and a {other.kind} of {other.plugin}. "
                        "Rename one of them."
                    )

    def _add(self, plugin: str, kind: Kind, name: str, target: Target, summary: str = "") -> None:
        self._specs[kind][name].append(Spec(kind, name, target, summary, plugin))

    def specs(self, kind: Kind) -> list[Spec]:
        return [spec for _, specs in sorted(self._specs[kind].items()) for spec in specs]

    def find(self, kind: Kind, name: str) -> Spec:
        specs = self._specs[kind].get(name)
        if not specs:
            raise unknown_name(kind, name, {spec.name for spec in self.specs(kind)})
        if len(specs) > 1:
            sources = " and ".join(spec.plugin for spec in specs)
            raise GeobenchError(f"The {kind} {name!r} is registered by both {sources}. Rename or uninstall one.")
        return specs[0]


@cache
def installed() -> Registry:
    """The registry of all installed plugins, the built-in ones among them."""
    registry = Registry()
    for entry_point in entry_points(group="geobench"):
        try:
            registry.add_plugin(entry_point.load(), entry_point.name)
        except Exception as error:
            log.warning("Plugin %s failed to load: %s", entry_point.name, first_line(error))
    return registry


def load_plugin(file: str | PathLike[str]) -> None:
    """Import a Python file and register what its hooks name. Loading an edited file again replaces that."""
    path, registry = Path(file).expanduser().absolute(), installed()
    if path.suffix != ".py" or not path.is_file():
        raise GeobenchError(f"There is no Python file {path}.")
    if registry.files.get(path) == (code := path.read_bytes()):
        return
    module = _import_file(path, code)
    registry.remove_plugin(str(path))
    try:
        registry.add_plugin(module, str(path))
        own = [spec for kind in KINDS for spec in registry.specs(kind) if spec.plugin == str(path)]
        for spec in own:
            registry.refuse_namesake(spec)
    except Exception as error:
        registry.remove_plugin(str(path))
        raise GeobenchError(f"A hook of the plugin {path} failed: {first_line(error)}") from error
    if not own:
        raise GeobenchError(
            f"{path} registers nothing. Give it a hook, such as `@hookimpl def register_methods(register)`."
        )
    registry.files[path] = code


def _import_file(path: Path, code: bytes) -> ModuleType:
    name = re.sub(r"\W", "_", path.stem)
    while (origin := _origin(name)) not in (None, str(path)):
        name += "_plugin"  # a file named like a library must not take its place
    if origin and name in sys.modules and not getattr(sys.modules[name], "__geobench_plugin__", False):
        return sys.modules[name]  # the caller imported it, and may hold its classes
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    vars(module)["__geobench_plugin__"] = True
    try:
        with helpers_importable(path), installed().importing(str(path)):
            exec(compile(code, path, "exec"), vars(module))  # a cached .pyc can miss an edit within one second
    except Exception as error:
        del sys.modules[name]
        raise GeobenchError(
            f"The plugin {path} failed to import: {type(error).__name__}: {first_line(error)}"
        ) from error
    return module


def _origin(module: str) -> str | None:
    if module in sys.modules:
        return getattr(sys.modules[module], "__file__", None) or ""
    found = importlib.util.find_spec(module)
    return (found.origin or "") if found else None


@contextmanager
def helpers_importable(*more: Path) -> Iterator[None]:
    """Meanwhile, plugin files can import the modules that lie beside them."""
    added = list({str(file.parent): None for file in (*installed().files, *more) if str(file.parent) not in sys.path})
    sys.path.extend(added)
    try:
        yield
    finally:
        sys.path[:] = [folder for folder in sys.path if folder not in added]


def _is_torch_module(given: object) -> TypeGuard["nn.Module"]:
    """Without importing torch."""
    return "torch" in sys.modules and isinstance(given, sys.modules["torch"].nn.Module)


def registered_name(kind: Kind, given: object) -> str:
    """A class goes by the name that a plugin gave it, or else is registered, MyMethod as my-method. So is a module."""
    forget_unfiled_code()
    if isinstance(given, str):
        return given
    if kind == "method" and _is_torch_module(given):
        from geobench.modules import method_of

        name, method = method_of(given)
        name += "-module" * any(spec.name == name and spec.plugin != _MODULES for spec in installed().specs(kind))
        installed().add_object(kind, name, method, _MODULES)
        return name
    if not isinstance(given, type):
        raise GeobenchError(f"Give the {kind}'s name or its class, not {type(given).__name__}.")
    if known := [spec.name for spec in installed().specs(kind) if spec.names(given)]:
        return known[0]
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", given.__name__).lower()
    installed().add_object(kind, name, given, f"{given.__module__}.{given.__qualname__}")
    return name
