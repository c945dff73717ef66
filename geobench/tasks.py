"""Task files."""

import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationInfo, field_validator

from geobench.api import Config, Dataset, GeobenchError
from geobench.api.config import as_typed, read_toml
from geobench.registry import installed, registered_name
from geobench.values import is_machine_path, public_value

Range = tuple[float, float]
Bands = tuple[int, ...]


class Part(Config):
    """One list of samples in an official release."""

    images: int
    names: str | None = None
    """Digest of the samples' ids."""
    places: str | None = None
    """Digest of their places, for a release whose file names are not known."""


class Release(Config):
    """What the official data looks like."""

    image_sizes: tuple[tuple[int, int], ...] = ()
    image_format: str | None = None
    train_places: int | None = None
    parts: dict[str, Part]


class Budget(Config):
    """One amount of compute for all methods."""

    settings: dict[str, Any] = {}
    families: dict[str, dict[str, Any]] = {}
    """For each family of models, a small backbone and the settings that go with it."""


class ImageSettings(Config):
    """How rasters become 8-bit RGB. Each setting is one value for all views, or a table of one for each view."""

    pixel_range: Range | dict[str, Range] | None = None
    """The values that become black and white, in images deeper than 8 bits. By default they are found from the data."""
    bands: Bands | dict[str, Bands] | None = None
    """The numbers of the red, green and blue bands, from 1, or of one band to show as grey."""

    @field_validator("pixel_range", "bands", mode="before")
    @classmethod
    def _as_numbers(cls, value: Any, field: ValidationInfo) -> Any:
        if isinstance(value, dict):
            return {view: cls._as_numbers(own, field) for view, own in value.items()}
        if value is None:
            return None
        numbers = [float(own) for own in re.findall(r"[^\s,;:()\[\]]+", as_typed(value))]
        if field.field_name == "bands":
            if len(numbers) not in (1, 3) or not all(own >= 1 and own.is_integer() for own in numbers):
                raise ValueError("give three band numbers, like 3,2,1, or one. The first band is 1")
            return numbers
        numbers = [0, *numbers] if len(numbers) == 1 else numbers
        if len(numbers) != 2 or not numbers[0] < numbers[1]:
            raise ValueError("give the values of black and of white, like 0,4095")
        return numbers

    def range_of(self, view: str) -> Range | None:
        return self.pixel_range.get(view) if isinstance(self.pixel_range, dict) else self.pixel_range

    def bands_of(self, view: str) -> Bands | None:
        return self.bands.get(view) if isinstance(self.bands, dict) else self.bands


class Task(Config):
    name: str
    version: int
    """Raised whenever scores stop being comparable with earlier ones."""
    summary: str
    note: str = ""
    """What a reader of its scores must know."""
    protocol: str
    rank_by: str | None = None
    """The metric that ranks its board, if not the protocol's own."""
    rank_within: tuple[str, ...] = ()
    """Settings such as `backbone`. Rows are ranked only among those with the same values, and the same budget."""
    trains_as: str | None = None
    """The task whose training, and so whose checkpoints, this one shares."""
    dataset: str
    options: dict[str, Any] = {}
    """The dataset's settings."""
    changed: dict[str, Any] = {}
    """Those of them and of `images` that the user set, as a record shows them."""
    images: ImageSettings = ImageSettings()
    priors: tuple[str, ...] = ()
    """The names of those that methods may see."""
    recipes: dict[str, dict[str, Any]] = {}
    """Settings for a method or a family of methods, by its name. A family's can hold a table for one of its methods."""
    budget: Budget = Budget()
    release: Release | None = None
    file: Path | None = None
    """Where it lies, if no plugin has registered it."""

    @property
    def training_name(self) -> str:
        return self.trains_as or self.name

    def dataset_type(self) -> type[Dataset]:
        return installed().find("dataset", self.dataset).load(Dataset)

    def validated_options(self) -> dict[str, Any]:
        own = self.dataset_type().configure(self.options, self.dataset).model_dump(mode="json")
        return {k: v for k, v in self.images.model_dump(mode="json").items() if v or k in self.changed} | own

    def with_options(self, options: Mapping[str, Any]) -> Self:
        """With `options` over the dataset's settings. They count by their validated values, however they were typed."""
        if not options:
            return self
        kind = self.dataset_type()
        for_images = options.keys() & ImageSettings.model_fields.keys() - kind.config_type().model_fields.keys()
        images = ImageSettings.parse(dict(self.images) | {key: options[key] for key in for_images}, "task")
        options = {k: str(v) if isinstance(v, Path) else v for k, v in options.items() if k not in for_images}
        config = kind.configure(self.options | options, self.dataset)
        values, before = config.model_dump(mode="json", include=set(options)), kind.settings_with(self.options)
        changed = {k: _public_option(getattr(config, k), v) for k, v in values.items() if v != before.get(k, ...)}
        changed |= images.model_dump(mode="json", include={key for key, own in self.images if own != dict(images)[key]})
        return self.model_copy(update={"options": self.options | options, "images": images, "changed": changed})


def _public_option(value: Any, dumped: Any) -> Any:
    """A relative path may start at the data's folder, and says nothing of the machine."""
    if isinstance(value, str | Path):
        is_file_here = is_machine_path(str(value)) and Path(value).expanduser().is_file()
        value = Path(value).expanduser() if is_file_here else str(value)
    return public_value(value, dumped)


TaskName = str | PathLike[str] | type[Dataset]
"""A registered name, a task's `.toml` file, or a dataset with nothing to set."""


def split_settings(settings: Mapping[str, Any] | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """The method's settings, and the dataset's, which are written `task.KEY`."""
    of_task = {key.removeprefix("task."): value for key, value in (settings or {}).items() if key.startswith("task.")}
    return {key: value for key, value in (settings or {}).items() if not key.startswith("task.")}, of_task


def load_task(task: TaskName, options: Mapping[str, Any] | None = None) -> Task:
    if isinstance(task, type):
        name = registered_name("dataset", task)
        found = Task(name=name, version=1, summary=name, protocol=task.default_protocol(), dataset=name)
    elif isinstance(task, PathLike) or task.lower().endswith(".toml"):
        path = Path(task).expanduser().absolute()
        found = read_task(path).model_copy(update={"file": path})
        installed().add_object("task", found.name, path, str(path))
    else:
        found = read_task(Path(str(installed().find("task", task).target)))
    return found.with_options(options or {})


def read_task(file: Path) -> Task:
    return Task.parse(_read_values(file) | {"name": file.stem}, f"{file.name} task")


def _read_values(file: Path, extended_by: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A file's values over those of the file that it `extends`."""
    if file.resolve() in extended_by:
        raise GeobenchError(f"The task file {file} extends itself.")
    values = read_toml(file, "task file")
    if base := values.pop("extends", None):
        inherited = _read_values(file.parent / base, (*extended_by, file.resolve()))
        if values.get("dataset", inherited.get("dataset")) != inherited.get("dataset"):
            inherited.pop("options", None)
        return _merged(inherited, values)
    return values


def _merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    tables = (key for key in over if isinstance(over[key], dict) and isinstance(base.get(key), dict))
    return base | over | {key: _merged(base[key], over[key]) for key in tables}
