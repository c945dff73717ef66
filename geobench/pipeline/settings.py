"""A method's settings, laid in order: method, preset, the task's recipe, the task's budget, a checkpoint, `--set`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from geobench.api import Config, GeobenchError, Method, Runtime
from geobench.api.config import as_typed
from geobench.api.errors import unknown_name
from geobench.engine.files import SourceFile
from geobench.identity import Code, code_of
from geobench.registry import installed
from geobench.results.checkpoints import CheckpointMetadata
from geobench.results.record import MethodInfo
from geobench.tasks import Task
from geobench.values import FILE_DIGEST, public_value

METHOD, RECIPE, BUDGET, CHECKPOINT, USER = "method", "task's recipe", "task's budget", "checkpoint", "--set"


class Setting(NamedTuple):
    value: Any
    """As a record shows it: a file by its name and digest."""
    source: str
    replaced: Any = None
    """What the layers below gave."""


@dataclass(frozen=True)
class Recipe:
    """A method, with all its settings and where each came from."""

    name: str
    method_type: type[Method]
    preset: str | None
    config: Config
    settings: dict[str, Setting]
    changed: dict[str, Any]
    """The settings that the user changed."""
    files: dict[str, list[SourceFile]]
    """By the setting that names them."""
    runtime: Runtime
    revision: int = 0
    """Counts the changes that were found in what the method uses besides its code and settings."""

    def build(self) -> Method:
        return self.method_type(self.config, self.runtime)

    @cached_property
    def code(self) -> Code:
        return code_of(self.method_type, "geobench.engine.images", "geobench.engine.maps")

    @property
    def plugin(self) -> str:
        return installed().find("method", self.name).plugin

    @property
    def local_files(self) -> dict[str, Any]:
        """The settings that name files, with their paths on this machine."""
        named = {k: v for k, v in self.config.model_dump(mode="json").items() if v != self.settings[k].value}
        return named | {
            key: str(path.absolute()) for key, path in self.config if key in named and isinstance(path, Path)
        }

    @property
    def values(self) -> dict[str, Any]:
        return {key: setting.value for key, setting in self.settings.items()}

    @property
    def label(self) -> str:
        """The method, its preset and what the user changed, such as `sdpl/dps epochs=3`."""
        changes = (f"{key}={as_typed(value)}" for key, value in sorted(self.changed.items()))
        return " ".join([f"{self.name}/{self.preset}" if self.preset else self.name, *changes])

    def read_by(self, *stages: str) -> list[str]:
        """The settings that the stages "fit" and "embed" read."""
        unread = self.config.unused_options().union(
            *(self.config.only_for(stage) for stage in {"fit", "embed"} - set(stages))
        )
        return [key for key in self.settings if key not in unread]

    def files_of(self, *stages: str) -> list[SourceFile]:
        return [file for key in self.read_by(*stages) for file in self.files.get(key, ())]

    def identity(self, *stages: str) -> dict[str, str]:
        """All of the recipe that can change what those stages give, but for the seed."""
        machine = {"the device type": self.runtime.device.partition(":")[0], "the precision": self.runtime.precision}
        settings = {f"the setting {key}": as_typed(self.settings[key].value) for key in self.read_by(*stages)}
        revision = {"what the method reads": f"revision {self.revision}"} if self.revision else {}
        return {"the method": self.name} | self.code.parts | settings | machine | revision

    def info(self, method: Method, imported: bool = False) -> MethodInfo:
        """How imported weights were trained is not known, so nothing is said of it."""
        config = {key: self.settings[key].value for key in self.read_by("embed", *["fit"] * (not imported))}
        published = self.method_type.settings_with(self.method_type.presets.get("published", {}))
        dumped = self.config.model_dump(mode="json")
        departures = [
            f"{key} is {as_typed(config[key])}, not {as_typed(public_value(value, value))}"
            for key, value in published.items()
            if key in config and dumped[key] != value
        ]
        return MethodInfo(
            name=self.name,
            preset=self.preset,
            changed=self.changed,
            config=config,
            departures=[*departures, *(() if imported else method.departures)],
            source=self.code.exact_digest,
            code=self.code.label + f".{self.revision}" * bool(self.revision),
            board_settings=self.method_type.board_settings,
        )


def lay_settings(
    name: str,
    runtime: Runtime,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    task: Task | None = None,
    checkpoint: CheckpointMetadata | None = None,
) -> Recipe:
    """The one place where a method's settings are decided."""
    kind, overrides = installed().find("method", name).load(Method), dict(overrides or {})
    if preset is not None and preset not in kind.presets:
        raise unknown_name(f"{name} preset", preset, kind.presets)
    if checkpoint:
        if checkpoint.method != name:
            raise GeobenchError(
                f"The checkpoint is of {checkpoint.method}, not {name}. Use --method {checkpoint.method}."
            )
        if preset not in (None, checkpoint.preset):
            overrides = {**kind.presets[preset or ""], **overrides}
        preset = checkpoint.preset
        runtime = replace(runtime, seed=checkpoint.training.seed) if checkpoint.training else runtime

    def layers(overrides: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
        below = {f"preset {preset}": kind.presets.get(preset or "", {})}
        above = {CHECKPOINT: checkpoint.config if checkpoint else {}, USER: overrides}
        of_task = _task_layers(name, kind, task, _merged(below | above)) if task else {}
        if checkpoint:  # it has fixed all that training read
            free = kind.config_type().only_for("embed")
            of_task = {source: {k: v for k, v in own.items() if k in free} for source, own in of_task.items()}
        return below | of_task | above

    def changes_anything(key: str) -> bool:
        others = {other: value for other, value in overrides.items() if other != key}
        try:
            return getattr(kind.configure(_merged(layers(others)), name), key) != getattr(config, key)
        except GeobenchError:
            return True

    config = kind.configure(_merged(laid := layers(overrides)), name)
    changed = set(filter(changes_anything, overrides))
    values, files = _public_values(config, checkpoint, changed)
    if checkpoint:
        changed = _changed_on_checkpoint(config, checkpoint, values, changed)
    settings = {key: Setting(value, *_source(kind, laid, key)) for key, value in values.items()}
    return Recipe(
        name, kind, preset, config, settings, {k: v for k, v in values.items() if k in changed}, files, runtime
    )


def _merged(layers: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    return {key: value for layer in layers.values() for key, value in layer.items()}


def _source(kind: type[Method], layers: Mapping[str, Mapping[str, Any]], key: str) -> tuple[str, Any]:
    *below, source = [METHOD, *(source for source, layer in layers.items() if key in layer)]
    return source, kind.settings_with(_merged({own: layers[own] for own in below[1:]})).get(key)


def _task_layers(name: str, kind: type[Method], task: Task, values: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    try:
        config = kind.configure(values, name)
    except GeobenchError:  # the task may give what is missing
        config = kind.config_type().model_construct(**{**kind.defaults, **values})
    families, fields = kind.families(config), kind.config_type().model_fields
    of_families = {family: task.recipes.get(family, {}) for family in families}
    recipe = {key: value for key, value in _merged(of_families).items() if key in fields} | task.recipes.get(name, {})
    recipe |= _merged({family: own.get(name, {}) for family, own in of_families.items() if name not in fields})
    budget = task.budget.settings | _merged({family: task.budget.families.get(family, {}) for family in families})
    taken = {key: key for key in fields} if kind.budget_settings is None else kind.budget_settings
    return {RECIPE: recipe, BUDGET: {taken[k]: v for k, v in budget.items() if k in taken}}


def _public_values(
    config: Config, checkpoint: CheckpointMetadata | None, changed: Iterable[str]
) -> tuple[dict[str, Any], dict[str, list[SourceFile]]]:
    """A file that only a checkpoint's training read need not exist any more."""
    values, files = config.model_dump(mode="json"), {}
    past = config.only_for("fit").difference(changed) if checkpoint else set()
    for key, dumped in values.items():
        value = getattr(config, key, None)
        if checkpoint and key in past:
            values[key] = checkpoint.files.get(key, value.name if isinstance(value, Path) else dumped)
        else:
            files[key] = list[SourceFile]()
            values[key] = public_value(value, dumped, files[key])
    return values, files


def _changed_on_checkpoint(
    config: Config, checkpoint: CheckpointMetadata, values: dict[str, Any], changed: set[str]
) -> set[str]:
    for key, then in checkpoint.files.items():
        if key in values and FILE_DIGEST.findall(as_typed(values[key])) != FILE_DIGEST.findall(as_typed(then)):
            raise GeobenchError(
                f"The checkpoint was trained with {key}={as_typed(then)}, but that is now {as_typed(values[key])}. "
                f"Give the file that it was trained with as --set {key}=FILE, or train again."
            )
    changed = changed - checkpoint.files.keys()  # they have only moved
    if fixed := sorted(changed & config.only_for("fit")):
        raise GeobenchError(f"A checkpoint is already trained, so {', '.join(fixed)} cannot be changed on it.")
    return changed | checkpoint.changed.keys()


def imposed_settings(recipe: Recipe) -> Iterator[str]:
    """A sentence for each of the task's layers that changed something."""
    for source in (RECIPE, BUDGET):
        own = {key: s for key, s in recipe.settings.items() if s.source == source and s.value != s.replaced}
        if changes := [f"{key}={as_typed(s.value)} (from {as_typed(s.replaced)})" for key, s in own.items()]:
            yield f"The {source} sets {', '.join(changes)}."
        if of_preset := sorted(own.keys() & recipe.method_type.presets.get(recipe.preset or "", {}).keys()):
            yield f"That overrides {', '.join(of_preset)} of preset {recipe.preset}. Use --set to insist."
