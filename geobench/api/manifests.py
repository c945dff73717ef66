"""What the columns of a table of images mean: the file, the view and the split."""

import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

from geobench.api.errors import GeobenchError
from geobench.api.folders import IMAGE_SUFFIXES, walk_images
from geobench.api.tables import KeyColumn, Table, plain_name

log = logging.getLogger(__name__)

_IMAGE_NAMES = """
path image photo file imagepath filepath sourcefile imgpath filename imagename imagefile imagefilename imgname photoname
fname img imagelabel
"""
IMAGES = KeyColumn(
    _IMAGE_NAMES.split(),
    guesses=("imageid", "imgid", "photoid", "fileid", "name", "id", "images", "picture", "tile"),
    holds_images=True,
)
PLACES = KeyColumn(
    ("place",), ("placeid", "placename", "locationid", "location", "site", "siteid", "building", "buildingid")
)
_VIEWS = {"drone": "drone", "uav": "drone", "satellite": "satellite", "sat": "satellite"}
_SPLITS = {
    word: split
    for split, words in {
        "train": "train training trn trainval trainset",
        "val": "val valid validation validate dev valset",
        "test": "test testing tst testset eval evaluation holdout",
        "query": "query queries",
        "gallery": "gallery",
    }.items()
    for word in words.split()
}
_TRUTHS = {"": False, "no": False, "n": False, "false": False, "yes": True, "y": True, "true": True, "x": True}


def truth(cell: str) -> bool | None:
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return _TRUTHS.get(cell.casefold())


def image_column(table: Table, guess: bool = True) -> str | None:
    """Of several with a fitting name, the first whose cells look like images."""
    named = table.named([*IMAGES.names, *(IMAGES.guesses if guess else ())])
    firsts = {key: table.first_cell(key) for key in (*named, *table.unused)}
    with_suffix = [key for key, cell in firsts.items() if cell.lower().endswith(IMAGE_SUFFIXES)]
    worded = [key for key in named if truth(firsts[key]) is None]
    sure = [key for key in worded if key in table.named(IMAGES.names)]
    return next(iter([key for key in named if key in with_suffix] + sure + with_suffix + worded + named), None)


def take_views(table: Table, default: str | None = None) -> list[str]:
    def view(cell: str) -> str:
        if cell.casefold() not in _VIEWS:
            raise ValueError(f"the column view must say drone or satellite, not {cell!r}.")
        return _VIEWS[cell.casefold()]

    others = table.named(("viewtype", "platform", "source", "modality", "domain", "sensor", "type", "kind"))
    for key in table.named(["view"]) or [key for key in others if table.first_cell(key).casefold() in _VIEWS]:
        return table.take(key, view)
    if default is None:
        raise GeobenchError(f"{table.label} needs a column named view, which says drone or satellite.")
    return [default] * len(table)


def split_named_by(name: str) -> str | None:
    """Such as "train" for a file or a sheet called `labels_train`."""
    splits = {_SPLITS[word] for word in re.findall("[a-z]+", name.casefold()) if word in _SPLITS}
    return splits.pop() if len(splits) == 1 else None


def take_splits(table: Table, allowed: Sequence[str] = ("train", "val", "test")) -> list[str] | None:
    """Each row's split, if the table gives one. Where no row is for testing, those for validation are."""
    if (splits := _given_splits(table, allowed)) is None or not (count := splits.count("val")):
        return splits
    if {"test", "query"}.isdisjoint(splits):
        log.warning("%s has no test rows, so its %d val rows are scored.", table.label, count)
        return ["test" if split == "val" else split for split in splits]
    log.warning("The %d val rows of %s neither train nor test. --validation scores them.", count, table.label)
    return splits


def _given_splits(table: Table, allowed: Sequence[str]) -> list[str] | None:
    def split(cell: str) -> str:
        if (found := _SPLITS.get(plain_name(cell), "")) not in allowed:
            raise ValueError(f"the split is {cell!r}, and must be {', '.join(allowed[:-1])} or {allowed[-1]}.")
        return found

    others = table.named(
        ("set", "subset", "partition", "splitname", "datasplit", "dataset", "phase", "stage", "usage", "fold")
    )
    for key in table.named(["split"]) or [key for key in others if plain_name(table.first_cell(key)) in _SPLITS]:
        return table.take(key, split)
    if flags := {key: own for word, own in _SPLITS.items() if own in allowed[:3] for key in table.named([f"is{word}"])}:
        return _flagged_splits(table, flags)
    by_sheet = [split_named_by(sheet.name) for sheet in table.sheets]
    if len(set(by_sheet)) > 1 and set(by_sheet) <= set(allowed):
        return [str(own) for own, sheet in zip(by_sheet, table.sheets, strict=True) for _ in sheet.lines]
    return None


