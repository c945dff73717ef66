"""The field's usual layout: a folder for each place."""

import logging
import unicodedata
from pathlib import Path

from geobench.api import GeobenchError, Sample, Split, find_folder, image_files, subfolders

log = logging.getLogger("geobench.tasks")

DIRECTIONS = {"drone2sat": ("drone", "satellite"), "sat2drone": ("satellite", "drone")}
STREET_DIRECTIONS = {"street2sat": ("street", "satellite"), "sat2street": ("satellite", "street")}


def place_name(text: str, digits: int | None) -> str:
    """The official scripts read a folder's name as a number, so 7 and 0007 are one place.

    Without `digits`, it stays text.
    """
    return f"{int(text):0{digits}d}" if digits and text.isdecimal() else unicodedata.normalize("NFC", text)


def read_places(root: Path, relative: str, view: str, inner: str = "", digits: int | None = 4) -> list[Sample]:
    """The samples in `root/relative/<place>/inner/`. Empty place folders are legitimate."""
    folder = required_folder(root, relative)
    if stray := image_files(folder):
        raise GeobenchError(f"{stray[0]} is not in a place's folder, so its place is unknown. Move or remove it.")
    samples = []
    for place_folder in subfolders(folder):
        place = place_name(place_folder.name, digits)
        if inner and any(map(image_files, (place_folder, *subfolders(place_folder)))):
            place_folder = required_folder(place_folder, inner)
        if nested := [child for child in subfolders(place_folder) if image_files(child)]:
            raise GeobenchError(f"{nested[0]} lies one level too deep: images belong in {relative}/<place>/{inner}.")
        samples += [
            Sample(f"{relative}/{place}/{file.name.lower()}", view, place, file, ignore_exif=True)
            for file in image_files(place_folder)
        ]
    return sorted(samples, key=lambda sample: sample.id)


def required_folder(root: Path, relative: str) -> Path:
    if folder := find_folder(root, relative):
        return folder
    raise GeobenchError(f"This run needs the folder {root / relative}, which does not exist.")


def files_by_name(folder: Path) -> dict[str, Path]:
    """What lies directly in `folder`, by its name in lower case."""
    return {file.name.lower(): file for file in folder.iterdir()}


def read_training(root: Path, relative: str, digits: int = 4) -> list[Sample]:
    views = ("satellite", "drone")
    return [sample for view in views for sample in read_places(root, f"{relative}/{view}", view, digits=digits)]


def read_directions(
    root: Path, relative: str, names: tuple[str, ...] = (*DIRECTIONS,), digits: int = 4
) -> dict[str, Split]:
    """Those of the named directions whose `query_<view>` and `gallery_<view>` folders exist."""
    splits, left_out = {}, []
    for name in names:
        views = (DIRECTIONS | STREET_DIRECTIONS)[name]
        folders = {f"{relative}/{role}_{view}": view for role, view in zip(("query", "gallery"), views, strict=True)}
        if absent := [folder for folder in folders if not find_folder(root, folder)]:
            left_out.append(f"{name} needs {' and '.join(absent)}")
        else:
            queries, gallery = (read_places(root, folder, view, digits=digits) for folder, view in folders.items())
            splits[name] = Split(queries, gallery)
    if not splits:
        raise GeobenchError(f"No direction can be tested in {root}: {'; '.join(left_out)}.")
    for reason in left_out:
        log.warning("One direction is not scored: %s.", reason)
    return splits
