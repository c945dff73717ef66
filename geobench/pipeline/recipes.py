"""A method with its settings resolved: method, then preset, then task budget, then the user's own."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from geobench.api import Config, GeobenchError, Method, Runtime
from geobench.api.errors import unknown_name
from geobench.engine import distributed, images
from geobench.pipeline.settings import as_typed
from geobench.registry import installed
from geobench.results.checkpoints import CheckpointMetadata
from geobench.results.keys import code_digest, config_digest, digest, library_versions, source_digest
from geobench.results.record import MethodInfo
from geobench.tasks import Budget

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
    name: str
    method_type: type[Method]
    preset: str | None
    changed: dict[str, Any]
    config: Config
    runtime: Runtime

    def build(self) -> Method:
        return self.method_type(self.config, distributed.own_runtime(self.runtime))

    @cached_property
    def label(self) -> str:
        """The method, its preset and what the user changed, such as `sdpl/dps epochs=3`."""
        changes = (f"{key}={as_typed(value)}" for key, value in sorted(self.changed.items()))
        return " ".join([f"{self.name}/{self.preset}" if self.preset else self.name, *changes])

    def key(self, stage: str) -> str:
        """All of the recipe that can change the output of the stage "fit" or "embed"."""
        other_stage = "embed" if stage == "fit" else "fit"
        return digest(
            self.name,
            code_digest(self.method_type),
            source_digest(images.__name__),
            config_digest(self.config, exclude=self.config.only_for(other_stage)),
            self.runtime.device.partition(":")[0],
            self.runtime.precision,
            library_versions(),
        )

    def info(self, imported: bool = False) -> MethodInfo:
        """How imported weights were trained is not known, so nothing is said of it."""
        config = self.config.model_dump(mode="json", exclude=self.config.only_for("fit") if imported else None)
        published = self.method_type.settings_with(self.method_type.presets.get("published", {}))
        departures = [
            f"{key} is {as_typed(config[key])}, not {as_typed(value)}"
            for key, value in published.items()
            if config.get(key, value) != value
        ]
        return MethodInfo(
            name=self.name,
            preset=self.preset,
            changed=self.changed,
            config=config,
            departures=[*departures, *(() if imported else self.build().departures)],
            source=code_digest(self.method_type),
        )


def resolve_recipe(
    name: str,
    runtime: Runtime,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    budget: Budget | None = None,
    origin: CheckpointMetadata | None = None,
) -> Recipe:
    """With `origin`, the settings of that checkpoint take the place of the task's budget."""
    method_type = installed().find("method", name).load(Method)  # type: ignore[type-abstract]
    if preset is not None and preset not in method_type.presets:
        raise unknown_name(f"{name} preset", preset, method_type.presets)
    values = dict(method_type.presets[preset]) if preset else {}
    settings, of_preset = dict(settings or {}), dict(values)
    if origin is not None:
        if origin.method != name:
            raise GeobenchError(f"The checkpoint is of {origin.method}, not {name}. Use --method {origin.method}.")
        implied = method_type.presets.get(origin.preset or "", {}) if origin.imported else {}
        values, settings, preset = {**implied, **origin.config}, values | settings, origin.preset
    elif budget is not None:
        allowed = _budget_settings(budget, method_type(method_type.configure(values | settings, name), runtime))
        if overridden := sorted(k for k in values if allowed.get(k, values[k]) != values[k] and k not in settings):
            log.warning("The task's budget overrides %s of preset %s. Use --set to insist.", overridden, preset)
        values |= allowed

    config = method_type.configure(values | settings, name)
    unchanged = method_type.settings_with(values)
    if origin is not None and origin.imported:  # its settings may be text
        unchanged = method_type.configure(values, name).model_dump(mode="json")
    changed = {key: value for key, value in config.model_dump(mode="json").items() if key in settings}
    usual = unchanged
    if origin is None and budget is not None:  # a setting that moves it to another family's budget is a change too
        with suppress(GeobenchError):  # a method may have a setting without a default
            plain = method_type(method_type.configure(of_preset, name), runtime)
            usual = method_type.settings_with(of_preset | _budget_settings(budget, plain))
    changed = {key: value for key, value in changed.items() if not value == unchanged.get(key, ...) == usual.get(key)}
    if origin is not None:
        if fixed := sorted(changed.keys() & config.only_for("fit")):
            raise GeobenchError(f"A checkpoint is already trained, so {', '.join(fixed)} cannot be changed on it.")
        changed = origin.changed | changed
    return Recipe(name, method_type, preset, changed, config, runtime)


def _budget_settings(budget: Budget, method: Method) -> dict[str, Any]:
    settings = budget.settings | budget.families.get(method.family or "", {})
    fields = type(method.config).model_fields
    return {key: value for key, value in settings.items() if key in fields}
