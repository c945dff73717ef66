"""Task files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from geobench.api import Config, GeobenchError
from geobench.api.config import read_toml
from geobench.registry import installed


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
    """One amount of compute for all methods. A method takes the settings that it has."""

    settings: dict[str, Any] = {}
    families: dict[str, dict[str, Any]] = {}
    """For each family of models, a small backbone and the settings that go with it."""


class Task(Config):
    name: str
    version: int
    """Raised whenever scores stop being comparable with earlier ones."""
    summary: str
    note: str = ""
    """What a reader of its scores must know."""
    protocol: Literal["retrieval", "multi_query", "multilabel"]
    """`multi_query` averages the descriptors of all queries of a place into one query."""
    trains_as: str | None = None
    """The task whose training, and so whose checkpoints, this one shares."""
    dataset: str
    options: dict[str, Any] = {}
    """The dataset's settings."""
    changed: dict[str, Any] = {}
    """Those of them that the user set."""
    budget: Budget = Budget()
    release: Release | None = None

    def with_options(self, options: Mapping[str, Any]) -> Self:
        """With `options` over the dataset's settings."""
        changed = {key: str(value) if isinstance(value, Path) else value for key, value in options.items()}
        changed = {key: value for key, value in changed.items() if str(value) != str(self.options.get(key, ...))}
        return self.model_copy(update={"options": self.options | changed, "changed": changed})

    @property
    def has_labels(self) -> bool:
        return self.protocol == "multilabel"

    @property
    def training_name(self) -> str:
        return self.trains_as or self.name


def load_task(name: str, options: Mapping[str, Any] | None = None) -> Task:
    return read_task(Path(str(installed().find("task", name).target))).with_options(options or {})


def read_task(file: Path) -> Task:
    return Task.parse(_read_values(file) | {"name": file.stem}, f"{file.name} task")


def _read_values(file: Path, extended_by: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A file's values over those of the file that it `extends`."""
    if file in extended_by:
        raise GeobenchError(f"The task file {file} extends itself.")
    values = read_toml(file, "task file")
    if base := values.pop("extends", None):
        return _read_values(file.parent / base, (*extended_by, file)) | values
    return values
