"""The hash function sign(f(y) B), of F layers."""

from itertools import pairwise

import torch
from pydantic import Field
from torch import Tensor, nn

from geobench.api import Config, FitOnly
from geobench_plugins.categorization.dmcmf.graphlets import Graphlets


class HasherConfig(Config):
    layers: FitOnly[int] = Field(4, ge=1, le=32)
    """F. The last is B."""
    width: FitOnly[int] = Field(128, ge=1, le=4096)
    """Of the other layers."""
    bits: FitOnly[int] = Field(64, ge=1, le=1024)
    """t, the length of a code."""
    binary: FitOnly[bool] = True
    """`false` keeps real-valued codes."""


def sign(values: Tensor) -> Tensor:
    """Never zero."""
    return torch.where(values >= 0, 1.0, -1.0)


class Hasher(nn.Module):
    def __init__(self, inputs: int, config: HasherConfig) -> None:
        super().__init__()
        self.binary = config.binary
        widths = [inputs] + [config.width] * (config.layers - 1)
        self.f = nn.Sequential()
        for sizes in pairwise(widths):
            self.f.extend([layer := nn.Linear(*sizes), nn.ReLU()])
            nn.init.kaiming_normal_(layer.weight)
        self.b = nn.Linear(widths[-1], config.bits)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.b(self.f(vectors))

    @torch.no_grad()
    def encode(self, graphlets: Graphlets) -> Tensor:
        """Training graphlets are encoded so too, since the solver's own codes hold their labels."""
        values = graphlets.in_blocks(lambda rows: self(graphlets.vectors(rows)))
        if self.binary:
            return sign(values)
        return nn.functional.normalize(values) * values.shape[1] ** 0.5
