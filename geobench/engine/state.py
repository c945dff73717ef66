"""State dicts: a network's weights as the arrays that a checkpoint holds, and the files that other code saved."""

import re
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import yaml
from torch import nn

from geobench.api import GeobenchError, Weights
from geobench.api.errors import first_line

_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")  # added by DataParallel and torch.compile


def save_state(network: nn.Module) -> Weights:
    return {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}


def load_state(network: nn.Module, weights: Weights, description: str) -> None:
    """Strictly: keys that do not fit the network, which `description` names, are an error with their counts."""
    expected = network.state_dict()
    problems = {
        "missing": expected.keys() - weights.keys(),
        "unexpected": weights.keys() - expected.keys(),
        "of another shape": {k for k in expected.keys() & weights.keys() if expected[k].shape != weights[k].shape},
    }
    if any(problems.values()):
        counts = (
            f"{len(keys)} {kind}" + (f" (such as {min(keys)})" if keys else "") for kind, keys in problems.items()
        )
        raise GeobenchError(
            f"The checkpoint's keys do not fit {description}: {', '.join(counts)}. "
            "Use the settings that it was trained with."
        )
    network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})


def read_state_dict(path: Path) -> Weights:
    """Nothing in the file is ever run."""
    try:
        is_safetensors = path.suffix.lower() == ".safetensors"
        state = safetensors.torch.load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # torch has an error of another type for each way in which a file can be wrong
        raise GeobenchError(
            f"Cannot read {path} as a checkpoint: it is cut off, of another format, or holds pickled objects, which "
            f"are never run ({type(error).__name__}). Give a file saved by torch.save(model.state_dict(), FILE)."
        ) from error
    if not (isinstance(state, dict) and state and all(isinstance(value, torch.Tensor) for value in state.values())):
        raise GeobenchError(f"{path} is not a bare state dict. Save only the model's: torch.save(model.state_dict()).")
    return {
        _WRAPPERS.sub("", str(key)): (tensor.float() if tensor.is_floating_point() else tensor).detach().numpy()
        for key, tensor in state.items()
    }


def read_options(checkpoint: Path) -> dict[str, Any]:
    """The `opts.yaml` beside a checkpoint, with every value as text."""
    path = checkpoint.with_name("opts.yaml")
    if not path.is_file():
        return {}
    try:
        return dict(yaml.load(path.read_bytes(), yaml.BaseLoader) or {})
    except (TypeError, ValueError, yaml.YAMLError) as error:
        raise GeobenchError(f"Cannot read the options in {path}: {first_line(error)}") from error
