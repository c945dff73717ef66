"""`geobench score`: files of query and gallery embeddings, as the field's scripts write them."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from geobench.api import Embeddings, GeobenchError, Model, Role, Sample, Similarities, Split
from geobench.api.dataset import Indices
from geobench.api.errors import first_line
from geobench.api.method import LONGEST_EMBEDDING
from geobench.commands import command
from geobench.engine.ranking import dot_products
from geobench.results.record import CLEAN, Score
from geobench.results.scores import describe_protocol, summarise
from geobench.results.store import PathLike

log = logging.getLogger(__name__)

_KEYS = ("query_f", "query_label", "gallery_f", "gallery_label")


@command()
def score(file: PathLike, *, protocol: str = "retrieval") -> list[Score]:
    """Score the `query_f`, `query_label`, `gallery_f` and `gallery_label` of an `.npz` or `.mat` file.

    Rows are ranked by dot product as they are, and gallery label -1 is junk, as in the official scorer.
    """
    arrays = _read(path := Path(file).expanduser())
    if missing := [key for key in _KEYS if key not in arrays]:
        raise GeobenchError(f"{path} lacks {', '.join(missing)}. It needs the arrays {', '.join(_KEYS)}.")
    query_places, gallery_places = (_places(arrays, role, path) for role in ("query", "gallery"))
    if (query_places.dtype.kind == "U") != (gallery_places.dtype.kind == "U"):
        raise GeobenchError(f"In {path}, one of query_label and gallery_label is text and the other numbers.")
    model, split = stored_split(arrays["query_f"], query_places, arrays["gallery_f"], gallery_places)
    scorer, info = describe_protocol(protocol)
    if set(scorer.needs).isdisjoint(model.abilities):
        raise GeobenchError(f"The protocol {protocol} does not score embeddings.")
    outcomes = scorer.evaluate(model, split)
    if junk := len(split.ignored.get(split.queries[0].id, ())):
        log.warning(
            "%d gallery images are already marked as junk (label -1) and do not compete. "
            "If they are distractors, these scores are not those of the official protocol.",
            junk,
        )
    if unmatched := sum(not len(answers.right) for answers in split.answers()):
        log.warning("%d queries have no match in the gallery. They score zero.", unmatched)
    summary = summarise(scorer, info, {("query2gallery", CLEAN): outcomes})
    return summary.scores + summary.position_errors


@dataclass(frozen=True)
class _StoredEmbeddings:
    """As much of a `Model` as rows in a file can be. A sample's id is the number of its row."""

    rows: Mapping[str, Embeddings]
    abilities = ("embed",)

    def embed(self, samples: Sequence[Sample], role: Role = "query") -> Embeddings:
        rows, wanted = self.rows[samples[0].view], [int(sample.id) for sample in samples]
        return rows if wanted == list(range(len(rows))) else rows[wanted]

    def search(self, queries: Sequence[Sample], gallery: Sequence[Sample]) -> Iterator[tuple[Indices, Similarities]]:
        return dot_products(self.embed(queries), self.embed(gallery))


def stored_split(
    queries: NDArray[Any], query_places: NDArray[Any], gallery: NDArray[Any], gallery_places: NDArray[Any]
) -> tuple[Model, Split]:
    # Places are numbered in their own order, which decides the resamples.
    _, numbers = np.unique(np.concatenate([query_places, gallery_places]), return_inverse=True)
    asked, shown = (
        [Sample(str(row), role, f"{number:010d}") for row, number in enumerate(own.tolist())]
        for role, own in zip(("query", "gallery"), np.split(numbers, [len(query_places)]), strict=True)
    )
    junk = [str(row) for row in np.flatnonzero(gallery_places == ("-1" if gallery_places.dtype.kind == "U" else -1))]
    model = _StoredEmbeddings({"query": _checked(queries, "query"), "gallery": _checked(gallery, "gallery")})
    return cast(Model, model), Split(asked, shown, ignored={query.id: junk for query in asked if junk})


