"""The commands that train or apply a model."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import geobench
from geobench.api.config import parse_settings
from geobench.cli import options


def run(
    method: options.MethodName,
    task: Annotated[str, Option(help="A task from `geobench list`, or a task's .toml file.")] = "demo",
    data: options.Data = None,
    distractors: options.Distractors = None,
    out: options.Out = None,
    preset: options.Preset = None,
    settings: options.Settings = None,
    seed: Annotated[int, Option(help="Seeds initial weights, batches and augmentation.")] = 0,
    checkpoint: options.Checkpoint = None,
    perturb: options.Perturb = None,
    device: options.Device = None,
    precision: options.Precision = None,
    compile: options.Compile = False,
    deterministic: options.Deterministic = False,
    mlflow: options.Mlflow = True,
    tracking_uri: options.TrackingUri = None,
    validation: options.Validation = False,
    force: Annotated[bool, Option("--force", help="Train and evaluate again, whatever is stored.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show the settings, the steps and what is cached.")] = False,
    as_json: options.Json = False,
    plugin: options.Plugins = None,
) -> None:
    """Train, evaluate, record, log to MLflow and update the leaderboard."""
    from geobench.reports.summary import run_summary
    from geobench.results.record import Record
    from geobench.results.store import Store

    with redirect_stdout(sys.stderr):  # whatever a plugin prints must not spoil the JSON
        record = geobench.run(
            method,
            task,
            data=data,
            distractors=distractors,
            out=out,
            preset=preset,
            settings=parse_settings(settings or ()),
            seed=seed,
            checkpoint=checkpoint,
            perturb=perturb or (),
            device=device,
            precision=precision,
            compile=compile,
            deterministic=deterministic,
            mlflow=mlflow,
            tracking_uri=tracking_uri,
            validation=validation,
            force=force,
            dry_run=dry_run,
        )
    if not isinstance(record, Record):
        print(json.dumps(record.as_json(), indent=2) if as_json else record.text())
        return
    print(record.model_dump_json(indent=2) if as_json else run_summary(record), flush=True)
    store = Store(out)
    print(f"\nRecord:      {store.record_path(record.task.name, record.id)}", file=sys.stderr)
    print(f"Checkpoint:  {checkpoint or store.root / record.weights.checkpoint}", file=sys.stderr)
    if record.suspects:
        print(
            f"Suspects:    {store.record_path(record.task.name, record.id).with_name(record.suspects)}", file=sys.stderr
        )
    print(f"Leaderboard: {store.leaderboard_path(record.task.name)}", file=sys.stderr)


def rerun(
    record: Annotated[str, Argument(help="A record's file or id.")],
    task: Annotated[str | None, Option(metavar="FILE.toml", help="Its task, if that is not installed.")] = None,
    data: options.Data = None,
    distractors: options.Distractors = None,
    checkpoint: options.Checkpoint = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=FILE", help="Where a setting's file lies here.")
    ] = None,
    out: options.Out = None,
    device: options.Device = None,
    plugin: options.Plugins = None,
) -> None:
    """Repeat a run from its record alone. The exit status is 1 if a score differs."""
    result = geobench.rerun(
        record,
        task=task,
        data=data,
        distractors=distractors,
        checkpoint=checkpoint,
        settings=parse_settings(settings or ()),
        out=out,
        device=device,
    )
    print(result.summary())
    sys.exit(bool(result.differing))


def sweep(
    file: Annotated[Path | None, Argument(metavar="[FILE.toml]", help="A grid. The options override it.")] = None,
    method: Annotated[list[str] | None, Option(metavar="NAME[/PRESET]", help="Repeatable.")] = None,
    task: Annotated[list[str] | None, Option(help="Repeatable.", show_default="demo")] = None,
    seed: Annotated[list[int] | None, Option(help="Repeatable.", show_default="0")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Repeat a key to try several values.")
    ] = None,
    perturb: options.Perturb = None,
    data: options.Data = None,
    out: options.Out = None,
    device: Annotated[list[str] | None, Option(help="Each runs one job at a time.", show_default="every GPU")] = None,
    executor: Annotated[str, Option(help="local or slurm.")] = "local",
    slurm: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Such as partition=gpu. Repeatable.")] = None,
    precision: options.Precision = None,
    compile: options.Compile = False,
    deterministic: options.Deterministic = False,
    mlflow: options.Mlflow = True,
    tracking_uri: options.TrackingUri = None,
    validation: options.Validation = False,
    plugin: options.Plugins = None,
) -> None:
    """Run every combination of methods, tasks, seeds and settings."""
    grid: dict[str, list[object]] = {}
    for key, value in (item for pair in settings or () for item in parse_settings([pair]).items()):
        grid.setdefault(key, []).append(value)
    of_slurm = {key: text.read_as(Any) for key, text in parse_settings(slurm or ()).items()}
    result = geobench.sweep(
        method or (),
        task or (),
        seeds=seed or (),
        settings=grid,
        perturb=perturb or (),
        file=file,
        devices=device or (),
        executor=executor,
        slurm={key: int(text) if str(text).isdecimal() else text for key, text in of_slurm.items()},
        data=data,
        out=out,
        precision=precision,
        compile=compile,
        deterministic=deterministic,
        mlflow=mlflow,
        tracking_uri=tracking_uri,
        validation=validation,
    )
    print(result.summary())
    sys.exit(bool(result.failures))


def answer(
    run: Annotated[str, Option(help="A finished run: its record's file or id, or its name on the leaderboard.")],
    queries: Annotated[Path, Option(metavar="DIR", help="The challenge's query images.")],
    gallery: Annotated[Path, Option(metavar="DIR", help="The challenge's gallery images.")],
    order: Annotated[Path, Option(metavar="FILE", help="The challenge's list of query names, one on each line.")],
    to: Annotated[Path, Option(metavar="FILE.zip|FILE.txt", help="The file to write.")] = Path("answer.zip"),
    task: options.OnlyTask = None,
    out: options.Out = None,
    device: options.Device = None,
    plugin: options.Plugins = None,
) -> None:
    """Write the answer file of a University-1652 challenge."""
    file = geobench.answer(
        run=run, queries=queries, gallery=gallery, order=order, to=to, task=task, out=out, device=device
    )
    print(f"Wrote {file}.", file=sys.stderr)


def embed(
    images: Annotated[list[Path], Argument(metavar="IMAGE_OR_FOLDER...")],
    method: options.MethodName,
    to: Annotated[Path, Option(metavar="FILE.npz", help="Where `features` and `paths` are written.")],
    checkpoint: options.Checkpoint = None,
    preset: options.Preset = None,
    settings: options.Settings = None,
    device: options.Device = None,
    precision: options.Precision = None,
    view: Annotated[str, Option(help="Such as drone, for a method that treats the views differently.")] = "",
    plugin: options.Plugins = None,
) -> None:
    """Write an embedding for each image."""
    features, _ = geobench.embed(
        method,
        images,
        to=to,
        checkpoint=checkpoint,
        preset=preset,
        settings=parse_settings(settings or ()),
        device=device,
        precision=precision,
        view=view,
    )
    print(f"Wrote {len(features):,} embeddings of {features.shape[1]:,} values to {to}.", file=sys.stderr)


def locate(
    photos: Annotated[list[Path], Argument(metavar="PHOTO_OR_FOLDER...")],
    map: Annotated[
        Path | None, Option(metavar="FILE|DIR", help="A GeoTIFF, or a folder of georeferenced tiles.")
    ] = None,
    gallery: Annotated[
        Path | None, Option(metavar="DIR|TABLE", help="Or images to rank, or a table of path, latitude, longitude.")
    ] = None,
    method: Annotated[str | None, Option(help="A method that needs no training.", show_default="aligned")] = None,
    run: Annotated[str | None, Option(help="Or a finished run: its record's file or id, or its name.")] = None,
    preset: options.Preset = None,
    settings: options.Settings = None,
    top: Annotated[int, Option(help="Matches for each photo in a gallery.")] = 5,
    to: Annotated[
        Path | None, Option(metavar="FILE", help="A .png picture or, for a map, also a .csv or .geojson file.")
    ] = None,
    task: options.OnlyTask = None,
    out: options.Out = None,
    device: options.Device = None,
    as_json: options.Json = False,
    plugin: options.Plugins = None,
) -> None:
    """Find your photos on a map, or among a gallery of images."""
    from tabulate import tabulate

    from geobench.reports.locations import as_table
    from geobench.results.store import Store

    to = to or (gallery and Store(out).root / "locate.png")
    where: dict[str, Any] = {"map": map, "gallery": gallery, "top": top, "to": to, "task": task, "out": out}
    with redirect_stdout(sys.stderr):
        found: list[Any] = geobench.locate(
            photos,
            method=method,
            run=run,
            preset=preset,
            settings=parse_settings(settings or ()),
            device=device,
            **where,
        )
    rows = [own._asdict() for own in found]
    if as_json:
        print(json.dumps(rows, indent=2))
    elif gallery:
        print(tabulate(rows, "keys", floatfmt=("", "", "", "", ".3f", ".6f", ".6f", ".0f"), disable_numparse=[0, 2, 3]))
    else:
        print(as_table(found))
    if gallery:
        print(
            "\nA position is that of a gallery image, so it is no finer than their spacing in metres.", file=sys.stderr
        )
    if to:
        print(f"{'Picture' if gallery else 'Written'}: {to}", file=sys.stderr)


def predict(
    photos: Annotated[list[Path], Argument(metavar="PHOTO_OR_FOLDER...")],
    run: Annotated[str, Option(help="A classifier's finished run: its record's file or id, or its name.")],
    window: Annotated[
        int | None,
        Option(help="Cut photos into windows of this side, or with 0 never.", show_default="the run's photos' size"),
    ] = None,
    settings: options.Settings = None,
    to: Annotated[Path | None, Option(metavar="FILE", help="A .csv, .json, .png or .geojson file.")] = None,
    task: options.OnlyTask = None,
    out: options.Out = None,
    device: options.Device = None,
    as_json: options.Json = False,
    plugin: options.Plugins = None,
) -> None:
    """Say what is in your photos, and where."""
    from geobench.reports import predictions

    where: dict[str, Any] = {"to": to, "task": task, "out": out, "device": device}
    with redirect_stdout(sys.stderr):
        labelled = geobench.predict(photos, run=run, window=window, settings=parse_settings(settings or ()), **where)
    print(predictions.as_json(labelled) if as_json else predictions.as_table(labelled))
    if to:
        print(f"Written: {to}", file=sys.stderr)
