"""`geobench embed`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from geobench.api import Embeddings, GeobenchError, Sample
from geobench.api.folders import image_paths
from geobench.commands import command, running_methods
from geobench.engine.devices import choose_runtime
from geobench.engine.files import require_output_fits
from geobench.pipeline.fitting import open_checkpoint, untrained_weights
from geobench.pipeline.image_index import ImageIndex
from geobench.pipeline.model import FittedModel
from geobench.pipeline.settings import lay_settings
from geobench.registry import MethodName, registered_name
from geobench.results.cache import save_arrays
from geobench.results.store import PathLike, optional_path
from geobench.tasks import ImageSettings, split_settings


class EmbeddedImages(NamedTuple):
    features: Embeddings
    paths: list[str]


@command()
@running_methods()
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
    view: str = "",
) -> EmbeddedImages:
    """Embeddings of image files in the order given. A folder stands for all images below it, by name.

    With `to`, they are also saved there as the arrays `features` and `paths` of an `.npz` file.
    `view`, such as "drone", is told to a method that treats the views differently. Among `settings`,
    `task.pixel_range` and `task.bands` say how rasters are read.
    """
    require_output_fits(output := optional_path(to), (".npz",), ())
    name, files = registered_name("method", method), image_paths(images)
    given = open_checkpoint(Path(checkpoint).expanduser(), name) if checkpoint else None
    settings, for_images = split_settings(settings)
    index = ImageIndex(settings=ImageSettings.parse(for_images, "image"))
    recipe = lay_settings(
        name, choose_runtime(device, precision), preset, settings, None, given.metadata if given else None
    )
    if not given and (unfitted := recipe.build()).trains:
        raise GeobenchError(
            f"{name} must be trained before it can embed. "
            "Pass --checkpoint FILE; `geobench run` saves one in the output folder's checkpoints/."
        )
    samples, training = [Sample(str(file), view, "", file) for file in files], given and given.metadata.training
    index.choose_scales(samples, training.scalings if training else ())
    index.require_settings_apply(samples)
    features = FittedModel(recipe, given.weights if given else untrained_weights(unfitted), index).predict(samples)
    result = EmbeddedImages(features, [str(file) for file in files])
    if output:
        save_arrays(output, {"features": result.features, "paths": np.array(result.paths)})
    return result
