"""The page, tables and figures of one report."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from geobench.api import Drawing, GeobenchError, Images, Method, Metric, Outcomes, Protocol, Sample, Split
from geobench.api.errors import unknown_name
from geobench.api.protocol import ReportedRun
from geobench.engine import figures
from geobench.engine.devices import choose_runtime
from geobench.engine.files import as_csv, safe_name
from geobench.engine.images import ImageList
from geobench.identity import digest
from geobench.pipeline.conditions import parse_conditions
from geobench.pipeline.data import TaskData
from geobench.pipeline.fitting import reload_run
from geobench.pipeline.model import FittedModel
from geobench.registry import installed
from geobench.reports.charts import degradation, ranking_chart, shift_map
from geobench.reports.page import render_page
from geobench.reports.paper import paper_tables
from geobench.reports.rows import LeaderboardRow, all_conditions, group_records, scored_alike
from geobench.reports.standings import Ranking, best_first, ranked_table, rankings
from geobench.reports.summary import all_tables, score_rows, task_title
from geobench.reports.tables import Table
from geobench.results.record import CLEAN, Record
from geobench.results.store import Store
from geobench.tasks import load_task, split_settings

log = logging.getLogger(__name__)

MOST_ILLUSTRATED = len(figures.COLOURS)


def _chosen_metrics(rows: Sequence[LeaderboardRow], names: Sequence[str]) -> dict[str, Metric]:
    protocol, scored = rows[0].protocol, {score.metric for row in rows for score in row.records[-1].all_scores}
    declared = {name: own for name, own in protocol.metrics.items() if name in scored}
    known = {own.title.lower(): name for name, own in declared.items()} | {name.lower(): name for name in declared}
    if unknown := [name for name in names if name.strip().lower() not in known]:
        raise unknown_name(f"metric of {rows[0].first.task.name}", unknown[0], declared)
    return {
        key: protocol.metrics[key] for key in [known[own.strip().lower()] for own in names] or protocol.main_metrics
    }


def _few_best(rows: Sequence[LeaderboardRow]) -> list[LeaderboardRow]:
    """Of rows that come best first. Each method has a turn before any has a second."""
    seen: Counter[str] = Counter()
    turns = []
    for row in rows:
        turns.append((bool(row.first.data.leaks), seen[row.first.method.name]))
        seen[row.first.method.name] += 1
    return [rows[n] for n in sorted(sorted(range(len(rows)), key=turns.__getitem__)[:MOST_ILLUSTRATED])]


class ReportContents:
    """Implements `geobench.api.Report`, by going back to the runs' data and weights."""

    def __init__(self, records: Sequence[Record], metrics: Sequence[str], store: Store, folder: Path | None) -> None:
        self._records, self._first, self._store, self._folder = records, records[0], store, folder
        self.title = task_title(records[0])
        self.splits: Sequence[str] = list(records[0].data.splits)
        self._rows = best_first(group_records(records), self.splits[0])
        self._metrics, self._has_usual_metrics = _chosen_metrics(self._rows, metrics), not metrics
        self._drawn, self._left_out = _few_best(self._rows), list[str]()
        self.runs: Sequence[ReportedRun] = [*map(self._reported, self._rows)]
        self.illustrated: Sequence[ReportedRun] = [*map(self._reported, self._drawn)]

    def _reported(self, row: LeaderboardRow) -> ReportedRun:
        return ReportedRun(row.name, row.first.id, partial(self._outcomes, row), [CLEAN, *row.conditions])

    @cached_property
    def _rankings(self) -> list[list[Ranking]]:
        """By split."""
        return [rankings(self._rows, split, self._store) for split in self.splits]

    @cached_property
    def _ranked_tables(self) -> list[Table]:
        return [ranked_table(groups, self._metrics) for groups in self._rankings]

    @cached_property
    def _page(self) -> str:
        drawings, notes = self._drawings, []
        if len(self._drawn) < len(self._rows):
            notes.append(
                f"Apart from the ranking, figures are limited to {len(self._drawn)} of the {len(self._rows)} runs, "
                "the best of each method first. To choose others, name them in the command."
            )
        if self._left_out:
            kinds = ", ".join(dict.fromkeys(self._left_out)).lower()
            notes.append(f"Some files were not found, so the report leaves out {kinds}.")
        return render_page(self._rows, self._ranked_tables, drawings, notes)

    def content(self, suffix: str) -> bytes:
        match suffix:
            case ".html":
                text = self._page
            case ".md":
                text = "\n\n".join(table.markdown() for table in (*self._ranked_tables, *all_tables(self._rows))) + "\n"
            case ".csv":
                text = as_csv(score_rows(group_records(self._records)))
            case ".tex":
                text = paper_tables(self._rankings[0], self._metrics)
            case _:
                if not (drawn := [own.figure for own in self._drawings if own.figure]):
                    raise GeobenchError("These runs have no figures, so there is nothing to write to a PDF.")
                return figures.as_pdf(drawn)
        return text.encode()

    def pdf_files(self) -> Iterator[tuple[str, bytes]]:
        return ((f"{safe_name(own.name)}.pdf", figures.as_pdf([own.figure])) for own in self._drawings if own.figure)

    def artifacts(self) -> dict[str, bytes]:
        """By their paths in MLflow. Only a report of all runs takes the place of the last such report."""
        first, ids = self._first, sorted(record.id for record in self._records)
        alike = (own for own in self._store.records(first.task.name) if scored_alike(own) == scored_alike(first))
        is_full = self._has_usual_metrics and {own.id for own in alike} <= {*ids}
        folder = "report" if is_full else f"report-of-{len(self._rows)}-{digest(ids, [*self._metrics])[:6]}"
        files = {f"{safe_name(own.name)}.{own.format}": own.content for own in self._drawings}
        return {f"{folder}/{name}": own for name, own in ({"report.html": self._page.encode()} | files).items()}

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

    def map(self, split: str) -> Any:
        return self._data.index.map(self.split(split).map).geo

    def training_samples(self) -> Sequence[Sample]:
        return self._data.train.samples

    def images(self, samples: Sequence[Sample]) -> Images:
        return ImageList(self._data.index.images(samples))

    def methods(self) -> Iterator[tuple[ReportedRun, Method]]:
        for run, row in zip(self.illustrated, self._drawn, strict=True):
            with self._optional("Figures that need a run's weights"):
                recipe, checkpoint = reload_run(row.first, self._store, choose_runtime("cpu"))
                yield run, FittedModel(recipe, checkpoint.weights, self._data.index).method

    @contextmanager
    def _optional(self, kind: str) -> Iterator[None]:
        try:
            yield
        except GeobenchError as error:
            log.warning("%s are left out: %s", kind, error)
            self._left_out.append(kind)

    @cached_property
    def _drawings(self) -> list[Drawing]:
        drawings: list[Drawing] = []
        with figures.style():
            for split, groups in zip(self.splits, self._rankings, strict=True):
                drawings += ranking_chart(groups)
                drawings += (*degradation(self._drawn, split, self._metrics), *shift_map(self._drawn, split))
            with self._optional("Images under each condition"):
                drawings += self._previews()
            with self._optional("The protocol's own figures"):
                for kind, draw in self._protocol.figures.items():
                    with self._optional(kind):
                        drawings += (resolve_name(draw) if isinstance(draw, str) else draw)(self)
        return drawings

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
