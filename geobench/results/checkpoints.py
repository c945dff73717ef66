"""Checkpoints: a method's arrays and where they came from, in one safetensors file, which can hold no code."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open

from geobench.api import GeobenchError, Weights
from geobench.api.errors import first_line
from geobench.engine.files import atomic_write
from geobench.results.record import ImportInfo, TrainingInfo

FORMAT_VERSION = 1


class Suspect(NamedTuple):
    photo: str
    label: str
    given: bool


class Decisions(BaseModel):
    """What turns a classifier's scores into labels, and the training labels that it doubted."""

    labels: list[str]
    thresholds: list[float]
    suspects: list[Suspect]


class CheckpointMetadata(BaseModel):
    format_version: int = FORMAT_VERSION
    method: str
    preset: str | None
    changed: dict[str, Any]
    config: dict[str, Any]
    training: TrainingInfo | None
    imported: ImportInfo | None = None
    decisions: Decisions | None = None
    digest: str


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    origin: CheckpointMetadata
    weights: Weights


def weights_digest(weights: Weights) -> str:
    hasher = hashlib.sha256()
    for name, array in sorted(weights.items()):
        hasher.update(f"{name} {array.dtype} {array.shape}".encode())
        hasher.update(np.ravel(array).data)
    return hasher.hexdigest()


def save_checkpoint(checkpoint: Checkpoint) -> None:
    # safetensors writes an array's memory as it lies, whatever its strides.
    weights = {name: np.asarray(array, order="C") for name, array in checkpoint.weights.items()}
    with atomic_write(checkpoint.path) as file:
        file.write(safetensors.numpy.save(weights, {"geobench": checkpoint.origin.model_dump_json()}))


def is_own_checkpoint(path: Path) -> bool:
    try:
        with safe_open(path, "numpy") as file:
            return "geobench" in (file.metadata() or {})
    except SafetensorError:
        return False


def load_checkpoint(path: Path) -> Checkpoint:
    try:
        with safe_open(path, "numpy") as file:
            origin = CheckpointMetadata.model_validate_json((file.metadata() or {})["geobench"])
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except (KeyError, SafetensorError, ValueError) as error:
        raise GeobenchError(f"{path} is not a geobench checkpoint, or is cut off ({first_line(error)}).") from error
    if origin.format_version > FORMAT_VERSION:
        raise GeobenchError(f"{path} was written by a newer geobench. Upgrade to read it.")
    if weights_digest(weights) != origin.digest:
        raise GeobenchError(f"The checkpoint {path} is damaged: its weights do not match their digest.")
    return Checkpoint(path, origin, weights)
