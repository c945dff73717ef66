"""The commands that work on finished results."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import geobench
from geobench.cli import options


def score(file: Annotated[Path, Argument(metavar="FILE.npz|FILE.mat")], as_json: options.Json = False) -> None:
    """Score query and gallery descriptors made elsewhere."""
    from geobench.reports.summary import score_table

    scores = geobench.score(file)
    print(
        json.dumps({"scores": [row.model_dump() for row in scores]}, indent=2)
        if as_json
        else score_table(scores).text()
    )


def compare(
    a: Annotated[str, Argument(help=options.RUN_HELP)],
    b: Annotated[str, Argument(help="Likewise.")],
    task: options.OnlyTask = None,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """Test the difference between two runs."""
    result = geobench.compare(a, b, task=task, out=out)
    content = result._asdict() | {"differences": [row._asdict() for row in result.differences]}
    print(json.dumps(content, indent=2) if as_json else result.table().text())


def report(
    runs: Annotated[list[str] | None, Argument(help=options.RUN_HELP, show_default="all")] = None,
    task: options.OnlyTask = None,
    to: Annotated[
        Path | None, Option(metavar="FILE", help="Only this .html, .md, .csv or .tex file.", show_default="in --out")
    ] = None,
    data: Annotated[Path | None, Option(metavar="DIR", help="The download, if it has moved.")] = None,
    out: options.Out = None,
    mlflow: options.Mlflow = True,
    tracking_uri: options.TrackingUri = None,
    plugin: options.Plugins = None,
) -> None:
    """Write a page of tables and figures, and export the tables."""
    paths = geobench.report(runs or (), task=task, to=to, data=data, out=out, mlflow=mlflow, tracking_uri=tracking_uri)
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
