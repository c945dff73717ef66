"""Correlating many small grids of cells with many larger ones under every shift.

The Fourier transform does it with a fraction of the multiplications. It is written as matrix products, which on such
small grids are faster than an FFT.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

_FEWEST_ROWS = 192


class Correlation:
    def __init__(self, small: int, large: int, device: torch.device) -> None:
        """The two sides."""
        steps = torch.arange(large, dtype=torch.float64)
        self._down = (-2j * math.pi / large * steps.outer(steps)).exp().to(torch.complex64).to(device)
        self._across = self._down[: large // 2 + 1]  # for real values, the other frequencies are their conjugates
        counts = 1 + (steps[: len(self._across)] % (large / 2) > 0)
        shifts = large - small + 1
        self._up = self._down[:shifts].conj() / large**2
        self._back = self._across[:, :shifts].T.conj() * counts.to(device)

    def of_large(self, grids: Tensor) -> Tensor:
        """[N, side, side, C] to [N, frequency, C]."""
        side = grids.shape[1]
        across = self._across[:, :side] @ grids.to(torch.complex64)
        return (self._down[:, :side] @ across.flatten(2)).view(len(grids), -1, grids.shape[3])

    def of_small(self, grids: Tensor) -> Tensor:
        return self.of_large(grids).conj_physical_()

    def __call__(self, small: Tensor, large: Tensor) -> Tensor:
        """From the two transforms to [small, y, x, large], by where the small grid's corner lies on the large one."""
        products = _products(small, large).reshape(len(small), len(self._down), -1)
        return (self._back @ (self._up @ products).unflatten(2, (len(self._across), -1))).real


def _products(small: Tensor, large: Tensor) -> Tensor:
    """[N, frequency, C] and [M, frequency, C] to [N, frequency, M].

    For many rows it is a grouped convolution of real numbers, which on a CPU runs twice as fast.
    """
    count, frequencies, channels = small.shape
    if count < _FEWEST_ROWS or small.device.type != "cpu":
        return (small.transpose(0, 1) @ large.permute(1, 2, 0)).transpose(0, 1)
    conjugates = large.transpose(0, 1).conj()
    weights = torch.view_as_real(torch.stack([conjugates, 1j * conjugates], 2)).view(-1, 2 * channels, 1, 1)
    rows = torch.view_as_real(small).view(1, 1, count, -1).permute(0, 3, 1, 2)
    products = F.conv2d(rows, weights, groups=frequencies).permute(0, 2, 3, 1)
    return torch.view_as_complex(products.reshape(count, frequencies, -1, 2))