def _checked(descriptors: NDArray[Any], role: str) -> Embeddings:
    if descriptors.ndim != 2 or not descriptors.size:
        raise GeobenchError(f"The {role} descriptors have shape {descriptors.shape}; give one row for each image.")
    with np.errstate(over="ignore", invalid="ignore"):
        descriptors = np.ascontiguousarray(descriptors, np.float32)
        suspects = np.flatnonzero(~np.isfinite(descriptors.sum(axis=1)))
    if broken := [row for row in suspects if not np.isfinite(descriptors[row]).all()]:
        raise GeobenchError(
            f"{len(broken)} {role} descriptors hold NaN or infinity, the first in row {broken[0]}. "
            "They cannot be ranked; check the model that made them."
        )
    return descriptors


def _read(path: Path) -> dict[str, NDArray[Any]]:
    if path.suffix.lower() not in (".npz", ".mat"):
        raise GeobenchError(f"{path} must be an .npz or .mat file.")
    try:
        with path.open("rb") as file:
            if path.suffix.lower() == ".mat":
                import h5py

                if h5py.is_hdf5(path):  # MATLAB's version 7.3
                    with h5py.File(file) as archive:
                        _check_sizes({key: archive[key].shape[::-1] for key in _KEYS if key in archive})
                        return {key: _matlab_array(archive[key]) for key in _KEYS if key in archive}
                from scipy.io import loadmat, whosmat

                _check_sizes({name: shape for name, shape, _ in whosmat(file)})
                return loadmat(file, variable_names=_KEYS)
            with np.load(file) as archive:
                _check_sizes({key: _stored_shape(archive, key) for key in _KEYS if key in archive})
                return {key: archive[key] for key in _KEYS if key in archive}
    except Exception as error:  # each reader has its own errors for a file that is not its format
        raise GeobenchError(f"Cannot read {path}: {first_line(error)}") from error


def _matlab_array(stored: Any) -> NDArray[Any]:
    if stored.is_virtual or stored.external:
        raise ValueError(f"{stored.name} lies in another file")
    values, kind = stored[()].T, stored.attrs.get("MATLAB_class")
    if kind == b"cell":
        return np.concatenate([_matlab_array(stored.file[cell]).ravel() for cell in values.ravel()])
    return np.array(["".join(map(chr, row)) for row in values]) if kind == b"char" else values


def _stored_shape(archive: Any, key: str) -> tuple[int, ...]:
    with archive.zip.open(f"{key}.npy") as member:
        is_old = np.lib.format.read_magic(member) == (1, 0)
        return (np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0)(member)[0]


def _check_sizes(shapes: dict[str, tuple[int, ...]]) -> None:
    for key in ("query_f", "gallery_f"):
        if (size := math.prod(shapes.get(key, ())[1:])) > LONGEST_EMBEDDING:
            raise ValueError(f"a row of {key} has {size:,} values, past the limit of {LONGEST_EMBEDDING:,}.")


def _places(arrays: dict[str, NDArray[Any]], role: str, path: Path) -> NDArray[Any]:
    descriptors, places = arrays[f"{role}_f"], arrays[f"{role}_label"].ravel()
    if descriptors.ndim != 2 or descriptors.dtype.kind not in "biuf":
        raise GeobenchError(f"In {path}, {role}_f must be a matrix of numbers with one row for each image.")
    if len(places) != len(descriptors):
        raise GeobenchError(f"In {path}, {role}_f has {len(descriptors)} rows but {role}_label {len(places)} labels.")
    if places.dtype.hasobject:  # a cell array
        places = np.array([np.ravel(cell)[0] if np.size(cell) else "" for cell in places])
    if places.dtype.kind in "SU":
        return np.strings.rstrip(places.astype(str))  # MATLAB pads text to one length
    if places.dtype.kind not in "iuf" or np.isnan(places).any():
        raise GeobenchError(f"In {path}, {role}_label must hold a number or a text for each image.")
    return places
