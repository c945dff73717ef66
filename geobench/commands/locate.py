"""`geobench locate`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from geobench.api import GeobenchError, Sample, images_below
from geobench.api.tables import IMAGE_COLUMNS, ImageFinder, coordinates_of, read_table, table_files, view_of
from geobench.commands import hosted
from geobench.commands.embed import image_paths
from geobench.engine import figures
from geobench.engine.devices import choose_runtime
from geobench.engine.files import atomic_write
from geobench.engine.images import PerturbedSample
from geobench.engine.ranking import best_columns, metres_between
from geobench.pipeline.data import ImageIndex
from geobench.pipeline.fitting import reload_run
from geobench.pipeline.hidden_inputs import HiddenInputs
from geobench.pipeline.model import FittedModel
from geobench.reports.rows import find_row
from geobench.results.store import PathLike, RunName, Store

MOST_DRAWN_PHOTOS, MOST_DRAWN_MATCHES = 20, 10


class Match(NamedTuple):
    photo: str
    rank: int
    image: str
    place: str
    similarity: float
    latitude: float | None
    longitude: float | None
    spacing: float | None
    """Metres from this gallery image to the nearest at another position. A position is no finer than that."""


@hosted()
def locate(
    photos: PathLike | Iterable[PathLike],
    *,
    run: RunName,
    gallery: PathLike,
    top: int = 5,
    to: PathLike | None = None,
    task: str | None = None,
    out: PathLike | None = None,
    device: str | None = None,
) -> list[Match]:
    """The `top` most similar gallery images for each photo, under the model of a finished run.

    `gallery` is a folder of images, or a table with the columns path, latitude and longitude. With `to`, the first
    photos and their matches are drawn into that PNG or JPEG file. The gallery's embeddings are cached in `out`.
    """
    if top < 1:
        raise GeobenchError("top must be at least 1.")
    if to is not None and Path(to).suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise GeobenchError(f"The picture {to} must end in .png or .jpg.")
    files, store = image_paths(photos), Store(out)
    row = find_row(store, run, task)
    query_view, gallery_view = next(iter(row.first.data.splits.values())).views
    recipe, checkpoint = reload_run(row.first, store, choose_runtime(device))
    if {"embed", "search"}.isdisjoint(recipe.method_type.abilities):
        raise GeobenchError(f"{recipe.name} is {recipe.method_type.described_as}. Locating needs a cross-view run.")
    queries = [Sample(str(file), query_view, "", file) for file in files]
    candidates = _read_gallery(Path(gallery).expanduser(), gallery_view)
    positions = np.array([sample.coordinates for sample in candidates if sample.coordinates])

    inputs, found = HiddenInputs(recipe, store), {}
    index, recipe = ImageIndex(store.file_index), replace(recipe, revision=inputs.revision)
    model = (
        FittedModel.of(recipe, checkpoint, index, store.cache)
        if inputs.is_known
        else FittedModel(recipe, checkpoint.weights, index)
    )
    with inputs.watching():
        for rows, block in model.search(queries, candidates):
            for number, scores, columns in zip(rows, block, best_columns(block, top), strict=True):
                found[number] = [
                    _match(queries[number], rank, candidates[column], float(scores[column]), positions)
                    for rank, column in enumerate(columns, 1)
                ]
    matches = [found[number] for number in range(len(queries))]
    if to is not None:
        _draw(matches, Path(to).expanduser(), f"Best matches under {row.name}")
    return [match for own in matches for match in own]


def _read_gallery(source: Path, view: str) -> list[Sample]:
    """A folder of images, a table of them, or a folder with such a table. Of a manifest, the satellite rows."""
    if not source.exists():
        raise GeobenchError(f"The gallery {source} does not exist.")
    tables = [source] if source.is_file() else table_files(source)
    if len(tables) > 1:
        raise GeobenchError(f"Both {tables[0]} and {tables[1]} could list the gallery. Give one as --gallery.")
    if tables:
        finder = ImageFinder(tables[0].parent)
        rows = [row for row in read_table(tables[0], IMAGE_COLUMNS).rows if view_of(row, "satellite") == "satellite"]
        listed = [(finder.find(row), row.cells.get("place", ""), coordinates_of(row)) for row in rows]
    else:
        listed = [(file, "" if file.parent == source else file.parent.name, None) for file in images_below(source)]
    if not listed:
        raise GeobenchError(f"There are no gallery images in {source}.")
    samples = {file: Sample(str(file), view, place or file.stem, file, coordinates=at) for file, place, at in listed}
    return list(samples.values())


def _match(query: Sample, rank: int, found: Sample, similarity: float, positions: NDArray[np.float64]) -> Match:
    latitude, longitude = found.coordinates or (None, None)
    metres = metres_between(np.array(found.coordinates), positions) if found.coordinates else np.zeros(0)
    spacing = float(metres[metres > 0].min()) if (metres > 0).any() else None
    return Match(query.id, rank, found.id, found.place, similarity, latitude, longitude, spacing)


def _draw(matches: Sequence[Sequence[Match]], file: Path, title: str) -> None:
    tiles = []
    for own in matches[:MOST_DRAWN_PHOTOS]:
        tiles.append((own[0].photo, Path(own[0].photo).name))
        for match in own[:MOST_DRAWN_MATCHES]:
            position = "" if match.latitude is None else f"\n{match.latitude:.5f}, {match.longitude:.5f}"
            tiles.append((match.image, f"{match.rank}: {match.place} ({match.similarity:.2f}){position}"))
    with figures.style(), atomic_write(file) as stream:
        figure, axes = figures.panels(len(tiles), 1 + len(matches[0][:MOST_DRAWN_MATCHES]), 1.8, 2)
        for panel, (path, text) in zip(axes, tiles, strict=True):
            figures.show(panel, PerturbedSample(Sample(path, "", "", Path(path))).read(256), text)
        stream.write(figures.finish(figure, "matches", title, "", file.suffix.lower()[1:]).content)
