"""Finds a download on disk."""

import os
from pathlib import Path

from geobench.api import Dataset, GeobenchError, subfolders
from geobench.tasks import Task

_MOST_WRAPPING_FOLDERS = 3


def find_root(task: Task, kind: type[Dataset], given: Path | None) -> Path:
    if not kind.folders:
        return given or Path()
    start = given or (Path(home).expanduser() if (home := os.environ.get("GEOBENCH_DATA")) else None)
    if start is None:
        problem = f"The task {task.name} needs data, and neither --data nor GEOBENCH_DATA is set."
    elif start.is_file() and kind.reads_table:
        return start.absolute()
    elif not start.is_dir():
        problem = f"The data folder {start} does not exist, or is a file."
    elif root := _look_inside(start.absolute(), kind, may_guess=given is not None):
        return root
    else:
        problem = f"{start} does not hold the data of {task.name}."
    raise GeobenchError(
        f"{problem}\n{kind.how_to_get}\nThen pass --data FOLDER, or put it at $GEOBENCH_DATA/{kind.folders[0]}."
    )


def _look_inside(folder: Path, kind: type[Dataset], may_guess: bool) -> Path | None:
    """Go down through folders that have the dataset's name or, once it is clear what is meant, stand alone."""
    names = [name.lower() for name in kind.folders]
    for _ in range(_MOST_WRAPPING_FOLDERS + 1):
        children = subfolders(folder)
        named = [child for child in children if child.name.lower() in names]
        if (may_guess or not named) and kind.recognises(folder):
            return folder
        candidates = named or (children if may_guess else [])
        if len(named) > 1:
            raise GeobenchError(f"Both {named[0]} and {named[1]} could be the data. Choose one with --data.")
        if len(candidates) != 1:
            break
        folder, may_guess = candidates[0], True
    return None
