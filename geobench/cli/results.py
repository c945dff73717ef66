"""The commands that look at finished results, at what is installed, at data and at the cache."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import geobench
from geobench.api.config import parse_settings
from geobench.cli import options


def score(
    file: Annotated[Path, Argument(metavar="FILE.npz|FILE.mat")],
    protocol: Annotated[str, Option(help="One from `geobench list protocols` that scores embeddings.")] = "retrieval",
    as_json: options.Json = False,
    plugin: options.Plugins = None,
) -> None:
    """Score query and gallery embeddings made elsewhere."""
    from geobench.reports.summary import score_table
    from geobench.results.scores import describe_protocol

    scores = geobench.score(file, protocol=protocol)
    print(
        json.dumps({"scores": [row.model_dump() for row in scores]}, indent=2)
        if as_json
        else score_table(describe_protocol(protocol)[1], scores).text()
    )


def compare(
    a: Annotated[str, Argument(help=options.RUN_HELP)],
    b: Annotated[str, Argument(help="Likewise.")],
    task: options.OnlyTask = None,
    out: options.Out = None,
    as_json: options.Json = False,
    plugin: options.Plugins = None,
) -> None:
    """Test the difference between two runs."""
    result = geobench.compare(a, b, task=task, out=out)
    content = result._asdict() | {"differences": [row._asdict() for row in result.differences]}
    content["main_metrics"] = {name: metric.model_dump() for name, metric in result.main_metrics.items()}
    print(json.dumps(content, indent=2) if as_json else result.table().text())


def report(
    runs: Annotated[list[str] | None, Argument(help=options.RUN_HELP, show_default="all")] = None,
    task: options.OnlyTask = None,
    metric: Annotated[
        list[str] | None, Option(help="A metric to show, such as R@5. Repeatable.", show_default="the main ones")
    ] = None,
    to: Annotated[
        Path | None,
        Option(metavar="FILE", help="Only this .html, .md, .csv, .tex or .pdf file.", show_default="in --out"),
    ] = None,
    data: Annotated[Path | None, Option(metavar="DIR", help="The download, if it has moved.")] = None,
    out: options.Out = None,
    mlflow: options.Mlflow = True,
    tracking_uri: options.TrackingUri = None,
    plugin: options.Plugins = None,
) -> None:
    """Write a page that ranks the runs, with tables and figures for a paper."""
    paths = geobench.report(
        runs or (), task=task, metrics=metric or (), to=to, data=data, out=out, mlflow=mlflow, tracking_uri=tracking_uri
    )
    print(*paths, sep="\n")


def leaderboard(
    task: options.OnlyTask = None,
    out: options.Out = None,
    to: Annotated[Path | None, Option(metavar="DIR", help="Add the records to these shareable boards.")] = None,
) -> None:
    """Rebuild the leaderboards from the records, and print or publish them."""
    for path in geobench.leaderboard(task, out=out, to=to):
        print(path if to else path.read_text("utf-8"))


def ui(
    out: options.Out = None,
    port: Annotated[int, Option(help="Port on 127.0.0.1.")] = 5000,
    tracking_uri: options.TrackingUri = None,
) -> None:
    """Serve the MLflow UI on loopback."""
    geobench.ui(out=out, port=port, tracking_uri=tracking_uri)


def sync(task: options.OnlyTask = None, out: options.Out = None, tracking_uri: options.TrackingUri = None) -> None:
    """Send to MLflow the records that are not there yet."""
    print(f"MLflow has all {geobench.sync(task=task, out=out, tracking_uri=tracking_uri):,} records.")


def list_(
    kind: Annotated[str | None, Argument(help="Such as methods, tasks or suites.")] = None,
    plugin: options.Plugins = None,
) -> None:
    """List what is installed."""
    from tabulate import tabulate

    print(tabulate(geobench.list(kind), ["kind", "name", "summary"], disable_numparse=True))


def describe(
    name: str,
    plugin: options.Plugins = None,
) -> None:
    """Explain anything listed, and its settings."""
    print(geobench.describe(name))


def check(
    name: Annotated[str | None, Argument(help="A method or perturbation.")] = None,
    task: Annotated[str | None, Option(help="Verify this task's data.")] = None,
    data: options.Data = None,
    preset: options.Preset = None,
    settings: options.Settings = None,
    validation: options.Validation = False,
    plugin: options.Plugins = None,
) -> None:
    """Test a method or perturbation, or verify a task's data."""
    findings = geobench.check(
        name, task=task, data=data, preset=preset, settings=parse_settings(settings or ()), validation=validation
    )
    for finding in findings:
        print(f"{finding.status.upper()}  {finding.check}", *finding.detail.splitlines(), sep="\n        ")
    sys.exit(any(finding.status == "fail" for finding in findings))


def cache(
    stage: Annotated[str | None, Argument(help="Only this stage.")] = None,
    clear: Annotated[
        bool, Option("--clear", help="Delete it. Records, checkpoints and unfinished training stay.")
    ] = False,
    out: options.Out = None,
) -> None:
    """Show what the cache holds, or clear it."""
    from tabulate import tabulate

    rows = [(*use[:3], use.bytes / 2**20) for use in geobench.cache(stage, clear=clear, out=out)]
    print(tabulate(rows, ["stage", "holds", "files", "MiB freed" if clear else "MiB"], floatfmt=",.1f"))
