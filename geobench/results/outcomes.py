"""The file of a run's per-query outcomes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.npyio import NpzFile

from geobench.api import GeobenchError, Outcomes
from geobench.api.errors import first_line
from geobench.results.cache import save_arrays

if TYPE_CHECKING:
    import pandas as pd

CLEAN = "clean"
_KEPT_ONCE = ("query", "place", "gallery")
"""Outcomes that a condition has only where they differ from the clean ones."""


def save_outcomes(path: Path, outcomes: Mapping[tuple[str, str], Outcomes]) -> None:
    arrays = {
        f"{split}/{condition}/{name}": array
        for (split, condition), part in outcomes.items()
        for name, array in part.items()
        if condition == CLEAN
        or name not in _KEPT_ONCE
        or not np.array_equal(array, outcomes[split, CLEAN].get(name, ()))
    }
    save_arrays(path, arrays, compress=True)


@contextmanager
def open_outcomes(path: Path) -> Iterator[NpzFile]:
    try:
        with path.open("rb") as file, np.load(file) as archive:
            yield archive
    except Exception as error:  # zipfile, zlib and numpy each have their own errors for damage
        raise GeobenchError(f"The per-query outcomes {path} cannot be read ({first_line(error)}).") from error


def read_outcomes(path: Path, split: str, condition: str, only: str | None = None) -> Outcomes:
    with open_outcomes(path) as archive:
        if only:
            return {only: archive[f"{split}/{condition}/{only}"]}
        keys = [key for name in _KEPT_ONCE if (key := f"{split}/{CLEAN}/{name}") in archive]
        keys += [key for key in archive.files if key.rpartition("/")[0] == f"{split}/{condition}"]
        return {key.rpartition("/")[2]: archive[key] for key in keys}


def as_frame(outcomes: Outcomes, count: int) -> "pd.DataFrame":
    """A row for each of `count` queries. The gallery rows in `top` become `retrieved` names, where those were kept."""
    import pandas as pd  # slow to import

    columns = {name: own for name, own in outcomes.items() if name not in ("gallery", "labels", "replicates")}
    columns = {name: own for name, own in columns.items() if not name.startswith("training_")}
    if "gallery" in outcomes and "top" in outcomes:
        columns["retrieved"] = outcomes["gallery"][columns.pop("top")]
    if "labels" in outcomes:
        for name in [name for name, own in columns.items() if own.shape == (count, len(outcomes["labels"]))]:
            columns |= {
                f"{name}: {label}": own for label, own in zip(outcomes["labels"], columns.pop(name).T, strict=True)
            }
    return pd.DataFrame({name: own.tolist() for name, own in columns.items() if own.shape[:1] == (count,)})
