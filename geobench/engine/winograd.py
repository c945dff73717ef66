"""3 x 3 convolutions with a quarter of the multiplications: Winograd's F(4 x 4, 3 x 3), after Lavin and Gray (2016)."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_SIDE, _WINDOW = 4, 6  # of a tile of outputs, and of the inputs that it reads
_FEWEST_CHANNELS = 128  # below this, the transforms cost what they save
_FEWEST_TILES = 32  # below this, reading the larger kernels costs more than they save
_LEAST_FILL = 0.7  # tiles overhang a map whose side is no multiple of four


def _along_both_axes(*rows: list[float]) -> Tensor:
    return torch.kron(along_one := torch.tensor(rows, dtype=torch.float32), along_one)


with torch.device("cpu"), torch.inference_mode(False):
    _OF_INPUTS = _along_both_axes(
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    )
    _OF_KERNELS = _along_both_axes([6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]) / 24**2
    _TO_OUTPUTS = _along_both_axes([1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1])


class _Products(torch.autograd.Function):
    """torch's own gradient of the kernels would come transposed, and copying it takes a quarter of the layer's time."""

    generate_vmap_rule = True

    @staticmethod
    def forward(inputs: Tensor, kernels: Tensor) -> Tensor:
        return inputs @ kernels.mT

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        inputs, kernels = ctx.saved_tensors
        return gradient @ kernels, gradient.mT @ inputs if ctx.needs_input_grad[1] else None


class WinogradConv(nn.Conv2d):
    """It convolves directly where that is faster, and wherever the features are not float32 on a CPU."""

    _frozen_kernels: Tensor | None = None

    @staticmethod
    def can_replace(module: nn.Module) -> bool:
        return (
            type(module) is nn.Conv2d
            and (module.kernel_size, module.groups, module.padding_mode) == ((3, 3), 1, "zeros")
            and module.stride == module.dilation == module.padding == (1, 1)
            and min(module.in_channels, module.out_channels) >= _FEWEST_CHANNELS
        )

    def freeze(self) -> None:
        """Transforms the weights once. They must not change afterwards."""
        self._frozen_kernels = self._kernels()

    def _kernels(self) -> Tensor:
        taps = self.weight.permute(2, 3, 0, 1).reshape(9, -1)
        return (_OF_KERNELS @ taps).view(-1, self.out_channels, self.in_channels)

    def forward(self, features: Tensor) -> Tensor:
        is_plain = features.is_cpu and features.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        # Only with such weights is a direct convolution sure to give channels-last outputs too, and `view` can tell.
        if not (is_plain and features.ndim == 4 and self.weight.is_contiguous(memory_format=torch.channels_last)):
            return super().forward(features)
        count, channels, height, width = features.shape
        down, across = math.ceil(height / _SIDE), math.ceil(width / _SIDE)
        if count * down * across < _FEWEST_TILES or height * width < _LEAST_FILL * down * across * _SIDE**2:
            return super().forward(features)

        padded = F.pad(features.permute(0, 2, 3, 1), (0, 0, 1, 1 + -width % _SIDE, 1, 1 + -height % _SIDE))
        cells = torch.arange(padded.shape[:3].numel()).view(padded.shape[:3])
        windows = cells.unfold(1, _WINDOW, _SIDE).unfold(2, _WINDOW, _SIDE).permute(3, 4, 0, 1, 2)
        inputs = padded.reshape(-1, channels).index_select(0, windows.flatten()).view(_WINDOW**2, -1)
        kernels = self._kernels() if self._frozen_kernels is None else self._frozen_kernels
        products = _Products.apply((_OF_INPUTS @ inputs).view(_WINDOW**2, -1, channels), kernels)
        tiles = (_TO_OUTPUTS @ products.flatten(1)).view(_SIDE, _SIDE, count, down, across, -1)
        outputs = tiles.permute(2, 3, 0, 4, 1, 5).reshape(count, down * _SIDE, across * _SIDE, -1)[:, :height, :width]
        return (outputs.contiguous() if self.bias is None else outputs + self.bias).permute(0, 3, 1, 2)
