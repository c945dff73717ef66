"""Validated settings."""

import json
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Self, TypeVar, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError

from geobench.api.errors import GeobenchError, unknown_name

_T = TypeVar("_T")

FitOnly = Annotated[_T, "fit"]
"""A setting that only `fit` reads. It cannot be changed on a checkpoint."""

EmbedOnly = Annotated[_T, "embed"]
"""A setting that `fit` does not read. Changing it reuses the trained weights."""

OptIn = Annotated[_T, "fit", "opt-in"]
"""A `FitOnly` setting that counts only once it is changed, so that runs from before it existed stay the same."""


class Typed(str):
    """A value as typed on the command line. What it means depends on the type of its setting."""

    def read_as(self, annotation: Any) -> Any:
        allowed = (annotation, *get_args(annotation))
        if self.lower() in ("none", "null") and (type(None) in allowed or annotation is Any):
            return None
        if self.lower() == "none" and "none" in allowed:
            return "none"
        if self.startswith(("[", "{")) and annotation not in (str, str | None, Path, Path | None):
            with suppress(ValueError):
                return json.loads(self)
            raise GeobenchError(f'Write {self!r} as JSON, like [70,110] or ["a","b"].')
        choices = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
        if {get_origin(own) or own for own in choices} - {NoneType} <= {tuple, list}:
            return [part.strip() for part in self.strip("()").split(",") if part.strip()]
        return str(self)


def as_typed(value: Any) -> str:
    """A setting's value as it is written after `--set`."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)


def parse_settings(pairs: Iterable[str]) -> dict[str, Any]:
    settings = {}
    for pair in pairs:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise GeobenchError(f"Write the setting {pair!r} as KEY=VALUE.")
        settings[key.lower().replace("-", "_")] = Typed(value)
    return settings


def split_commas(text: str) -> list[str]:
    """But for those within brackets, and those that no KEY= follows."""
    parts, depth = list[str](), 0
    for piece in filter(None, text.split(",")):
        if parts and (depth > 0 or "=" not in piece):
            parts[-1] += f",{piece}"
        else:
            parts.append(piece)
        depth += sum(map(piece.count, "[{")) - sum(map(piece.count, "]}"))
    return parts


class Config(BaseModel):
    """Settings of a method, dataset or perturbation. A docstring under a field is its help text."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any], owner: str) -> Self:
        """Validate what a user typed for `owner`, with errors that they can act on."""
        for key in values:
            if key not in cls.model_fields:
                raise unknown_name(f"{owner} setting", key, cls.model_fields)
        typed = {k: v.read_as(cls.model_fields[k].annotation) for k, v in values.items() if isinstance(v, Typed)}
        try:
            return cls.model_validate({**values, **typed})
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            given = f" {key}={problem['input']!r}" if key and problem["type"] != "missing" else f" {key}".rstrip()
            reason = problem["msg"].removeprefix("Value error, ")
            raise GeobenchError(f"Bad {owner} setting{given}: {reason}.") from None

    @classmethod
    def part_of(cls, config: "Config") -> Self:
        """These settings alone, out of a subclass's. A cache keyed by them then ignores the others."""
        return cls(**config.model_dump(include=set(cls.model_fields)))

    def unused_options(self) -> set[str]:
        """The `OptIn` settings that are at their defaults."""
        return {
            name for name in self.only_for("opt-in") if getattr(self, name) == type(self).model_fields[name].default
        }

    @classmethod
    def only_for(cls, stage: str) -> set[str]:
        """The settings marked `FitOnly` (stage "fit") or `EmbedOnly` (stage "embed")."""
        return {name for name, field in cls.model_fields.items() if stage in field.metadata}


def read_toml(file: Path, kind: str) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise GeobenchError(f"Cannot read the {kind} {file}: {error}") from error


class Configurable:
    """Something with settings. A subclass declares their type by annotating `config`."""

    config: Config
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Its own defaults for settings that it shares with others. For a method, the published recipe."""
    version: ClassVar[int] = 1
    """A built-in raises it whenever what it computes changes. Other code is known by its source."""

    @classmethod
    def config_type(cls) -> type[Config]:
        return get_type_hints(cls)["config"]

    @classmethod
    def configure(cls, values: Mapping[str, Any], name: str | None = None) -> Config:
        """The defaults with `values` over them, validated."""
        return cls.config_type().parse({**cls.defaults, **values}, name or cls.__name__)

    @classmethod
    def settings_with(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """The defaults with `values` over them, as JSON values and not validated."""
        return cls.config_type().model_construct(**{**cls.defaults, **values}).model_dump(mode="json", warnings=False)
