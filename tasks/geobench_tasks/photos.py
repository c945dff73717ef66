"""Any folder of photos with a table of labels."""

import hashlib
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import field_validator

from geobench.api import Config, Dataset, GeobenchError, Sample, Split, find_folder, subfolders
from geobench.api.manifests import IMAGES, split_named_by
from geobench.api.tables import KeyColumn, tables_in, without_garbage_collection
from geobench_tasks.label_table import LabelledPhotos, Spaces, read_label_table

_TABLE_FOLDERS = ("labels", "label", "annotations", "annotation", "metadata")


def _shuffle_key(name: str) -> bytes:
    file = name.rpartition("/")[2]
    stem, _, suffix = file.rpartition(".")
    return hashlib.sha256((stem if stem and suffix else file).casefold().encode()).digest()


def halves(samples: Iterable[Sample]) -> tuple[list[Sample], list[Sample]]:
    """A fixed, random-looking split by file name, in the order of the ids."""
    ordered = sorted(samples, key=lambda sample: sample.id)
    keys = np.array([_shuffle_key(sample.id) for sample in ordered], "S32")
    first, second = np.array_split(keys.argsort(kind="stable"), 2)
    return [ordered[n] for n in np.sort(first).tolist()], [ordered[n] for n in np.sort(second).tolist()]


def find_tables(root: Path, named: str | None, key: KeyColumn) -> list[Path]:
    """One table, one for each split, or all those in a folder of tables."""
    if root.is_file():
        return [root]
    if named and not (root / Path(named).expanduser()).is_dir():
        return [root / Path(named).expanduser()]
    tables = [] if named else tables_in(root, key)
    if len(tables) > 1 and len({split_named_by(table.stem) for table in tables} - {None}) < len(tables):
        raise GeobenchError(
            f"Both {tables[0].name} and {tables[1].name} could be the table in {root}. "
            "Name it with --set task.table=FILE."
        )
    folders = (
        [root / Path(named).expanduser()] if named else filter(None, (find_folder(root, n) for n in _TABLE_FOLDERS))
    )
    if not (tables := tables or next(filter(None, (tables_in(folder, key) for folder in folders)), [])):
        raise GeobenchError(
            f"There is no table with a column named {key.names[0]} in {root / (named or '')}. "
            "Name it with --set task.table=FILE."
        )
    return tables


class TableConfig(Config):
    table: str | None = None
    """The table's file, or a folder of tables, if the data's folder holds several."""


class PhotosConfig(TableConfig):
    labels: str | None = None
    """The column that lists the labels' names, if that is not clear."""
    ignore: tuple[str, ...] = ()
    """Columns to leave out, such as those of 0 and 1 that are no labels."""
    spaces: Spaces = "auto"
    """Whether spaces `separate` the labels of a list, or `join` the words of one name."""

    @field_validator("ignore", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        return value.split(",") if isinstance(value, str) else value


class Photos(Dataset):
    """The table has a column `image`, and either a 0/1 column for each label or one column `labels`.

    A column `split` says train, val or test. Without it, half of the photos are for training.
    """

    config: PhotosConfig
    folders = ("photos",)
    reads_table = True
    how_to_get = "Put your photos in a folder, in any subfolders, with a table of their labels."

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return len(subfolders(folder)) != 1 or bool(tables_in(folder, IMAGES))

    @cached_property
    @without_garbage_collection()
    def _table(self) -> LabelledPhotos:
        config, folder = self.config, self.root.parent if self.root.is_file() else self.root
        tables = find_tables(self.root, config.table, IMAGES)
        return read_label_table(tables, folder, config.labels, config.ignore, config.spaces)

    @cached_property
    @without_garbage_collection()
    def _parts(self) -> dict[str, list[Sample]]:
        _, samples, splits = self._table
        if splits is None:
            return dict(zip(("train", "test"), halves(samples), strict=True))
        return {part: [s for s, split in zip(samples, splits, strict=True) if split == part] for part in set(splits)}

    def labels(self) -> list[str]:
        return self._table.names

    def train(self) -> list[Sample]:
        return self._parts.get("train", [])

    def test(self) -> dict[str, Split]:
        return {"test": Split(self._parts.get("test", []))}

    def validation(self) -> dict[str, Split]:
        return {"photos": Split(self._parts["val"])} if "val" in self._parts else {}
