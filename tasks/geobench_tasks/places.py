"""Your own drone and satellite images: a folder for each place, or a manifest."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import repeat
from pathlib import Path

from pydantic import Field

from geobench.api import Dataset, GeobenchError, Sample, Split, find_folder
from geobench.api.coordinates import take_positions
from geobench.api.manifests import PLACES, ImageFinder, image_column, take_splits, take_views
from geobench.api.tables import Table, tables_in, without_garbage_collection
from geobench_tasks.photos import TableConfig, find_tables
from geobench_tasks.place_folders import DIRECTIONS, read_places

log = logging.getLogger("geobench.tasks")

_VIEWS = ("satellite", "drone")
_ROLES = ("train", "val", "test", "query", "gallery")
_FOLDERS = {
    "": None,
    "train/": "train",
    "val/": "val",
    "test/": "test",
    "test/query_": "query",
    "test/gallery_": "gallery",
}

Listed = tuple[list[Sample], Sequence[str | None]]
"""Samples and their roles, as far as those are given."""


class PlacesConfig(TableConfig):
    train_share: float = Field(0.5, ge=0, lt=1)
    """Of the places, where the data gives no split."""


class Places(Dataset):
    """Folders `[train/, val/ or test/]<view>/<place>/`, or a table with the columns path, place, view and split.

    A `test` image is both a query and in the gallery; `query` and `gallery` make it only one. The columns latitude and
    longitude are optional. Beside folders, a table of place, latitude and longitude gives them.
    """

    config: PlacesConfig
    folders = ("places",)
    reads_table = True
    how_to_get = "Arrange your images as drone/<place>/ and satellite/<place>/, or list them in a CSV manifest."

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return bool(_view_folders(folder) or tables_in(folder, PLACES))

    @cached_property
    @without_garbage_collection()
    def _samples(self) -> dict[tuple[str, str], list[Sample]]:
        """By view and role."""
        samples, roles = self._read()
        if "val" in roles and {"test", "query", None}.isdisjoint(roles):  # only folders come so
            log.warning("%s has no test folder, so its val folder is scored.", self.root)
            roles = ["test" if role == "val" else role for role in roles]
        places = {sample.place for sample, role in zip(samples, roles, strict=True) if role is None}
        shuffled = sorted(places, key=lambda place: hashlib.sha256(place.encode()).digest())
        trained, grouped = set(shuffled[: int(self.config.train_share * len(places))]), defaultdict(list)
        for sample, role in zip(samples, roles, strict=True):
            grouped[sample.view, role or ("train" if sample.place in trained else "test")].append(sample)
        return grouped

    def _read(self) -> Listed:
        folders, named = {} if self.root.is_file() else _view_folders(self.root), self.config.table
        has_table = named or not folders or tables_in(self.root, PLACES)
        table = Table(files := find_tables(self.root, named, PLACES), PLACES) if has_table else None
        places = _take_places(table) if table is not None else []
        if table is not None and image_column(table, guess=not folders):
            return _read_manifest(table, places, files[0].parent if len(files) == 1 else self.root)
        if not folders:
            raise GeobenchError(f"The manifest in {self.root} needs a column named path.")
        positions = {}
        if table is not None:
            positions = dict(zip(places, take_positions(table, [True] * len(table)), strict=True))
            table.report_unused()
        listed = [
            (replace(sample, coordinates=positions.get(sample.place), ignore_exif=False), role)
            for folder, (view, role) in folders.items()
            for sample in read_places(self.root, folder, view, digits=None)
        ]
        if any(positions.values()) and (lost := [s for s, role in listed if role != "train" and not s.coordinates]):
            raise GeobenchError(
                f"The table in {self.root} has no coordinates, or 0, 0, for the place {lost[0].place!r}."
            )
        return [sample for sample, _ in listed], [role for _, role in listed]

    def _select(self, view: str, *roles: str) -> list[Sample]:
        by_id = {sample.id: sample for role in roles for sample in self._samples.get((view, role), ())}
        return [by_id[name] for name in sorted(by_id)]

    def train(self) -> list[Sample]:
        return [sample for view in _VIEWS for sample in self._select(view, "train")]

    def test(self) -> dict[str, Split]:
        if not (splits := self._directions(("test", "query"), ("test", "gallery"))):
            raise GeobenchError(f"{self.root} has no test images of both views.")
        return splits

    def validation(self) -> dict[str, Split]:
        return self._directions(("val",), ("val",))

    def _directions(self, asked: tuple[str, ...], shown: tuple[str, ...]) -> dict[str, Split]:
        splits, select = {}, cache(self._select)
        for name, (query_view, gallery_view) in DIRECTIONS.items():
            queries, gallery = select(query_view, *asked), select(gallery_view, *shown)
            if query_view == "satellite":  # a tile that no drone flew over is a distractor, not a query
                flown = {sample.place for sample in gallery}
                queries = [sample for sample in queries if sample.place in flown]
            if queries and gallery:
                splits[name] = Split(queries, gallery)
        return splits


def _view_folders(root: Path) -> dict[str, tuple[str, str | None]]:
    folders = {prefix + view: (view, role) for prefix, role in _FOLDERS.items() for view in _VIEWS}
    return {folder: kind for folder, kind in folders.items() if find_folder(root, folder)}


def _take_places(table: Table) -> list[str]:
    return table.take(table.named([*PLACES.names, *PLACES.guesses])[0], str)


def _read_manifest(table: Table, places: list[str], root: Path) -> Listed:
    if "" in places:
        raise table.error(places.index(""), "the place is empty.")
    ids, paths = (finder := ImageFinder(root)).take_images(table)
    views, roles = take_views(table), take_splits(table, _ROLES)
    positions = take_positions(table, [role == "train" for role in roles or ()])
    samples = [*map(Sample, ids, views, places, paths, repeat(None), positions)]
    seen: dict[str, Sample] = {}
    for row, sample in enumerate(samples if len(set(ids)) < len(ids) else ()):
        if seen.setdefault(sample.id, sample) != sample:
            raise table.error(row, f"{sample.id} stands in an earlier line with another place, view or position.")
    table.report_unused()
    finder.report_unlisted()
    return samples, roles or [None] * len(samples)
