"""One small picture, ways to store it, and what a method then sees of it."""

import warnings
from pathlib import Path

import numpy as np
import rasterio
from rasterio.enums import ColorInterp

import geobench
from geobench.api import Method

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 56, 3), dtype=np.uint8)
GREY = PIXELS[..., [0, 0, 0]]
CORNER = np.pad(np.zeros((16, 16), bool), ((0, 24), (0, 40)), constant_values=True)
"""False in one tile."""


def write_raster(path, values, mask=None, names=None, colours=None, **options):
    values, path = np.atleast_3d(values), Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    shape = dict(zip(("height", "width", "count"), values.shape, strict=True))
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.open(path, "w", dtype=values.dtype, **shape, **options) as file,
    ):
        if colours:
            file.colorinterp = [ColorInterp[name] for name in colours]
        file.write(values.transpose(2, 0, 1))
        if names:
            file.descriptions = names
        if mask is not None:
            file.write_mask(mask)
    return path


def deep(pixels, dtype="uint16", white=4095):
    values = pixels / 255 * white
    return (values if dtype.startswith("float") else values.round()).astype(dtype)


class Seen(Method):
    """Its embedding is the picture."""

    ranks_by = "dot"

    def embed(self, images):
        return np.stack([images.read(index).ravel() for index in range(len(images))])


def seen(*files, **settings):
    rows = geobench.embed(Seen, files, settings={f"task.{key}": value for key, value in settings.items()}).features
    return rows.reshape(-1, *PIXELS.shape)
