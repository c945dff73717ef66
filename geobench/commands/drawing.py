"""Which figures a report has."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path

from geobench.api import GeobenchError
from geobench.pipeline.illustration import Illustrator
from geobench.reports.entries import LeaderboardRow
from geobench.reports.figures import categories, curves, sheets
from geobench.reports.figures.canvas import Drawing, style
from geobench.reports.summary import task_title
from geobench.results.store import Store

log = logging.getLogger(__name__)

MOST_ILLUSTRATED = 8


class Drawings:
    """The figures of a report, and a note for each kind that had to be left out."""

    def __init__(self, entries: Sequence[LeaderboardRow], store: Store, data: Path | None) -> None:
        self.figures: list[Drawing] = []
        self.notes: list[str] = []
        self._store, self._shown, first = store, entries[:MOST_ILLUSTRATED], entries[0].first
        self._title, has_labels = task_title(first), bool(first.label_scores)
        if len(self._shown) < len(entries):
            self.notes.append(f"Images are shown for the first {len(self._shown)} of {len(entries)} methods.")
        with style():
            for split in first.data.splits:
                self.figures += [*curves.degradation(entries, split), *curves.shift_map(entries, split)]
                self.figures += categories.noise_curves(entries, split)
            with self._optional("Curves of single queries"):
                self.figures.append((categories.precision_recall if has_labels else curves.cmc)(entries, store))
            with self._optional("Images"):
                self._illustrator = Illustrator(first, store, data)
                changed = (name for entry in entries for name, info in entry.conditions.items() if not info.training)
                if conditions := list(dict.fromkeys(changed)):
                    self.figures.append(sheets.previews(list(self._illustrator.previews(conditions)), self._title))
                (self._draw_regions if has_labels else self._draw_retrievals)()

    @contextmanager
    def _optional(self, kind: str) -> Iterator[None]:
        try:
            yield
        except GeobenchError as error:
            log.warning("%s are left out: %s", kind, error)
            self.notes.append(f"{kind} are left out, since the files that they need were not found.")

    def _draw_retrievals(self) -> None:
        heat = {}
        for entry in self._shown:
            with self._optional(f"Heat maps of {entry.name}"):
                if maps := self._illustrator.heat_maps(entry.first):
                    heat[entry.name] = maps
        if heat:
            self.figures.append(sheets.heat_maps(heat, self._title))
        for split, entry in product(self._shown[0].first.data.splits, self._shown):
            rows = self._illustrator.retrievals(split, self._store.outcomes(entry.first, split))
            name, title = f"top5-{split}-{entry.first.id}", f"{entry.name}: {split} ({self._title})"
            self.figures.append(sheets.top_five(rows, name, title))

    def _draw_regions(self) -> None:
        for entry in self._shown:
            with self._optional(f"Patches of {entry.name}"):
                if photos := self._illustrator.regions(entry.first):
                    name, title = f"patches-{entry.first.id}", f"{entry.name} ({self._title})"
                    self.figures.append(categories.regions(photos, name, title))
