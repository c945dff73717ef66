"""The pluggy hooks. A plugin is a module in the `geobench` entry-point group that implements some of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import pluggy

hookspec = pluggy.HookspecMarker("geobench")
hookimpl = pluggy.HookimplMarker("geobench")


class Register(Protocol):
    def __call__(self, name: str, target: str | type, summary: str = "") -> None:
        """Register a class. Given as "module:Class", it is imported only when used."""


class RegisterSuite(Protocol):
    def __call__(self, name: str, conditions: Sequence[str], summary: str = "") -> None:
        """Register a name for several conditions, each written as after `--perturb`."""


class RegisterTask(Protocol):
    def __call__(self, file: Path) -> None:
        """Register a task file. The task takes the file's name."""


@hookspec
def register_methods(register: Register) -> None:
    """Register `Method` classes."""


@hookspec
def register_datasets(register: Register) -> None:
    """Register `Dataset` classes."""


@hookspec
def register_protocols(register: Register) -> None:
    """Register `Protocol` classes."""


@hookspec
def register_perturbations(register: Register) -> None:
    """Register `Perturbation` classes."""


@hookspec
def register_suites(register: RegisterSuite) -> None:
    """Register named sets of conditions."""


@hookspec
def register_importers(register: Register) -> None:
    """Register `Importer` classes."""


@hookspec
def register_tasks(register: RegisterTask) -> None:
    """Register task files."""
