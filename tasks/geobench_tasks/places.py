"""Your own drone and satellite images: a folder for each place, or a manifest."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pydantic import Field

from geobench.api import Dataset, GeobenchError, Sample, Split, find_folder
from geobench.api.tables import IMAGE_COLUMNS, ImageFinder, TextTable, coordinates_of, read_table, table_files, view_of
from geobench_tasks.photos import TableConfig, only_table
from geobench_tasks.place_folders import DIRECTIONS, read_places

_VIEWS = ("satellite", "drone")
_ROLES = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
    "query": "query",
    "gallery": "gallery",
}
_FOLDERS = {"": None, "train/": "train", "test/": "test", "test/query_": "query", "test/gallery_": "gallery"}

Listed = tuple[Sample, str | None]
"""A sample and its role, if that is given."""


class PlacesConfig(TableConfig):
    train_share: float = Field(0.5, ge=0, lt=1)
    """Of the places, where the data gives no split."""


class Places(Dataset):
    """Folders `[train/ or test/]<view>/<place>/`, or a table with the columns path, place, view and split.

    A `test` image is both a query and in the gallery; `query` and `gallery` make it only one. The columns latitude and
    longitude are optional. Beside folders, a table of place, latitude and longitude gives them.
    """

    config: PlacesConfig
    folders = ("places",)
    reads_table = True
    how_to_get = "Arrange your images as drone/<place>/ and satellite/<place>/, or list them in a CSV manifest."

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return bool(_view_folders(folder) or table_files(folder))

    @cached_property
    def _samples(self) -> list[Listed]:
        listed = sorted(self._read(), key=lambda item: (item[0].id, item[1] or ""))
        places = {sample.place for sample, role in listed if role is None}
        shuffled = sorted(places, key=lambda place: hashlib.sha256(place.encode()).digest())
        trained = set(shuffled[: int(self.config.train_share * len(places))])
        return [(sample, role or ("train" if sample.place in trained else "test")) for sample, role in listed]

    def _read(self) -> Iterator[Listed]:
        folders = {} if self.root.is_file() else _view_folders(self.root)
        has_table = self.config.table or not folders or table_files(self.root)
        table = read_table(only_table(self.root, self.config.table), ("place",)) if has_table else None
        if table and any(column in table.titles for column in IMAGE_COLUMNS):
            yield from _read_manifest(table)
            return
        if not folders:
            raise GeobenchError(f"The manifest in {self.root} needs a column named path.")
        positions = {row.cells["place"]: coordinates_of(row) for row in table.rows} if table else {}
        samples = [
            (replace(sample, coordinates=positions.get(sample.place), ignore_exif=False), role)
            for folder, (view, role) in folders.items()
            for sample in read_places(self.root, folder, view, digits=None)
        ]
        if any(positions.values()) and (lost := [s for s, role in samples if role != "train" and not s.coordinates]):
            raise GeobenchError(f"The table in {self.root} has no coordinates for the place {lost[0].place!r}.")
        yield from samples

    def _select(self, view: str, *roles: str) -> list[Sample]:
        return list({s.id: s for s, role in self._samples if s.view == view and role in roles}.values())

    def train(self) -> list[Sample]:
        return [sample for view in _VIEWS for sample in self._select(view, "train")]

    def test(self) -> dict[str, Split]:
        splits = {}
        for name, (query_view, gallery_view) in DIRECTIONS.items():
            queries, gallery = self._select(query_view, "test", "query"), self._select(gallery_view, "test", "gallery")
            if query_view == "satellite":  # a tile that no drone flew over is a distractor, not a query
                flown = {sample.place for sample in gallery}
                queries = [sample for sample in queries if sample.place in flown]
            if queries and gallery:
                splits[name] = Split(queries, gallery)
        if not splits:
            raise GeobenchError(f"{self.root} has no test images of both views.")
        return splits


def _view_folders(root: Path) -> dict[str, tuple[str, str | None]]:
    folders = {prefix + view: (view, role) for prefix, role in _FOLDERS.items() for view in _VIEWS}
    return {folder: kind for folder, kind in folders.items() if find_folder(root, folder)}


def _read_manifest(table: TextTable) -> Iterator[Listed]:
    finder, positions = ImageFinder(table.file.parent), [*map(coordinates_of, table.rows)]
    seen: dict[str, Sample] = {}
    located = any(positions)
    for row, position in zip(table.rows, positions, strict=True):
        if not row.cells["place"]:
            raise row.error("the place is empty.")
        if (split := row.cells.get("split")) is not None and split.casefold() not in _ROLES:
            raise row.error(f"the split is {split!r}, and must be train, test, query or gallery.")
        path, role = finder.find(row), split and _ROLES[split.casefold()]
        sample = Sample(finder.name(path), view_of(row), row.cells["place"], path, coordinates=position)
        if seen.setdefault(sample.id, sample) != sample:
            raise row.error(f"{sample.id} stands in an earlier line with another place, view or position.")
        if role != "train" and located and not position:
            raise row.error("its coordinates are empty, but other lines have some. Give them for every test image.")
        yield sample, role
    finder.report_unlisted({sample.path for sample in seen.values() if sample.path})
