"""Checkpoints: a method's arrays and where they came from, in one safetensors file, which can hold no code."""

import base64
import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open

from geobench.api import GeobenchError, Suspect, Weights
from geobench.engine.files import atomic_write
from geobench.results.migrations import migrate_checkpoint
from geobench.results.record import ImportInfo, TrainingInfo

FORMAT_VERSION = 2
_HASH_BYTES = 7  # so that the largest table's fit into the 100 MB that safetensors allows a header


class HashedSet(str):
    """A set of texts, of which a checkpoint must not give away more than whether it holds a given one."""

    @staticmethod
    def _hash(text: str) -> bytes:
        return hashlib.sha256(text.encode()).digest()[:_HASH_BYTES]

    @classmethod
    def of(cls, texts: Iterable[str]) -> "HashedSet":
        return cls(base64.b64encode(b"".join(sorted(map(cls._hash, set(texts))))).decode())

    def among(self, texts: Iterable[str]) -> set[str]:
        packed = base64.b64decode(self)
        held = {packed[start : start + _HASH_BYTES] for start in range(0, len(packed), _HASH_BYTES)}
        return {text for text in set(texts) if self._hash(text) in held}


class TrainedOn(BaseModel):
    """What a later test must not show."""

    dataset: str
    places: str
    images: str
    """Each is a `HashedSet`."""


class CheckpointMetadata(BaseModel):
    format_version: int = FORMAT_VERSION
    method: str
    preset: str | None
    changed: dict[str, Any]
    config: dict[str, Any]
    """With its files' paths, since some are read again."""
    files: dict[str, Any] = {}
    """The settings that name files, with the digests that those had."""
    identity: dict[str, str] = {}
    """All that decided the weights, by what a message calls it. These names are part of the format."""
    training: TrainingInfo | None
    trained_on: TrainedOn | None = None
    imported: ImportInfo | None = None
    labels: list[str] = []
    calibration: dict[str, Any] = {}
    """What the protocol chose, such as a classifier's thresholds."""
    suspects: list[Suspect] = []
    digest: str

    @property
    def origin(self) -> list[Any]:
        """What tells the runs of two checkpoints apart."""
        training = self.training and (self.training.task, self.training.fingerprint, self.training.label_noise)
        return [self.digest, self.calibration, training, self.imported and self.imported.sha256]


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    metadata: CheckpointMetadata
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
        file.write(safetensors.numpy.save(weights, {"geobench": checkpoint.metadata.model_dump_json()}))


def read_metadata(path: Path) -> CheckpointMetadata | None:
    """None for a file that is not geobench's, or is cut off."""
    try:
        with safe_open(path, "numpy") as file:
            values = json.loads((file.metadata() or {})["geobench"])
        if values["format_version"] > FORMAT_VERSION:
            raise GeobenchError(f"{path} was written by a newer geobench. Upgrade to read it.")
        return CheckpointMetadata.model_validate(migrate_checkpoint(values))
    except (KeyError, OSError, SafetensorError, TypeError, ValueError):
        return None


def load_checkpoint(path: Path) -> Checkpoint:
    if (metadata := read_metadata(path)) is None:
        raise GeobenchError(f"The checkpoint {path} is damaged or cut off.")
    weights = safetensors.numpy.load_file(path)
    if weights_digest(weights) != metadata.digest:
        raise GeobenchError(f"The checkpoint {path} is damaged: its weights do not match their digest.")
    return Checkpoint(path, metadata, weights)
