"""Running a network over images."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from geobench.api import Embeddings, GeobenchError, Images, Pixels, Resize, Runtime
from geobench.engine.devices import autocast, compiled, to_device, tuned_backend
from geobench.engine.layers import fold_batch_norm, use_faster_layers
from geobench.engine.winograd import WinogradConv

# A CPU is fastest while its activations stay in cache; a GPU needs enough work to hide its launches.
_PIXELS_PER_BATCH = {"cpu": 2 * 512**2, "mps": 16 * 512**2, "cuda": 64 * 512**2}
_LARGEST_BATCH = 512


def prepare_for_inference(network: nn.Module, backbone: nn.Module, runtime: Runtime) -> None:
    """Freeze `network` and speed it up, in place. It cannot be trained or saved afterwards."""
    network.eval().requires_grad_(False)
    fold_batch_norm(backbone)
    use_faster_layers(network, runtime)
    network.to(runtime.device).to(memory_format=torch.channels_last)
    for conv in network.modules():
        if isinstance(conv, WinogradConv):
            conv.freeze()


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Afterwards each layer has its own mode again, such as a BatchNorm that training keeps frozen."""
    modes = {module: module.training for module in network.modules()}
    network.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def embed(
    network: nn.Module, images: Images, image_size: int, resize: Resize, flip: bool, runtime: Runtime
) -> Embeddings:
    """Unit embeddings from a network that maps uint8 [B, H, W, 3] to parts [B, P, D].

    With `flip`, the raw outputs for the image and its mirror are added first. Each part is then scaled to
    length 1 / sqrt(P), so that all parts weigh the same. The values lie in the order [D, P], as the field's scripts
    write them.
    """

    def normalised(parts: Tensor) -> Tensor:
        return F.normalize(parts, dim=2).mT.flatten(1) / parts.shape[1] ** 0.5

    size = batch_size(image_size, flip, runtime)
    batches = images.batches(image_size, size, resize)
    if not runtime.compile:
        return run_network(network, batches, flip, runtime, normalised)
    whole = (batch if len(batch) == size else np.resize(batch, (size, *batch.shape[1:])) for batch in batches)
    return run_network(compiled(network, runtime), whole, flip, runtime, normalised)[: len(images)]


def batch_size(image_size: int, flip: bool, runtime: Runtime) -> int:
    views = min(_PIXELS_PER_BATCH[torch.device(runtime.device).type] // image_size**2, _LARGEST_BATCH)
    return max(1, views // (2 if flip else 1))


def run_network(
    network: Callable[[Tensor], Tensor],
    batches: Iterable[Pixels],
    flip: bool,
    runtime: Runtime,
    finish: Callable[[Tensor], Tensor] = lambda outputs: outputs,
) -> NDArray[np.float32]:
    """The network's outputs in float32. With `flip`, those of each image and its mirror are added before `finish`."""
    with torch.inference_mode(), tuned_backend(runtime):
        outputs = [_outputs(network, to_device(batch, runtime), flip, runtime) for batch in batches]
        return torch.cat([finish(output) for output in outputs]).cpu().numpy()


def _outputs(network: Callable[[Tensor], Tensor], images: Tensor, flip: bool, runtime: Runtime) -> Tensor:
    try:
        with autocast(runtime):
            outputs = network(torch.cat([images, images.flip(2)]) if flip else images).float()
        return outputs.unflatten(0, (-1, len(images))).sum(0)
    except torch.OutOfMemoryError:
        if len(images) == 1:
            raise GeobenchError(f"One image does not fit the memory of {runtime.device}. Lower image_size.") from None
    # Outside the handler, whose traceback would keep the failed attempt's tensors alive.
    return torch.cat([_outputs(network, half, flip, runtime) for half in images.chunk(2)])
