"""Makes a method of a PyTorch module. It is known by its weights and by what it does, wherever its code was written."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from geobench.api import GeobenchError, Method
from geobench.api.errors import warn_once
from geobench.engine.devices import own_random_state
from geobench.engine.modules import ModuleConfig, ModuleMethod, frozen_copy, timm_parts, timm_preprocessing, vectors
from geobench.identity import digest, is_library

_OTHER_SIZES = (256, 128, 384, 512, 64, 32)


def method_of(module: nn.Module) -> tuple[str, type[Method]]:
    """With a name for it. Later changes to the module do not reach the method."""
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(module, "_orig_mod"):
        module = next(module.children())
    module = frozen_copy(module)
    vars(module).pop("_is_torch_compile", None)
    defaults = timm_preprocessing(module)
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", type(module).__name__)
    if module in timm_parts(module):
        name = vars(module)["pretrained_cfg"].get("architecture", name)
        if getattr(module, "num_classes", 0):
            warn_once(f"{name} ends in a class layer, whose outputs are scored. For its features, use num_classes=0.")
    name = own if isinstance(own := vars(module).get("name"), str) else name.lower()
    fingerprint = _fingerprint(module, ModuleConfig(**defaults))
    attributes = {"module": module, "defaults": defaults, "fingerprint": fingerprint, "__module__": __name__}
    return name, type("Module", (ModuleMethod,), attributes)


def _fingerprint(module: nn.Module, config: ModuleConfig) -> str:
    """A trace shows what lies outside the module, such as globals. Its own code shows the branches not taken."""
    tensors = {name: _content(own) for name, own in (*module.named_parameters(), *module.named_buffers())}
    plain = [
        sorted(f"{key}={value!r}" for key, value in vars(part).items() if isinstance(value, bool | int | float | str))
        for part in module.modules()
    ]
    kinds = dict.fromkeys(base for part in module.modules() for base in type(part).__mro__)
    functions = (own for kind in kinds if not is_library(kind.__module__) for own in vars(kind).values())
    code = [[*_bytecode(own.__code__)] for own in functions if isinstance(own, FunctionType)]
    scripted = [str(part.inlined_graph) for part in module.modules() if hasattr(part, "inlined_graph")]
    return digest(
        tensors,
        plain,
        code,
        [re.sub(r" #.*|___torch_mangle_\d+\.", "", own) for own in scripted],
        _trace(module, config),
    )[:16]


def _bytecode(code: CodeType) -> Iterator[str]:
    yield f"{code.co_code.hex()} {code.co_names}"
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _bytecode(constant)
        else:
            yield repr(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant)


def _content(tensor: Tensor) -> str:
    values = tensor.detach().to_dense().cpu().contiguous().view(-1).view(torch.uint8)
    return f"{tensor.dtype} {[*tensor.shape]} {hashlib.sha256(values.numpy().data).hexdigest()}"


def _trace(module: nn.Module, config: ModuleConfig) -> list[Any]:
    """At the first size that it takes. If it takes none of them, the run says so for the size that it is given."""
    for size in (config.image_size, *_OTHER_SIZES):
        network = frozen_copy(module)
        with suppress(GeobenchError), own_random_state(), torch.no_grad():
            torch.manual_seed(0)
            batch = torch.randint(256, (2, size, size, 3), dtype=torch.uint8)
            with _Trace([*network.parameters(), *network.buffers()]) as trace:
                vectors(network, batch, config)
            return trace.calls
    return []


class _Trace(TorchFunctionMode):
    """Every call of torch with its arguments. A tensor counts by where it came from, or else by its values."""

    def __init__(self, known: list[Tensor]) -> None:
        super().__init__()
        self.calls: list[Any] = []
        self._numbers = WeakTensorKeyDictionary({tensor: str(number) for number, tensor in enumerate(known)})

    def _text(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._numbers.get(value) or _content(value)
        if isinstance(value, tuple | list | dict):
            return [self._text(own) for own in (value.items() if isinstance(value, dict) else value)]
        is_plain = isinstance(value, bool | int | float | str | slice | torch.dtype)
        return repr(value) if is_plain else type(value).__name__

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        self.calls.append([getattr(function, "__name__", ""), self._text(arguments), self._text(options or {})])
        result = function(*arguments, **options or {})
        for number, own in enumerate(result if isinstance(result, tuple | list) else [result]):
            if isinstance(own, Tensor):
                self._numbers[own] = f"{len(self.calls)}.{number}"
        return result