def _flagged_splits(table: Table, flags: dict[str, str]) -> list[str]:
    """From columns such as fastai's `is_valid`."""

    def flag(cell: str) -> bool:
        if (value := truth(cell)) is None:
            raise ValueError(f"{table.titles[key]} is {cell!r}, and must be true or false.")
        return value

    marked: dict[int, str] = {}
    for key, split in flags.items():
        for row in (row for row, is_set in enumerate(table.take(key, flag)) if is_set):
            if marked.setdefault(row, split) != split:
                raise table.error(row, f"it is marked as both {marked[row]} and {split}.")
    log.warning("The split of %s is taken from %s.", table.label, " and ".join(table.titles[key] for key in flags))
    return [marked.get(row, "test" if "train" in flags.values() else "train") for row in range(len(table))]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if name.endswith(IMAGE_SUFFIXES) else name


class ImageFinder:
    """A cell is a path, from the table's folder or absolute, or the end of one. Its case and suffix need not match."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._files = dict.fromkeys(folder + name for folder, names in walk_images(root) for name in names)
        """By their paths from the root."""
        self._listed = set[str]()
        self._by_ending: dict[int, dict[str, list[str]]] = {}

    def take_images(self, table: Table) -> tuple[list[str], list[Path]]:
        """Each row's file, and an id that does not depend on where the folder lies."""
        if (key := image_column(table)) is None:
            raise GeobenchError(f"{table.label} needs a column named path or image.")
        cells, found = table.take(key, str), list[str]()
        for sheet, start, stop in zip(table.sheets, table.starts, table.starts[1:], strict=False):
            folder = Path(os.path.relpath(sheet.file.parent, self._root)).as_posix() + "/"
            base, listed = folder.removeprefix("./"), self._files
            try:
                found.extend(
                    base + cell if base + cell in listed else self._find(cell, base) for cell in cells[start:stop]
                )
            except ValueError as error:
                raise table.error(len(found), str(error)) from None
        folders: dict[str, Path] = {}
        paths = []
        for parent, _, name in (own.rpartition("/") for own in found):
            paths.append((folders.get(parent) or folders.setdefault(parent, self._root / parent)) / name)
        self._listed = set(found)
        return [unicodedata.normalize("NFC", own) for own in found], paths

    def _find(self, cell: str, base: str) -> str:
        if not (base or "." in cell or "/" in cell) and len(files := self._endings(1).get(_folded(cell), [])) == 1:
            return files[0]
        written = cell.replace("\\", "/").removeprefix("file://")
        if base and (beside := self._as_written(base, written)):
            return beside
        parts = [part for part in _folded(written).split("/") if part not in ("", ".")] or [""]
        ending = "/".join(parts)
        files = self._endings(len(parts)).get(_stem(ending), [])
        if exact := self._as_written(base, written):
            return exact
        files = [file for file in files if _folded(file).endswith(ending)] or files
        if len(files) > 1:
            raise ValueError(
                f"{cell!r} could be {self._root / files[0]} or {self._root / files[1]}. Give more of its path."
            )
        if not (files := files or self._moved(parts)):
            raise ValueError(f"there is no image {cell!r} in {self._root}.")
        return files[0]

    def _as_written(self, base: str, written: str) -> str | None:
        path = os.path.join(self._root, base, written)  # noqa: PTH118
        if os.path.isfile(path):  # noqa: PTH113
            inside = path.removeprefix(f"{self._root}/").removeprefix("./")
            return inside if inside in self._files else os.path.relpath(path, self._root).replace(os.sep, "/")
        return None

    def _endings(self, parts: int) -> dict[str, list[str]]:
        if parts not in self._by_ending:
            endings = self._by_ending.setdefault(parts, defaultdict(list))
            for file, folded in zip(self._files, _folded("\0".join(self._files)).split("\0"), strict=False):
                endings["/".join(folded.rpartition(".")[0].rsplit("/", parts)[-parts:])].append(file)
        return self._by_ending[parts]

    @cached_property
    def _folded_files(self) -> dict[str, str]:
        return {_folded(file): file for file in self._files}

    @cached_property
    def _folders(self) -> Collection[str]:
        return {
            part for folder in {file.rpartition("/")[0] for file in self._folded_files} for part in folder.split("/")
        }

    def _moved(self, parts: list[str]) -> list[str]:
        """The table was written elsewhere, so the cell has other folders before a whole path from the root."""
        for start in range(1, len(parts)):
            if file := self._folded_files.get("/".join(parts[start:])):
                return [] if parts[start - 1] in self._folders else [file]
        return []

    def report_unlisted(self) -> None:
        if unlisted := self._files.keys() - self._listed:
            first = self._root / min(unlisted)
            log.warning("%d images, such as %s, are not in the table and are not used.", len(unlisted), first)
