"""Train and evaluate aerial-imagery methods under one standard protocol. Each command is a function here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from geobench.api import GeobenchError as GeobenchError
    from geobench.commands.answer import answer as answer
    from geobench.commands.catalog import describe as describe
    from geobench.commands.catalog import list as list
    from geobench.commands.check import check as check
    from geobench.commands.embed import embed as embed
    from geobench.commands.locate import locate as locate
    from geobench.commands.predict import predict as predict
    from geobench.commands.report import report as report
    from geobench.commands.results import cache as cache
    from geobench.commands.results import compare as compare
    from geobench.commands.results import leaderboard as leaderboard
    from geobench.commands.results import load_results as load_results
    from geobench.commands.results import sync as sync
    from geobench.commands.results import ui as ui
    from geobench.commands.run import rerun as rerun
    from geobench.commands.run import run as run
    from geobench.commands.score import score as score
    from geobench.commands.sweep import sweep as sweep
    from geobench.registry import load_plugin as load_plugin

# Imported on first use, so that `import geobench` and `--help` stay instant.
_HOMES = {
    "GeobenchError": "api",
    "answer": "commands.answer",
    "cache": "commands.results",
    "check": "commands.check",
    "compare": "commands.results",
    "describe": "commands.catalog",
    "embed": "commands.embed",
    "leaderboard": "commands.results",
    "list": "commands.catalog",
    "load_plugin": "registry",
    "load_results": "commands.results",
    "locate": "commands.locate",
    "predict": "commands.predict",
    "report": "commands.report",
    "rerun": "commands.run",
    "run": "commands.run",
    "score": "commands.score",
    "sweep": "commands.sweep",
    "sync": "commands.results",
    "ui": "commands.results",
}


def __getattr__(name: str) -> Any:
    if name == "training":
        return import_module("geobench.training")
    if name not in _HOMES:
        raise AttributeError(f"module 'geobench' has no attribute {name!r}")
    return getattr(import_module(f"geobench.{_HOMES[name]}"), name)


def __dir__() -> tuple[str, ...]:
    return tuple(_HOMES)
