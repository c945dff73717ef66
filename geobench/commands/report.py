"""`geobench report`."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from geobench.api import GeobenchError
from geobench.commands.drawing import Drawings
from geobench.engine.files import as_csv, atomic_write
from geobench.reports import tracking
from geobench.reports.comparison import require_comparable
from geobench.reports.entries import LeaderboardRow, group_records
from geobench.reports.page import render_page
from geobench.reports.summary import all_tables, score_rows
from geobench.results.lookup import RunName, all_records, find_records
from geobench.results.record import Record
from geobench.results.store import PathLike, Store, optional_path

FORMATS = (".html", ".md", ".csv", ".tex")


def report(
    runs: RunName | Iterable[RunName] = (),
    *,
    task: str | None = None,
    to: PathLike | None = None,
    data: PathLike | None = None,
    out: PathLike | None = None,
    mlflow: bool = True,
    tracking_uri: str | None = None,
) -> list[Path]:
    """Write a self-contained HTML page of tables and figures, and the tables as Markdown, CSV and LaTeX.

    `runs` are named as in `compare`; without any, each task in `out` gets a report of all its runs. With `to`, only
    that file is written, in the format of its suffix. The page and its figures are logged to each run in MLflow.
    `data` is needed only if the images have moved. Returns the files.
    """
    if to is not None and Path(to).suffix.lower() not in FORMATS:
        raise GeobenchError(f"The output file {to} must end in {', '.join(FORMATS)}.")
    store = Store(out)
    named = [runs] if isinstance(runs, str | os.PathLike | Record) else list(runs)
    records = [record for run in named for record in find_records(store, run, task)] or all_records(store, task)
    if named or to is not None:
        require_comparable(records)
    by_data: dict[tuple[str, int, str], dict[str, Record]] = {}
    for record in records:
        by_data.setdefault((record.task.name, record.task.version, record.data.fingerprint), {})[record.id] = record

    paths = []
    for (name, version, fingerprint), own in by_data.items():
        alone = sum(key[0] == name for key in by_data) == 1
        stem = store.root / "reports" / (name if alone else f"{name}-v{version}-{fingerprint[:8]}")
        entries = group_records(own.values())
        for path in [Path(to).expanduser()] if to else [Path(f"{stem}{suffix}") for suffix in FORMATS]:
            if path.suffix.lower() == ".html":
                figures = _write_page(path, entries, store, optional_path(data))
                if mlflow:
                    tracking.log_records(list(own.values()), store, tracking_uri, figures)
            else:
                _write(path, _tables(entries, path.suffix.lower()))
            paths.append(path)
    return paths


def _write_page(path: Path, entries: Sequence[LeaderboardRow], store: Store, data: Path | None) -> dict[str, bytes]:
    """Returns the page and its figures, by file name."""
    drawings = Drawings(entries, store, data)
    page = render_page(entries, drawings.figures, drawings.notes)
    _write(path, page)
    return {"report.html": page.encode()} | {f"{d.name}.{d.format}": d.content for d in drawings.figures}


def _tables(entries: Sequence[LeaderboardRow], suffix: str) -> str:
    if suffix == ".csv":
        return as_csv(score_rows(entries))
    return "\n\n".join(table.markdown() if suffix == ".md" else table.latex() for table in all_tables(entries)) + "\n"


def _write(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())
