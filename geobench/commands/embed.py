"""`geobench embed`."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from geobench.api import Descriptors, GeobenchError, Sample, Training, Weights, images_below
from geobench.commands.plugins import MethodName, method_name
from geobench.engine.devices import choose_runtime
from geobench.engine.images import ImageList
from geobench.pipeline.data import make_listing
from geobench.pipeline.embedding import Embedder, pictures_of
from geobench.pipeline.importing import open_checkpoint
from geobench.pipeline.recipes import Recipe, resolve_recipe
from geobench.results.arrays import save_arrays
from geobench.results.file_index import inspect_files
from geobench.results.store import PathLike


class Embeddings(NamedTuple):
    features: Descriptors
    paths: list[str]


def embed(
    method: MethodName,
    images: PathLike | Iterable[PathLike],
    *,
    to: PathLike | None = None,
    checkpoint: PathLike | None = None,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> Embeddings:
    """Descriptors of image files in the order given. A folder stands for all images below it, by name.

    With `to`, they are also saved there as the arrays `features` and `paths` of an `.npz` file.
    """
    if to is not None and Path(to).suffix.lower() != ".npz":
        raise GeobenchError(f"The output file {to} must end in .npz.")
    method = method_name(method)
    files = image_paths([images] if isinstance(images, str | os.PathLike) else images)
    given = open_checkpoint(Path(checkpoint).expanduser(), method) if checkpoint else None
    runtime = choose_runtime(device, precision)
    recipe = resolve_recipe(method, runtime, preset, settings, origin=given.origin if given else None)
    listing = make_listing([Sample(str(file), view="", place="", path=file) for file in files], inspect_files(files))
    embedder = Embedder(recipe, given.weights if given else _untrained_weights(recipe), cache=None)
    result = Embeddings(embedder.embed(pictures_of(listing), "Embedding"), [str(file) for file in files])
    if to is not None:
        save_arrays(Path(to).expanduser(), {"features": result.features, "paths": np.array(result.paths)})
    return result


def _untrained_weights(recipe: Recipe) -> Weights:
    method = recipe.build()
    if method.trains:
        raise GeobenchError(
            f"{recipe.name} must be trained before it can embed. "
            "Pass --checkpoint FILE; `geobench run` saves one in the output folder's checkpoints/."
        )
    with tempfile.TemporaryDirectory() as folder:
        method.fit(Training([], ImageList([]), Path(folder)))
    return method.save()


def image_paths(images: Iterable[PathLike]) -> list[Path]:
    files = []
    for path in (Path(image).expanduser() for image in images):
        found = [*images_below(path)] if path.is_dir() else [path]
        if not found:
            raise GeobenchError(f"There are no images in {path}.")
        files += found
    if not files:
        raise GeobenchError("Give at least one image or folder.")
    return files
