"""`geobench locate`."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from geobench.api import GeobenchError, Location, Model, Sample, images_below
from geobench.api.folders import IMAGE_SUFFIXES, image_paths
from geobench.commands import command
from geobench.commands.chosen_model import ChosenModel
from geobench.engine.files import atomic_write, require_output_fits
from geobench.engine.images import PerturbedSample
from geobench.engine.metadata import read_metadata
from geobench.engine.ranking import best_columns, metres_between
from geobench.engine.threads import map_quick
from geobench.registry import MethodName
from geobench.reports.locations import FORMATS, LocatedPhoto, write_locations
from geobench.results.store import PathLike, RunName, Store, optional_path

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


Photos = PathLike | Iterable[PathLike]


@overload
def locate(photos: Photos, *, map: PathLike, **options: Any) -> list[LocatedPhoto]: ...
@overload
def locate(photos: Photos, *, gallery: PathLike, **options: Any) -> list[Match]: ...
@command()  # type: ignore[misc]
def locate(
    photos: Photos,
    *,
    map: PathLike | None = None,
    gallery: PathLike | None = None,
    method: "MethodName | None" = None,
    run: RunName | None = None,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    top: int = 5,
    to: PathLike | None = None,
    task: str | None = None,
    out: PathLike | None = None,
    device: str | None = None,
) -> list[LocatedPhoto] | list[Match]:
    """Where each photo lies on a `map`, or the `top` most similar images of a `gallery`.

    The model is a `method` that needs no training, by default `aligned`, or that of a finished `run`. A map is a
    georeferenced file or a folder of such tiles, and `to` is then a .png, .csv or .geojson file. A gallery is a folder
    of images or a table of their path, latitude and longitude, and `to` a picture. What is computed from the map or
    the gallery is cached in `out`.
    """
    if (map is None) == (gallery is None):
        raise GeobenchError(
            "Give either --map, with a georeferenced file or folder, or --gallery, with images to rank."
        )
    if top < 1:
        raise GeobenchError("top must be at least 1.")
    file, files = optional_path(to), image_paths(photos)
    require_output_fits(file, FORMATS if gallery is None else FORMATS[:3], (*files, Path(map or files[0])))
    chosen = ChosenModel(Store(out), method, run, task, preset, settings, device)
    if gallery is not None:
        return _in_gallery(chosen, files, Path(gallery).expanduser(), top, file)
    return _on_map(chosen, files, Path(map or "").expanduser(), file)


def _on_map(chosen: ChosenModel, files: list[Path], source: Path, to: Path | None) -> list[LocatedPhoto]:
    from geobench.engine.maps import map_files  # GDAL is slow to import

    tiles, metadata = map_files(source), [*map_quick(read_metadata, files)]
    indexed = chosen.index.map(tiles)
    queries = [
        Sample(str(file), chosen.views[0], "", file, priors=own.priors)
        for file, own in zip(files, metadata, strict=True)
    ]
    chosen.index.choose_scales(queries, chosen.scalings)
    asked = [image.key for image in chosen.index.images(queries)], indexed.fingerprint
    answers = chosen.answer(asked, ("locate", "embed", "search"), lambda model: model.locate(queries, tiles))
    located = []
    for query, own, location in zip(queries, metadata, starmap(Location, answers), strict=True):
        position, truth = np.array(location[:2], float), own.ground_position
        error = float(metres_between(position, np.array(truth))) if truth and location.latitude is not None else None
        footprint = [(latitude, longitude) for latitude, longitude in location.footprint]
        located.append(LocatedPhoto(query.id, *location[:5], error, footprint))
    if to:
        write_locations(located, indexed.geo, to, f"{chosen.name} on {source.name}")
    return located


def _in_gallery(chosen: ChosenModel, files: list[Path], source: Path, top: int, to: Path | None) -> list[Match]:
    queries = [Sample(str(file), chosen.views[0], "", file) for file in files]
    gallery, index = _read_gallery(source, chosen.views[1]), chosen.index
    positions = np.array([sample.coordinates for sample in gallery if sample.coordinates])
    index.choose_scales([*queries, *gallery], chosen.scalings)

    def search(model: Model) -> list[list[tuple[int, float]]]:
        best = [list[tuple[int, float]]() for _ in queries]
        for rows, block in model.search(queries, gallery):
            for row, scores, columns in zip(rows, block, best_columns(block, top), strict=True):
                best[row] = [*zip(columns.tolist(), scores[columns].tolist(), strict=True)]
        return best

    images = index.images([*queries, *gallery])
    best = chosen.answer(([image.key for image in images], len(queries), top), ("embed", "search"), search)
    matches = [
        [_match(query, rank, gallery[column], score, positions) for rank, (column, score) in enumerate(own, 1)]
        for query, own in zip(queries, best, strict=True)
    ]
    if to:
        _draw(matches, images, to, f"Best matches under {chosen.name}")
    return [match for own in matches for match in own]


def _read_gallery(source: Path, view: str) -> list[Sample]:
    """A folder of images, a table of them, or a folder with such a table. Of a manifest, the satellite rows."""
    if not source.exists():
        raise GeobenchError(f"The gallery {source} does not exist.")
    if source.name.lower().endswith(IMAGE_SUFFIXES) and source.is_file():
        raise GeobenchError(
            f"The gallery {source} is one image. Pass a map as --map; a gallery is a map that has been cut into tiles."
        )
    if (listed := _listed_tiles(source)) is None:
        listed = [(file, "" if file.parent == source else file.parent.name, None) for file in images_below(source)]
    if not listed:
        raise GeobenchError(f"There are no gallery images in {source}.")
    samples = {file: Sample(str(file), view, place or file.stem, file, coordinates=at) for file, place, at in listed}
    return list(samples.values())


def _listed_tiles(source: Path) -> list[tuple[Path, str, tuple[float, float] | None]] | None:
    # pandas is slow to import.
    from geobench.api.coordinates import take_positions
    from geobench.api.manifests import IMAGES, PLACES, ImageFinder, take_views
    from geobench.api.tables import Table, tables_in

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
    from geobench.engine import figures  # matplotlib is slow to import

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
