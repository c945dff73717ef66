"""`geobench locate`."""

import os
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from geobench.api import GeobenchError, Sample, images_below
from geobench.api.coordinates import take_positions
from geobench.api.folders import IMAGE_SUFFIXES, image_paths
from geobench.api.manifests import IMAGES, PLACES, ImageFinder, take_views
from geobench.api.tables import Table, tables_in
from geobench.commands import command, running_methods
from geobench.engine import figures
from geobench.engine.files import atomic_write
from geobench.engine.images import PerturbedSample
from geobench.engine.ranking import best_columns, metres_between
from geobench.pipeline.image_index import ImageIndex
from geobench.reports.rows import find_row
from geobench.results.record import Record
from geobench.results.shortcuts import Shortcut, checkpoint_stamps
from geobench.results.store import PathLike, RunName, Store
from geobench.tasks import ImageSettings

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


@command()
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
    queries = [Sample(str(file), query_view, "", file) for file in files]
    candidates = _read_gallery(Path(gallery).expanduser(), gallery_view)
    positions = np.array([sample.coordinates for sample in candidates if sample.coordinates])
    index = ImageIndex(store.file_index, settings=ImageSettings(**row.first.task.images))
    index.choose_scales([*queries, *candidates], row.first.data.scalings)

    shown = [image.key for image in index.images(queries)], [image.key for image in index.images(candidates)]
    shortcut = Shortcut(
        store, row.first.id, row.first.weights.digest, store.sources(row.first).model_dump_json(), shown, top, device
    )
    best = shortcut.recall() or _search(row.first, store, index, queries, candidates, top, device, shortcut)
    matches = [
        [_match(query, rank, candidates[column], score, positions) for rank, (column, score) in enumerate(own, 1)]
        for query, own in zip(queries, best, strict=True)
    ]
    if to is not None:
        _draw(matches, index.images([*queries, *candidates]), Path(to).expanduser(), f"Best matches under {row.name}")
    return [match for own in matches for match in own]


@running_methods()
def _search(
    record: Record,
    store: Store,
    index: ImageIndex,
    queries: list[Sample],
    gallery: list[Sample],
    top: int,
    device: str | None,
    shortcut: Shortcut,
) -> list[list[tuple[int, float]]]:
    """For each query, the best positions in the gallery with their similarities."""
    from geobench.engine.devices import choose_runtime
    from geobench.pipeline.fitting import reload_run
    from geobench.pipeline.hidden_inputs import HiddenInputs
    from geobench.pipeline.model import FittedModel

    read = checkpoint_stamps(store.checkpoint_of(record))
    recipe, checkpoint = reload_run(record, store, choose_runtime(device))
    if {"embed", "search"}.isdisjoint(recipe.method_type.abilities):
        raise GeobenchError(f"{recipe.name} is {recipe.method_type.described_as}. Locating needs a cross-view run.")
    inputs, is_writable = HiddenInputs(recipe, store), os.access(store.root, os.W_OK) or not store.root.exists()
    recipe, best = replace(recipe, revision=inputs.revision), [list[tuple[int, float]]() for _ in queries]
    model = (
        FittedModel.of(recipe, checkpoint, index, store.cache)
        if inputs.is_known and is_writable
        else FittedModel(recipe, checkpoint.weights, index)
    )
    with inputs.watching() if is_writable else nullcontext():
        for rows, block in model.search(queries, gallery):
            for row, scores, columns in zip(rows, block, best_columns(block, top), strict=True):
                best[row] = [*zip(columns.tolist(), scores[columns].tolist(), strict=True)]
    if recipe.code.is_released:
        shortcut.keep(best, read | {file.path: file.stamp for file in recipe.files_of("embed")})
    return best


def _read_gallery(source: Path, view: str) -> list[Sample]:
    """A folder of images, a table of them, or a folder with such a table. Of a manifest, the satellite rows."""
    if not source.exists():
        raise GeobenchError(f"The gallery {source} does not exist.")
    if source.name.lower().endswith(IMAGE_SUFFIXES) and source.is_file():
        raise GeobenchError(
            f"The gallery {source} is one image. A map must be cut into tiles first: give their folder, or a table "
            "of path, latitude and longitude."
        )
    if (listed := _listed_tiles(source)) is None:
        listed = [(file, "" if file.parent == source else file.parent.name, None) for file in images_below(source)]
    if not listed:
        raise GeobenchError(f"There are no gallery images in {source}.")
    samples = {file: Sample(str(file), view, place or file.stem, file, coordinates=at) for file, place, at in listed}
    return list(samples.values())


def _listed_tiles(source: Path) -> list[tuple[Path, str, tuple[float, float] | None]] | None:
    if not (tables := [source] if source.is_file() else tables_in(source, IMAGES)):
        return None
    if len(tables) > 1:
        raise GeobenchError(f"Both {tables[0]} and {tables[1]} could list the gallery. Give one as --gallery.")
    table = Table(tables, IMAGES)
    table.keep_rows([view == "satellite" for view in take_views(table, "satellite")])
    places = next((table.take(key, str) for key in table.named(PLACES.names)), [""] * len(table))
    paths = ImageFinder(tables[0].parent).take_images(table)[1]
    positions = take_positions(table, may_be_empty=True)
    table.unused.pop("split", None)
    table.report_unused()
    return [*zip(paths, places, positions, strict=True)]


def _match(query: Sample, rank: int, found: Sample, similarity: float, positions: NDArray[np.float64]) -> Match:
    latitude, longitude = found.coordinates or (None, None)
    metres = metres_between(np.array(found.coordinates), positions) if found.coordinates else np.zeros(0)
    spacing = float(metres[metres > 0].min()) if (metres > 0).any() else None
    return Match(query.id, rank, found.id, found.place, similarity, latitude, longitude, spacing)


def _draw(matches: Sequence[Sequence[Match]], images: Sequence[PerturbedSample], file: Path, title: str) -> None:
    tiles, by_id = [], {image.sample.id: image for image in images}
    for own in matches[:MOST_DRAWN_PHOTOS]:
        tiles.append((own[0].photo, Path(own[0].photo).name))
        for match in own[:MOST_DRAWN_MATCHES]:
            position = "" if match.latitude is None else f"\n{match.latitude:.5f}, {match.longitude:.5f}"
            tiles.append((match.image, f"{match.rank}: {match.place} ({match.similarity:.2f}){position}"))
    with figures.style(), atomic_write(file) as stream:
        figure, axes = figures.panels(len(tiles), 1 + len(matches[0][:MOST_DRAWN_MATCHES]), 1.8, 2)
        for panel, (path, text) in zip(axes, tiles, strict=True):
            figures.show(panel, by_id[path].read(256), text)
        stream.write(figures.finish(figure, "matches", title, "", file.suffix.lower()[1:]).content)
