"""`geobench report`."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

from geobench.commands import command, running_methods
from geobench.commands.report_contents import ReportContents
from geobench.engine.files import atomic_write, require_output_fits
from geobench.reports import tracking
from geobench.reports.comparison import require_comparable
from geobench.reports.rows import Scoring, scored_alike
from geobench.results.record import Record
from geobench.results.store import PathLike, RunName, Store, of_newest_versions, optional_path

log = logging.getLogger(__name__)

FORMATS = (".html", ".md", ".csv", ".tex")


@command()
@running_methods()
def report(
    runs: RunName | Iterable[RunName] = (),
    *,
    task: str | None = None,
    metrics: str | Iterable[str] = (),
    to: PathLike | None = None,
    data: PathLike | None = None,
    out: PathLike | None = None,
    mlflow: bool = True,
    tracking_uri: str | None = None,
) -> list[Path]:
    """Write a self-contained HTML page that ranks the runs, its tables as Markdown, CSV and LaTeX, and its figures.

    `runs` are named as in `compare`; without any, each task in `out` gets a report of all its runs. `metrics` are the
    names or titles of those to show, by default the protocol's main ones. With `to`, only that file is written, in the
    format of its suffix, and a .pdf has a page for each figure. The page and its figures are logged to each run in
    MLflow. `data` is needed only if the images have moved. Returns the page and the tables' files.
    """
    require_output_fits(file := Path(to).expanduser() if to is not None else None, (*FORMATS, ".pdf"), ())
    store = Store(out)
    named = [runs] if isinstance(runs, str | os.PathLike | Record) else list(runs)
    chosen = [name for text in ([metrics] if isinstance(metrics, str) else metrics) for name in text.split(",")]
    records = [record for run in named for record in store.find_records(run, task)] or store.all_records(task)
    if file and not named:
        records = of_newest_versions(records)
    if named or file:
        require_comparable(records)
    alike: dict[Scoring, dict[str, Record]] = {}
    for record in records:
        alike.setdefault(scored_alike(record), {})[record.id] = record
    subjects = {key: ReportContents([*own.values()], chosen, store, optional_path(data)) for key, own in alike.items()}

    paths = []
    for scoring, subject in subjects.items():
        others = [other for other in alike if other.task == scoring.task and other != scoring]
        name = scoring.task + f"-v{scoring.version}-{scoring.data[:8]}" * bool(others)
        name += f"-{next(iter(alike[scoring]))}" * any(other.protocol != scoring.protocol for other in others)
        for path in [file] if file else [store.root / "reports" / f"{name}{suffix}" for suffix in FORMATS]:
            with atomic_write(path) as stream:
                stream.write(subject.content(path.suffix.lower()))
            paths.append(path)
        if not file:
            folder = store.root / "reports" / f"{name}-figures"
            for own, content in subject.pdf_files():
                with atomic_write(folder / own) as stream:
                    stream.write(content)
            log.info("The figures are also in %s, as PDF.", folder)
        if mlflow and (not file or file.suffix.lower() == ".html"):
            tracking.log_records([*alike[scoring].values()], store, tracking_uri, subject.artifacts())
    return paths
