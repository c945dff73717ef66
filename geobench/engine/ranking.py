"""Nearness: similarities in blocks that fit in memory, each row's best columns, and distances on the ground."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from geobench.api import Embeddings, GeobenchError, Similarities
from geobench.api.dataset import Indices
from geobench.engine.geodesy import EARTH_RADIUS

SCORES_PER_BLOCK = 1 << 25  # 128 MiB of float32
FEWEST_QUERIES_PER_BLOCK = 256  # or reading a large gallery again for each block would cost more than the product


def to_unit_length(rows: Embeddings) -> Embeddings:
    """In place. A row of zeros stays, and so does one that is of unit length but for rounding."""
    with np.errstate(over="ignore"):
        unequal = np.flatnonzero(~(abs(np.einsum("ij,ij->i", rows, rows) - 1) < 1e-5))
    for chunk in np.array_split(unequal, 1 + len(unequal) * rows.shape[1] // (1 << 22)):
        exact = rows[chunk].astype(float)
        rows[chunk] = exact / np.linalg.norm(exact, axis=1, keepdims=True).clip(np.finfo(float).tiny)
    return rows


def dot_products(queries: Embeddings, gallery: Embeddings) -> Iterator[tuple[Indices, Similarities]]:
    """Consecutive queries' positions, and their products with the whole gallery."""
    if queries.shape[1] != gallery.shape[1]:
        raise GeobenchError(
            f"Query descriptors have {queries.shape[1]} values and gallery descriptors {gallery.shape[1]}. "
            "Both must come from one model."
        )
    copies, originals = _repeated_rows(gallery)
    step = max(FEWEST_QUERIES_PER_BLOCK, SCORES_PER_BLOCK // len(gallery))
    for start in range(0, len(queries), step):
        with np.errstate(over="ignore", invalid="ignore"):
            scores = queries[start : start + step] @ gallery.T
        if not np.isfinite(scores).all():
            raise GeobenchError("The descriptors are so large that their dot products overflow. Normalise them.")
        # BLAS may round equal rows differently by position, which would decide a tie by luck.
        scores[:, copies] = scores[:, originals]
        yield np.arange(start, start + len(scores)), scores


def _repeated_rows(matrix: Embeddings) -> tuple[list[int], list[int]]:
    """The rows that repeat an earlier row, and the row that each repeats."""
    checksums = matrix.view(np.uint32).sum(axis=1, dtype=np.uint32)
    _, group, sizes = np.unique(checksums, return_inverse=True, return_counts=True)
    first_seen: dict[bytes, int] = {}
    copies, originals = [], []
    for row in np.flatnonzero(sizes[group] > 1).tolist():
        original = first_seen.setdefault(hashlib.sha256(matrix[row].data).digest(), row)
        if original != row:
            copies.append(row)
            originals.append(original)
    return copies, originals


def best_columns(scores: Similarities, count: int, last_in_ties: Sequence[Indices] = ()) -> Indices:
    """Each row's `count` best columns, best first. In a tie the earlier leads, but its `last_in_ties` trail."""
    count = min(count, scores.shape[1])
    threshold = np.partition(scores, -count, axis=1)[:, -count, None]
    rows, columns = np.divmod(np.flatnonzero(scores >= threshold), scores.shape[1])
    trails = np.zeros(scores.shape, bool)
    if last_in_ties:
        trails[np.repeat(np.arange(len(scores)), [*map(len, last_in_ties)]), np.concatenate(last_in_ties)] = True
    order = np.lexsort((trails[rows, columns], -scores[rows, columns], rows))
    return columns[order][np.searchsorted(rows, np.arange(len(scores)))[:, None] + np.arange(count)]


def metres_between(first: NDArray[np.float64], second: NDArray[np.float64]) -> NDArray[np.float64]:
    """By the haversine formula. Latitude and longitude, in degrees, are on the last axis."""
    first, second = np.radians(first), np.radians(second)
    north, east = np.moveaxis(np.sin((second - first) / 2) ** 2, -1, 0)
    haversine = north + np.cos(first[..., 0]) * np.cos(second[..., 0]) * east
    return 2 * EARTH_RADIUS * np.arcsin(np.sqrt(haversine.clip(max=1)))
