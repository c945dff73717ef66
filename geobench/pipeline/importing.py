"""Opens a `--checkpoint`: geobench's own, or one that an importer recognises."""

import logging
from pathlib import Path

from geobench.api import GeobenchError, Importer, Runtime, Weights
from geobench.engine.state import read_options, read_state_dict
from geobench.pipeline.recipes import resolve_recipe
from geobench.registry import installed
from geobench.results.checkpoints import (
    Checkpoint,
    CheckpointMetadata,
    is_own_checkpoint,
    load_checkpoint,
    weights_digest,
)
from geobench.results.keys import file_digest
from geobench.results.record import ImportInfo

log = logging.getLogger(__name__)


def open_checkpoint(path: Path, method: str) -> Checkpoint:
    if not path.is_file():
        raise GeobenchError(
            f"There is no checkpoint file {path}. Runs save theirs in the output folder's checkpoints/."
        )
    if is_own_checkpoint(path):
        return load_checkpoint(path)
    weights = read_state_dict(path)
    importers = _importers()
    for layout, importer in importers.items():
        if importer.recognises(weights.keys()):
            converted = importer.convert(weights, read_options(path))
            log.info("%s has the layout of %s's released code.", path.name, layout)
            origin = CheckpointMetadata(
                method=importer.method,
                preset=converted.preset,
                changed={},
                config=dict(converted.settings),
                training=None,
                imported=ImportInfo(layout=layout, sha256=file_digest(path), places=converted.places),
                digest=weights_digest(converted.weights),
            )
            return Checkpoint(path, origin, converted.weights)
    raise GeobenchError(f"{path} has none of the known layouts ({', '.join(importers)}). {_misfit(weights, method)}")


def _importers() -> dict[str, Importer]:
    importers = {}
    for spec in installed().specs("importer"):
        try:
            importers[spec.name] = spec.load(Importer)()  # type: ignore[type-abstract]
        except GeobenchError as error:
            log.warning("%s", error)
    return importers


def _misfit(weights: Weights, method: str) -> str:
    """What the method itself says about these keys."""
    try:
        resolve_recipe(method, Runtime()).build().load(weights)
    except GeobenchError as error:
        return str(error)
    return ""
