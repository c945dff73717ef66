"""Faster or safer forms of a network's layers, which give the same results."""

from collections import Counter
from typing import Any

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, fx, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from geobench.api import Runtime
from geobench.engine.winograd import WinogradConv

_FEWEST_ROWS = 64  # below this, repacking the weights costs more than it saves
_DILATION = (2, 2)
"""It means nothing to a 1 x 1 kernel, but on one thread torch gives an undilated one to MKL, at half the speed."""


class _Tracer(fx.Tracer):
    """Looks only into modules that hold a BatchNorm, which keeps most untraceable code out of the graph."""

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, nn.BatchNorm2d) or not _has_batch_norm(module)


def _has_batch_norm(module: nn.Module) -> bool:
    return any(isinstance(child, nn.BatchNorm2d) for child in module.modules())


def fold_batch_norm(model: nn.Module) -> None:
    """Fold, in place, each BatchNorm that is the only reader of a convolution. The model must be in eval mode.

    Dataflow decides, not the order of attributes: in a pre-activation network a neighbouring pair is no pair.
    """
    if not _has_batch_norm(model):
        return
    try:
        graph = _Tracer().trace(model)
    except Exception:  # A model that cannot be traced gives the same results unfolded.
        return
    modules = {node: model.get_submodule(str(node.target)) for node in graph.nodes if node.op == "call_module"}
    calls = Counter(modules.values())
    for node, norm in modules.items():
        if type(norm) not in (nn.BatchNorm2d, BatchNormAct2d):
            continue
        (source,) = node.all_input_nodes
        conv: Any = modules.get(source)
        if type(conv) in (nn.Conv2d, WinogradConv) and len(source.users) == calls[conv] == calls[norm] == 1:
            model.set_submodule(str(source.target), fuse_conv_bn_eval(conv, norm))  # type: ignore[arg-type]
            model.set_submodule(str(node.target), getattr(norm, "act", nn.Identity()))


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As a 1 x 1 convolution. torch gives those to oneDNN, which unlike MKL uses the wide vectors of AMD processors."""
    if rows.numel() < _FEWEST_ROWS * rows.shape[-1]:
        return F.linear(rows, weight, bias)
    channels_last = rows.reshape(1, 1, -1, rows.shape[-1]).permute(0, 3, 1, 2)
    products = F.conv2d(channels_last, weight[:, :, None, None], bias, dilation=_DILATION if rows.is_cpu else 1)
    return products.permute(0, 2, 3, 1).reshape(*rows.shape[:-1], -1)


class _ConvolvedLinear(nn.Linear):
    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight, self.bias)


class _SubsampledConv(nn.Conv2d):
    def forward(self, features: Tensor) -> Tensor:
        return F.conv2d(features[..., :: self.stride[0], :: self.stride[1]], self.weight, self.bias, groups=self.groups)


def subsample_narrow_convolutions(model: nn.Module) -> None:
    """In place. oneDNN corrupts memory in the gradient of a strided 1 x 1 convolution with under 16 inputs."""
    for conv in model.modules():
        if type(conv) is nn.Conv2d and conv.in_channels < 16 and max(conv.stride) > 1 and conv.kernel_size == (1, 1):
            conv.__class__ = _SubsampledConv if conv.padding == (0, 0) else nn.Conv2d


def use_faster_layers(model: nn.Module, runtime: Runtime) -> None:
    """In place. Parameters and their names stay as they are."""
    if (runtime.device, runtime.precision) != ("cpu", "float32"):
        return
    vectors = torch.backends.cpu.get_cpu_capability()
    if vectors == "AVX512" and torch.backends.mkldnn.is_available():
        _multiply_with_onednn(model)
    elif vectors == "AVX2" and not runtime.compile:  # there torch's matrix products are as fast as its convolutions
        for conv in filter(WinogradConv.can_replace, model.modules()):
            conv.__class__ = WinogradConv


def _multiply_with_onednn(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = _ConvolvedLinear
        elif type(module) is nn.Conv2d and module.kernel_size == module.stride == (1, 1) and module.in_channels >= 16:
            module.dilation = _DILATION
