"""The jobs of a sweep, and the grids that they come from."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import Field

from geobench.api import Config
from geobench.api.config import read_toml
from geobench.api.method import Precision
from geobench.commands.plugins import find_task
from geobench.pipeline.conditions import parse_conditions
from geobench.pipeline.settings import as_typed
from geobench.registry import installed


@dataclass(frozen=True)
class Job:
    method: str
    preset: str | None
    task: str
    seed: int
    settings: dict[str, Any]
    perturb: tuple[str, ...]
    precision: str | None

    def __str__(self) -> str:
        method = f"{self.method}/{self.preset}" if self.preset else self.method
        settings = (f"{key}={as_typed(value)}" for key, value in self.settings.items())
        return " ".join([method, *settings, f"on {self.task}, seed {self.seed}"])

    def command(self, options: Mapping[str, Any]) -> list[str]:
        """The same as `geobench.run` with `options`, for another process. No shell reads it."""
        named = {"method": self.method, "preset": self.preset, "task": self.task, "seed": self.seed}
        named |= {"precision": self.precision, **options}
        pairs = [
            (key.replace("_", "-"), value) for key, value in named.items() if key != "mlflow" and value is not None
        ]
        pairs += [("set", f"{key}={as_typed(value)}") for key, value in self.settings.items()]
        pairs += [("perturb", text) for text in self.perturb]
        pairs += [
            ("plugin", source)
            for source in installed().sources()
            if Path(source).is_absolute() and source.endswith(".py")
        ]
        switches = ["--json", "--mlflow" if options.get("mlflow", True) else "--no-mlflow"]
        return [sys.executable, "-m", "geobench", "run", *switches, *(f"--{flag}={value}" for flag, value in pairs)]


class Grid(Config):
    methods: tuple[str, ...] = Field(min_length=1)
    tasks: tuple[str, ...] = ("demo",)
    seeds: tuple[int, ...] = (0,)
    perturb: tuple[str, ...] = ()
    settings: dict[str, list[Any]] = {}
    precision: Precision | None = None

    def jobs(self) -> Iterator[Job]:
        """A mistyped name is an error now, not after the jobs before it."""
        parse_conditions(self.perturb)
        for task in self.tasks:
            find_task(task)
        methods = [
            (installed().find("method", name).name, preset or None)
            for name, _, preset in (m.partition("/") for m in self.methods)
        ]
        choices = [dict(zip(self.settings, values, strict=True)) for values in product(*self.settings.values())]
        for seed, task, (name, preset), chosen in product(self.seeds, self.tasks, methods, choices):
            yield Job(name, preset, task, seed, chosen, self.perturb, self.precision)


def read_grids(file: Path, overrides: dict[str, Any]) -> list[Grid]:
    """The keys at the top of the file are one grid, or the defaults of each `[[grid]]` below them."""
    values = read_toml(file, "sweep file")
    grids = values.pop("grid", [{}])
    return [
        Grid.parse(values | grid | overrides, file.name) for grid in (grids if isinstance(grids, list) else [grids])
    ]
