"""`geobench report`."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from pkgutil import resolve_name

from geobench.api import Drawing, GeobenchError, Images, Method, Outcomes, Protocol, Sample, Split
from geobench.api.protocol import ReportedRun
from geobench.commands import command, running_methods
from geobench.engine import figures
from geobench.engine.devices import choose_runtime
from geobench.engine.files import as_csv, write_text
from geobench.engine.images import ImageList
from geobench.pipeline.conditions import parse_conditions
from geobench.pipeline.data import TaskData
from geobench.pipeline.fitting import reload_run
from geobench.pipeline.model import FittedModel
from geobench.registry import installed
from geobench.reports import tracking
from geobench.reports.comparison import require_comparable
from geobench.reports.page import charts, render_page
from geobench.reports.rows import LeaderboardRow, Scoring, all_conditions, group_records, scored_alike
from geobench.reports.summary import all_tables, score_rows, task_title
from geobench.results.record import CLEAN, Record
from geobench.results.store import PathLike, RunName, Store, optional_path
from geobench.tasks import load_task, split_settings

log = logging.getLogger(__name__)

MOST_ILLUSTRATED = 8
FORMATS = (".html", ".md", ".csv", ".tex")


@command()
@running_methods()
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
    records = [record for run in named for record in store.find_records(run, task)] or store.all_records(task)
    if named or to is not None:
        require_comparable(records)
    alike: dict[Scoring, dict[str, Record]] = {}
    for record in records:
        alike.setdefault(scored_alike(record), {})[record.id] = record

    paths = []
    for scoring, own in alike.items():
        others = [other for other in alike if other.task == scoring.task and other != scoring]
        name = scoring.task + f"-v{scoring.version}-{scoring.data[:8]}" * bool(others)
        name += f"-{next(iter(own))}" * any(other.protocol != scoring.protocol for other in others)
        rows = group_records(own.values())
        for path in (
            [Path(to).expanduser()] if to else [store.root / "reports" / f"{name}{suffix}" for suffix in FORMATS]
        ):
            if path.suffix.lower() == ".html":
                files = _write_page(path, rows, store, optional_path(data))
                if mlflow:
                    tracking.log_records(list(own.values()), store, tracking_uri, files)
            else:
                write_text(path, _tables(rows, path.suffix.lower()))
            paths.append(path)
    return paths


def _write_page(path: Path, rows: Sequence[LeaderboardRow], store: Store, data: Path | None) -> dict[str, bytes]:
    """Returns the page and its figures, by file name."""
    subject = _Report(rows, store, data)
    with figures.style():
        drawings = [*charts(rows), *subject.drawings()]
    write_text(path, page := render_page(rows, drawings, list(dict.fromkeys(subject.notes))))
    return {"report.html": page.encode()} | {f"{own.name}.{own.format}": own.content for own in drawings}


def _tables(rows: Sequence[LeaderboardRow], suffix: str) -> str:
    if suffix == ".csv":
        return as_csv(score_rows(rows))
    return "\n\n".join(table.markdown() if suffix == ".md" else table.latex() for table in all_tables(rows)) + "\n"


class _Report:
    """Implements `geobench.api.Report`, by going back to the runs' data and weights."""

    def __init__(self, rows: Sequence[LeaderboardRow], store: Store, folder: Path | None) -> None:
        self._rows, self._first, self._store, self._folder = rows, rows[0].first, store, folder
        self.title = task_title(self._first)
        self.splits: Sequence[str] = list(self._first.data.splits)
        self.runs: Sequence[ReportedRun] = [
            ReportedRun(r.name, r.first.id, partial(self._outcomes, r), [CLEAN, *r.conditions]) for r in rows
        ]
        self.illustrated: Sequence[ReportedRun] = self.runs[:MOST_ILLUSTRATED]
        self.notes = [f"Images are shown for the first {MOST_ILLUSTRATED} of {len(rows)} methods."] * (
            len(rows) > MOST_ILLUSTRATED
        )

    def _outcomes(self, row: LeaderboardRow, split: str, condition: str = CLEAN) -> list[Outcomes]:
        records = sorted(row.by_seed(split, condition).values(), key=lambda record: record.seed != row.first.seed)
        return [self._store.outcomes(record, split, condition) for record in records]

    @cached_property
    def _protocol(self) -> type[Protocol]:
        return installed().find("protocol", self._first.task.protocol).load(Protocol)

    @cached_property
    def _data(self) -> TaskData:
        record, sources = self._first, self._store.sources(self._first)
        task = load_task(
            sources.task_file or record.task.name, record.task.changed | split_settings(sources.settings)[1]
        )
        sources.data = self._folder or sources.data
        data = TaskData(task, sources, record.task.validation, self._store.file_index)
        if data.fingerprint != record.data.fingerprint:
            raise GeobenchError(f"The images of {task.name} are no longer those that run {record.id} was tested on.")
        return data

    def split(self, name: str) -> Split:
        return self._data.splits[name].split

    def training_samples(self) -> Sequence[Sample]:
        return self._data.train.samples

    def images(self, samples: Sequence[Sample]) -> Images:
        return ImageList(self._data.index.images(samples))

    def methods(self) -> Iterator[tuple[ReportedRun, Method]]:
        for run, row in zip(self.illustrated, self._rows, strict=False):
            with self._optional(f"Figures that need the weights of {run.name}"):
                recipe, checkpoint = reload_run(row.first, self._store, choose_runtime("cpu"))
                yield run, FittedModel(recipe, checkpoint.weights, self._data.index).method

    @contextmanager
    def _optional(self, kind: str) -> Iterator[None]:
        try:
            yield
        except GeobenchError as error:
            log.warning("%s are left out: %s", kind, error)
            self.notes.append(f"{kind} are left out, since the files that they need were not found.")

    def drawings(self) -> Iterator[Drawing]:
        with self._optional("Images"):
            yield from self._previews()
        with self._optional("The protocol's own figures"):
            for kind, draw in self._protocol.figures.items():
                with self._optional(kind):
                    yield from (resolve_name(draw) if isinstance(draw, str) else draw)(self)

    def _previews(self) -> Iterator[Drawing]:
        """One query, clean and under each condition."""
        asked = {
            name: text
            for row in self._rows
            for r in row.records
            for name, text in self._store.sources(r).conditions.items()
        }
        changed = [asked.get(name, name) for name, info in all_conditions(self._rows).items() if not info.training]
        if not changed:
            return
        conditions = parse_conditions(changed)
        queries = [split.queries[len(split.queries) // 2] for split in map(self.split, self.splits)]
        figure, axes = figures.panels(len(conditions), 6, 1.7, 1.75)
        for panel, condition in zip(axes, conditions, strict=True):
            query = next((query for query in queries if condition.touches(query, "query")), queries[0])
            image = replace(self._data.index.images([query])[0], perturbation=condition.perturbation)
            figures.show(panel, image.read(256), condition.name)
        yield figures.finish(figure, "perturbations", self.title, "One test image under each condition.", "jpeg")
