"""`geobench locate`."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from geobench.api import Classifier, Descriptors, GeobenchError, Sample
from geobench.commands.embed import image_paths
from geobench.engine.devices import choose_runtime
from geobench.engine.files import atomic_write
from geobench.engine.images import PerturbedSample
from geobench.pipeline.data import make_listing
from geobench.pipeline.embedding import pictures_of
from geobench.pipeline.evaluation import Evaluator
from geobench.pipeline.galleries import read_gallery
from geobench.pipeline.reloading import reload_run
from geobench.pipeline.stopwatch import Stopwatch
from geobench.protocols.localisation import metres_between
from geobench.protocols.ranking import best_columns, score_blocks
from geobench.reports.entries import find_entry
from geobench.reports.figures import sheets
from geobench.reports.figures.canvas import style
from geobench.results.file_index import inspect_files
from geobench.results.lookup import RunName
from geobench.results.pictures import Tile
from geobench.results.store import PathLike, Store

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
    photos and their matches are drawn into that PNG or JPEG file. The gallery's descriptors are cached in `out`.
    """
    if top < 1:
        raise GeobenchError("top must be at least 1.")
    if to is not None and Path(to).suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise GeobenchError(f"The picture {to} must end in .png or .jpg.")
    files = image_paths([photos] if isinstance(photos, str | os.PathLike) else photos)
    queries, candidates = [Sample(str(f), "drone", "", f) for f in files], read_gallery(Path(gallery).expanduser())
    store = Store(out)
    entry = find_entry(store, run, task)
    recipe, checkpoint = reload_run(entry.first, store, choose_runtime(device))
    if issubclass(recipe.method_type, Classifier):
        raise GeobenchError(f"{recipe.name} is a classifier. Locating needs a cross-view run.")
    embedder = Evaluator(recipe, checkpoint, store, Stopwatch()).embedder

    def describe(samples: Sequence[Sample], title: str) -> Descriptors:
        facts = inspect_files((sample.path for sample in samples if sample.path), store.file_index)
        return embedder.embed(pictures_of(make_listing(samples, facts)), title)

    positions = np.array([sample.coordinates for sample in candidates if sample.coordinates])
    matches = []
    for block in score_blocks(describe(queries, "Photos"), describe(candidates, "Gallery")):
        best = best_columns(block.scores, [np.zeros(0, np.intp)] * len(block.scores), top)
        for query, scores, columns in zip(queries[block.rows], block.scores, best, strict=True):
            matches += [
                _match(query, rank, candidates[c], float(scores[c]), positions) for rank, c in enumerate(columns, 1)
            ]
    if to is not None:
        _draw(matches, Path(to).expanduser(), f"Best matches under {entry.name}")
    return matches


def _match(query: Sample, rank: int, found: Sample, similarity: float, positions: NDArray[np.float64]) -> Match:
    latitude, longitude = found.coordinates or (None, None)
    metres = metres_between(np.array(found.coordinates), positions) if found.coordinates else np.zeros(0)
    spacing = float(metres[metres > 0].min()) if (metres > 0).any() else None
    return Match(query.id, rank, found.id, found.place, similarity, latitude, longitude, spacing)


def _draw(matches: Sequence[Match], file: Path, title: str) -> None:
    def tile(path: str, text: str) -> Tile:
        return Tile(text, PerturbedSample(Sample(path, "", "", Path(path))).read(256))

    rows: list[list[Tile]] = []
    for match in (match for match in matches if match.rank <= MOST_DRAWN_MATCHES):
        if match.rank == 1:
            if len(rows) == MOST_DRAWN_PHOTOS:
                break
            rows.append([tile(match.photo, Path(match.photo).name)])
        position = "" if match.latitude is None else f"\n{match.latitude:.5f}, {match.longitude:.5f}"
        rows[-1].append(tile(match.image, f"{match.rank}: {match.place} ({match.similarity:.2f}){position}"))
    with style(), atomic_write(file) as stream:
        stream.write(sheets.grid(rows, title, file.suffix.lower()[1:]).content)
