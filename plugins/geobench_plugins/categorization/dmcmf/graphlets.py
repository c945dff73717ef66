"""Graphlets: short random walks over adjacent patches, and the vectors that stand for them."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from torch import Tensor
from torch.nn import functional as F

from geobench.api import Features
from geobench_plugins.categorization.dmcmf.proposals import Boxes, centres

Layout = Literal["stacked", "pooled"]
Walk = tuple[int, ...]
_LEVELS = (1, 3)


def adjacency(boxes: Boxes) -> NDArray[np.bool_]:
    """A patch lives in the cell that holds its centre, on the level whose cells are about its size.

    Patches are adjacent if their cells touch and their levels differ by at most one. A lone one joins its nearest.
    """
    middles = centres(boxes)
    level = np.floor(-np.log2((boxes[:, 2:] - boxes[:, :2]).max(axis=1)) + 1e-4).clip(*_LEVELS)
    side = 0.5 ** level[:, None]
    start = np.floor(middles / side) * side
    reaches = (start[:, None] <= (start + side)[None]).all(axis=2)
    adjacent = reaches & reaches.T & (abs(level[:, None] - level) <= 1)
    np.fill_diagonal(adjacent, False)
    if len(boxes) > 1 and len(lone := np.flatnonzero(~adjacent.any(axis=1))):
        distances = cdist(middles, middles)
        np.fill_diagonal(distances, np.inf)
        adjacent[lone, distances[lone].argmin(axis=1)] = True
    return adjacent | adjacent.T


def random_walks(adjacent: NDArray[np.bool_], longest: int, seed: int) -> list[Walk]:
    """Every single patch, then for each size up to half as many distinct self-avoiding walks."""
    rng, count = random.Random(seed), len(adjacent)
    neighbours = [np.flatnonzero(row).tolist() for row in adjacent]
    walks: list[Walk] = [(patch,) for patch in range(count)]
    for size in range(2, longest + 1):
        found: dict[frozenset[int], Walk] = {}
        for _ in range(2 * count):
            walk = [rng.randrange(count)]
            while len(walk) < size and (free := [patch for patch in neighbours[walk[-1]] if patch not in walk]):
                walk.append(rng.choice(free))
            if len(walk) == size:
                found.setdefault(frozenset(walk), tuple(walk))
            if len(found) >= count // 2:
                break
        walks += found.values()
    return walks


@dataclass(frozen=True)
class Graphlets:
    """Of several photos. Their vectors are made on demand, since together they would be five times as large."""

    patches: Tensor
    """[patch, feature], ending in a row of zeros."""
    members: Tensor
    """[graphlet, L] rows of `patches`, padded with -1."""
    links: Tensor
    """[graphlet, L, L] adjacency among the members."""
    photo: Tensor
    layout: Layout

    @classmethod
    def build(
        cls, boxes: Sequence[Boxes], features: Sequence[Features], longest: int, layout: Layout, seed: int
    ) -> Self:
        members, links, first = [], [], 0
        for own in boxes:
            adjacent = adjacency(own)
            walks = np.array([walk + (-1,) * (longest - len(walk)) for walk in random_walks(adjacent, longest, seed)])
            padded, starts, ends = np.pad(adjacent, (0, 1)), walks[:, :, None], walks[:, None]
            links.append(padded[starts, ends])
            members.append(np.where(walks < 0, -1, walks + first))
            first += len(own)
        photo = torch.arange(len(boxes)).repeat_interleave(torch.tensor([*map(len, members)]))
        patches, rows, linked = (torch.from_numpy(np.concatenate(parts)) for parts in (features, members, links))
        return cls(F.pad(patches, (0, 0, 0, 1)), rows, linked, photo, layout)

    def __len__(self) -> int:
        return len(self.members)

    @property
    def photos(self) -> int:
        return int(self.photo[-1]) + 1

    @property
    def longest(self) -> int:
        return self.members.shape[1]

    def sizes(self, rows: Tensor | slice = slice(None)) -> Tensor:
        return (self.members[rows] >= 0).sum(1)

    def mean_features(self, rows: Tensor | slice) -> Tensor:
        return self.patches[self.members[rows]].sum(1) / self.sizes(rows)[:, None]

    def vectors(self, rows: Tensor | slice) -> Tensor:
        """Y. `stacked` is the paper's matrix [A1, A2], row after row; `pooled` does not depend on the walk's order."""
        links = self.links[rows].float()
        if self.layout == "pooled":
            return torch.cat([self.mean_features(rows), 0.05 * links.sum(2).sort(descending=True).values], dim=1)
        return (
            torch.cat([self.patches[self.members[rows]], 0.2 * links], dim=2).flatten(1)
            / self.sizes(rows)[:, None].sqrt()
        )

    def in_blocks(self, function: Callable[[slice], Tensor], size: int = 2048) -> Tensor:
        """`function`'s rows for all graphlets. Kept as a list, they would pin the freed memory between them."""
        first = function(slice(0, size))
        result = first.new_empty(len(self), *first.shape[1:])
        result[:size] = first
        for start in range(size, len(self), size):
            result[start : start + size] = function(slice(start, start + size))
        return result

    def photo_means(self, values: Tensor) -> Tensor:
        """[graphlet, ...] to [photo, ...]."""
        totals = values.new_zeros(self.photos, values.shape[1]).index_add_(0, self.photo, values)
        return totals / self.photo.bincount()[:, None]
