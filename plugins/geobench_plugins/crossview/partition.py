"""Square-ring partitions of a feature map as 0/1 masks, and the pooling of all their parts in one matrix product."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Pooling = Literal["gem", "mean", "learned_gem"]
GEM_POWER = 3.0
PAPER_SIDE = 32
"""The paper gives its offsets in cells of a map of this side."""


def ring_of_cell(side: int, rings: int, offset: int) -> Tensor:
    """Each cell's ring, 0 innermost, around a centre moved `offset` cells right and down: [side, side].

    A ring is side / (2 rings) cells wide, and a cell belongs where its centre lies. The last runs to the border.
    """
    twice_distance = (2 * (torch.arange(side) - offset) + 1 - side).abs()
    return (torch.maximum(twice_distance[:, None], twice_distance) * rings // side).clamp(max=rings - 1)


def dense_spans(rings: int) -> list[tuple[int, int]]:
    """The first and last ring of the N(N+1)/2 dense parts (Eq. 2): single rings, then pairs, up to the whole map."""
    return [(first, first + extra) for extra in range(rings) for first in range(rings - extra)]


def ring_spans(rings: int) -> list[tuple[int, int]]:
    return dense_spans(rings)[:rings]


def part_masks(side: int, rings: int, spans: list[tuple[int, int]], offsets: list[int]) -> Tensor:
    """Which cells each part covers at each offset (Eq. 8): [offset, part, side * side]."""
    ring = torch.stack([ring_of_cell(side, rings, offset).flatten() for offset in offsets])
    return torch.stack([(first <= ring) & (ring <= last) for first, last in spans], dim=1)


def offset_in_cells(offset: int, side: int, rings: int) -> int:
    """The paper's offset on a map of another side: in proportion, at least one cell, at most a ring's width."""
    return offset and min(max(int(offset * side / PAPER_SIDE + 0.5), 1), side // (2 * rings))


class MaskPooling(nn.Module):
    """Cells [B, N, C] to [B, offset, part, C], by the mean or the generalised mean (SDPL's Eq. 9).

    `shares` [offset, part, N + M] weigh the N cells, then M sums of two cells. `sums` [M, 2] lists those; index N
    stands for a cell of zeros.
    """

    shares: Tensor
    sums: Tensor | None

    def __init__(self, shares: Tensor, pooling: Pooling, channels: int, sums: Tensor | None = None) -> None:
        super().__init__()
        self.pooling = pooling
        self.power = nn.Parameter(torch.full((channels,), GEM_POWER)) if pooling == "learned_gem" else GEM_POWER
        self.register_buffer("shares", shares, persistent=False)
        self.register_buffer("sums", sums, persistent=False)

    def forward(self, cells: Tensor) -> Tensor:
        if self.sums is not None:
            cells = torch.cat([cells, F.pad(cells, (0, 0, 0, 1))[:, self.sums].sum(2)], dim=1)
        shares = self.shares.flatten(0, 1)
        if self.pooling == "mean":
            pooled = shares @ cells
        else:
            pooled = (shares @ cells.clamp(min=1e-6).pow(self.power)).pow(1 / self.power)
        return pooled.unflatten(1, self.shares.shape[:2])


def equal_shares(masks: Tensor) -> Tensor:
    return masks / masks.sum(dim=2, keepdim=True)
