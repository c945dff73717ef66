"""Pictures as grids of cells: unit vectors from the middle of a backbone, less what all cells share."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from geobench.api import GeobenchError, Pixels, Runtime
from geobench.api.errors import first_line
from geobench.engine.backbones import Backbone
from geobench.engine.devices import autocast, to_device
from geobench.engine.inference import batch_size

OWN_MEAN = 0.7
"""The share of a picture's mean cell that is taken away. It holds the season and the light."""
NEIGHBOURS_MEAN = 0.5
"""The share of its neighbours' mean that is taken from a cell, or a road or a lawn would match every other."""
_SAMPLED_CELLS, _FINE_NEIGHBOURS = 20_000, 7


class Levels(NamedTuple):
    """Each is [B, H, W, C]."""

    fine: Tensor
    coarse: Tensor


class CellNetwork(nn.Module):
    def __init__(self, backbone: Backbone, stages: tuple[int, int]) -> None:
        super().__init__()
        self.backbone, self._stages = backbone, list(stages)
        self.heads: nn.ModuleList = nn.ModuleList([nn.Identity(), nn.Identity()])
        try:
            with torch.no_grad():
                blank = self.eval()(torch.zeros(1, 224, 224, 3, dtype=torch.uint8))
            backbone.model.prune_intermediate_layers(self._stages)
        except Exception as error:  # each model fails in its own way
            raise GeobenchError(
                f"{backbone.name} gives no feature maps at the stages {self._stages} ({first_line(error)}). "
                "Choose other stages or another backbone."
            ) from error
        self.fine_stride, self.stride = (round(224 / level.shape[1]) for level in blank)
        self.widths = [level.shape[3] for level in blank]
        if self.stride % self.fine_stride or self.stride > 32:
            raise GeobenchError(
                f"The stages of {backbone.name} have strides {self.fine_stride} and {self.stride}, not like 8 and 16."
            )

    def forward(self, images: Tensor) -> Levels:
        options = {"indices": self._stages, "stop_early": True, "intermediates_only": True}
        maps = self.backbone.model.forward_intermediates(self.backbone.normalised(images), **options)
        return Levels(
            *(
                head(level.permute(0, 2, 3, 1)).float()
                for head, level in zip(self.heads, (maps[0], maps[-1]), strict=True)
            )
        )

    def run(self, pictures: Sequence[Pixels], runtime: Runtime) -> Levels:
        """Of equally large pictures."""
        size, parts = batch_size(round((pictures[0].size / 3) ** 0.5), False, runtime), []
        for start in range(0, len(pictures), size):
            with autocast(runtime):
                parts.append(self(to_device(torch.from_numpy(np.stack(pictures[start : start + size])), runtime)))
        return Levels(*map(torch.cat, zip(*parts, strict=True)))


def own_mean(cells: Tensor, valid: Tensor) -> Tensor:
    """`valid` is [B, H, W, 1]."""
    return (cells * valid).sum((1, 2), keepdim=True) / valid.sum((1, 2), keepdim=True).clamp(min=1)


def local_mean(cells: Tensor, valid: Tensor, side: int) -> Tensor:
    sums, counts = (F.avg_pool2d(own.permute(0, 3, 1, 2), side, 1, side // 2) for own in (cells * valid, valid))
    return (sums / counts.clamp(min=1e-3)).permute(0, 2, 3, 1)


def unit(cells: Tensor, valid: Tensor, mean: Tensor | None = None, neighbours: int = 3) -> Tensor:
    """Whitened cells as they are compared. Those that are not valid are zero."""
    cells = cells - OWN_MEAN * (own_mean(cells, valid) if mean is None else mean)
    return F.normalize(cells - NEIGHBOURS_MEAN * local_mean(cells, valid, neighbours), dim=-1) * valid


class Whitening(NamedTuple):
    """By principal components of the gallery or the map, which are known before any photo is."""

    mean: Tensor
    axes: Tensor

    @classmethod
    def fit(cls, pictures: Iterable[tuple[Tensor, Tensor]], channels: int) -> "Whitening":
        """From batches of cells with their validity."""
        rows, means = [], []
        for cells, valid in pictures:
            kept = valid[..., 0] > 0
            rows.append(cells[kept])
            means.append(own_mean(cells, valid).expand_as(cells)[kept])
        step = 1 + sum(map(len, rows)) // _SAMPLED_CELLS
        sampled, own = (torch.cat(parts)[::step].cpu().double() for parts in (rows, means))
        mean = sampled.sum(0) / max(1, len(sampled))
        centred = sampled - mean - OWN_MEAN * (own - mean)
        variances, axes = torch.linalg.eigh(centred.T @ centred / max(1, len(centred)))
        variances, axes = variances[-channels:], axes[:, -channels:]
        scaled = axes / (variances.clamp(min=0) + 1e-3 * variances[-1] + 1e-12).sqrt()
        return cls(*(part.float().to(rows[0].device) for part in (mean, scaled)))

    def __call__(self, cells: Tensor) -> Tensor:
        return (cells - self.mean) @ self.axes


class Describer(NamedTuple):
    """The network with one whitening for each level."""

    network: CellNetwork
    runtime: Runtime
    fine: Whitening
    coarse: Whitening

    @classmethod
    def fit(
        cls, network: CellNetwork, runtime: Runtime, views: Sequence[tuple[Pixels, np.ndarray]], channels: int
    ) -> "Describer":
        """From equally large pictures with a margin of one cell, each with where it is valid."""
        levels = network.run([pixels for pixels, _ in views], runtime)
        valid = np.stack([mask for _, mask in views])
        whitenings = []
        for cells, stride in zip(levels, (network.fine_stride, network.stride), strict=True):
            inner = (slice(None), *[slice(network.stride // stride, -network.stride // stride)] * 2)
            whitenings.append(
                Whitening.fit([(cells[inner], valid_cells(valid, stride, cells.device)[inner])], channels)
            )
        return cls(network, runtime, *whitenings)

    def coarse_cells(self, pictures: Sequence[Pixels]) -> Tensor:
        """Whitened, but not yet of unit length."""
        return self.coarse(self.network.run(pictures, self.runtime).coarse)

    def fine_cells(self, pictures: Sequence[Pixels], valid: np.ndarray) -> tuple[Tensor, Tensor]:
        """Both levels on the fine grid, as unit vectors, and which of them are valid."""
        fine, coarse = self.network.run(pictures, self.runtime)
        mask = valid_cells(valid, self.network.fine_stride, fine.device)
        enlarged = F.interpolate(self.coarse(coarse).permute(0, 3, 1, 2), fine.shape[1:3], mode="bilinear")
        levels = self.fine(fine), enlarged.permute(0, 2, 3, 1)
        return torch.cat([unit(own, mask, neighbours=_FINE_NEIGHBOURS) for own in levels], 3) / 2**0.5, mask


def valid_cells(valid: np.ndarray, stride: int, device: torch.device) -> Tensor:
    """From pixels [B, H, W] to the cells that are mostly valid, [B, H / stride, W / stride, 1]."""
    shares = [cv2.resize(own.astype(np.float32), None, None, 1 / stride, 1 / stride, cv2.INTER_AREA) for own in valid]
    return torch.from_numpy(np.stack(shares)[..., None] > 0.7).to(device, torch.float32)
