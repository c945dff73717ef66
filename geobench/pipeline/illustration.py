"""Goes back to a finished run's data and weights for the pixels that its report shows."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from geobench.api import Classifier, GeobenchError, Method, Pixels, Regions, Sample
from geobench.engine.devices import choose_runtime
from geobench.engine.images import ImageList, PerturbedSample
from geobench.pipeline.conditions import parse_conditions
from geobench.pipeline.data import TaskData, list_data
from geobench.pipeline.reloading import reload_run
from geobench.protocols.scores import Outcomes
from geobench.results.pictures import HeatMaps, Retrieved, Tile
from geobench.results.record import Record
from geobench.results.sources import Sources
from geobench.results.store import Store
from geobench.tasks import load_task

SIZE = 256
_FAILURES, _SUCCESSES, _RESULTS, _HEAT_PLACES, _REGION_PHOTOS = 5, 2, 5, 3, 3


class Illustrator:
    def __init__(self, record: Record, store: Store, data_folder: Path | None) -> None:
        """For runs on the test data of `record`."""
        sources = Sources.load(store, record.id)
        task, folder = load_task(record.task.name, record.task.changed), data_folder or sources.data
        self._store = store
        self._data: TaskData = list_data(task, folder, sources.distractors, False, store.file_index)
        if self._data.fingerprint != record.data.fingerprint:
            raise GeobenchError(f"The images of {task.name} are no longer those that run {record.id} was tested on.")

    def retrievals(self, split: str, outcomes: Outcomes) -> list[Retrieved]:
        """The worst failures, then a few successes, each of another place."""
        listed = self._data.splits[split]
        by_id = {sample.id: sample for sample in listed.queries.samples}
        matches = {sample.place: sample for sample in reversed(listed.gallery.samples)}
        worst_first = np.argsort(-np.where(outcomes["rank"] > 0, outcomes["rank"], np.inf), kind="stable")
        rows = worst_first[np.sort(np.unique(outcomes["place"][worst_first], return_index=True)[1])].tolist()
        failures = [row for row in rows if outcomes["rank"][row] != 1][:_FAILURES]
        successes = np.flatnonzero(outcomes["rank"] == 1)
        successes = successes[np.linspace(0, len(successes) - 1, min(_SUCCESSES, len(successes)), dtype=int)]
        sheets = []
        for row in (*failures, *successes):
            query = by_id[outcomes["query"][row]]
            found = [listed.gallery.samples[index] for index in outcomes["top"][row, :_RESULTS]]
            match = matches.get(query.place)
            hits = [sample.place == query.place for sample in found]
            rank = int(outcomes["rank"][row])
            sheets.append(Retrieved(_tile(query), [*map(_tile, found)], hits, _tile(match) if match else None, rank))
        return sheets

    def previews(self, conditions: Sequence[str]) -> Iterator[Tile]:
        """One query, clean and under each condition."""
        queries = [split.queries.samples[len(split.queries.samples) // 2] for split in self._data.splits.values()]
        for condition in parse_conditions(conditions):
            query = next((query for query in queries if condition.touches(query, "query")), queries[0])
            yield Tile(condition.name, PerturbedSample(query, condition.perturbation).read(SIZE))

    def heat_maps(self, record: Record) -> HeatMaps | None:
        """Of a few places, each in its query view and its gallery view."""
        split = next(iter(self._data.splits.values()))
        queries = list({sample.place: sample for sample in split.queries.samples}.values())
        gallery = {sample.place: sample for sample in split.gallery.samples}
        chosen = queries[:: max(1, len(queries) // _HEAT_PLACES)][:_HEAT_PLACES]
        samples = [sample for query in chosen for sample in (query, gallery.get(query.place)) if sample]
        maps = self.method(record).heat_maps(ImageList([PerturbedSample(sample) for sample in samples]))
        return None if maps is None else HeatMaps([Tile(f"{s.place}, {s.view}", _pixels(s)) for s in samples], maps)

    def regions(self, record: Record) -> list[tuple[Tile, Regions]]:
        """A few test photos with the parts that a classifier looks at."""
        method, samples = self.method(record), next(iter(self._data.splits.values())).queries.samples
        chosen = samples[:: max(1, len(samples) // _REGION_PHOTOS)][:_REGION_PHOTOS]
        found = method.regions(ImageList([*map(PerturbedSample, chosen)])) if isinstance(method, Classifier) else ()
        tiles = (Tile(", ".join(sample.labels), PerturbedSample(sample).read(3 * SIZE)) for sample in chosen)
        return [(tile, regions) for regions, tile in zip(found, tiles, strict=False)]

    def method(self, record: Record) -> Method:
        """The run's method with its weights, on the CPU."""
        recipe, checkpoint = reload_run(record, self._store, choose_runtime("cpu"))
        method = recipe.build()
        method.load(checkpoint.weights)
        return method


def _pixels(sample: Sample) -> Pixels:
    return PerturbedSample(sample).read(SIZE)


def _tile(sample: Sample) -> Tile:
    return Tile(sample.place, _pixels(sample))
