"""A user's photos and maps, whole or cut into windows, of which only a few are in memory at once."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import batched, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from geobench.api import Extractor, Features, GeobenchError, MapFile, Pixels, Resize, Sample, Size
from geobench.engine.decoding import MOST_PIXELS, opened_raster, raster_size
from geobench.engine.images import ImageList, PerturbedSample, covering_corners
from geobench.engine.pixel_range import nominal_range
from geobench.pipeline.image_index import ImageIndex, trained_scale
from geobench.results.record import Scaling

if TYPE_CHECKING:
    from geobench.engine.maps import Georeference

Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""
_PIXELS_PER_BATCH, _PHOTOS_PER_BATCH, _LARGEST_DECODED = 1 << 24, 64, 50_000_000


@dataclass(frozen=True, eq=False)
class Picture:
    path: Path
    size: tuple[int, int]
    """Width and height."""
    georeference: "Georeference | None"
    whole: PerturbedSample | None
    """As a run would read it. A raster that is too large for that has none."""
    index: ImageIndex
    view: str
    scalings: Sequence[Scaling]

    @property
    def fits_memory(self) -> bool:
        return math.prod(self.size) <= MOST_PIXELS

    def windows(self, side: int) -> list["Window"]:
        """Row by row. A side of 0 gives all of it."""
        width, height = (min(side or length, length) for length in self.size)
        if width * height > MOST_PIXELS:
            raise GeobenchError(f"A window of {self.path} would be past the limit of {MOST_PIXELS:,} pixels.")
        corners = covering_corners(self.size[::-1], max(width, height))
        return [Window(self, (left, top, left + width, top + height)) for top, left in corners]

    @contextmanager
    def reader(self, window_height: int = 0) -> Iterator[Callable[[Box, float], Pixels]]:
        """Gives a box's pixels, at a share of their size."""
        if self.whole:
            image = Image.fromarray(self.whole.read(None))
            yield lambda box, zoom: np.asarray(image.resize(_zoomed(box, zoom)[::-1], box=box))
            return
        settings = self.index.settings
        with opened_raster(self.path, settings.bands_of(self.view), window_height) as raster:
            scale = settings.range_of(self.view)
            if raster.is_deep and not scale:
                own = nominal_range([levels := raster.levels(sampled=True)], raster.dtype)
                scale = trained_scale(self.scalings, self.view, raster.dtype, own, levels)

            def read(box: Box, zoom: float) -> Pixels:
                pixels = raster.window((*box[:2], box[2] - box[0], box[3] - box[1]), _zoomed(box, zoom), scale)
                return pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2)

            yield read


def _zoomed(box: Box, zoom: float) -> tuple[int, int]:
    return max(1, round((box[3] - box[1]) * zoom)), max(1, round((box[2] - box[0]) * zoom))


class Window(NamedTuple):
    picture: Picture
    box: Box

    @property
    def is_whole(self) -> bool:
        return self.box == (0, 0, *self.picture.size)

    def in_pixels(self, shares: NDArray[Any]) -> Box:
        """From a box in shares of the window to one in the picture."""
        start, end = np.tile(self.box[:2], 2), np.tile(self.box[2:], 2)
        return tuple((start + shares * (end - start)).round().astype(int).tolist())


def open_pictures(files: Sequence[Path], view: str, index: ImageIndex, scalings: Sequence[Scaling]) -> list[Picture]:
    from geobench.engine.maps import georeference_of, is_georeferenced  # GDAL is slow to import

    sizes = {file: raster_size(file) for file in files}
    small = [
        Sample(str(f), view, "", f) for f, size in sizes.items() if not size or math.prod(size) <= _LARGEST_DECODED
    ]
    index.choose_scales(small, scalings)
    whole = {image.sample.path: image for image in index.images(small)}
    pictures = []
    for file in files:
        size = sizes[file] or whole[file].shape()[::-1]
        georeference = georeference_of(MapFile(file)) if is_georeferenced(file) else None
        pictures.append(Picture(file, size, georeference, whole.get(file), index, view, scalings))
    return pictures


def window_batches(windows: Sequence[Window]) -> Iterator[tuple[Sequence[Window], Sequence[Window], ImageList]]:
    """Some windows, those of them that hold any data, and the images of those."""
    for picture, own in groupby(windows, lambda w: None if w.is_whole and w.picture.whole else w.picture):
        if picture is None:
            for batch in batched(own, _PHOTOS_PER_BATCH):
                yield batch, batch, _with_memory([window.picture.whole for window in batch if window.picture.whole])
            continue
        parts = list(own)
        height, width = _zoomed(parts[0].box, 1)
        with picture.reader(height) as read:
            for batch in batched(parts, max(1, _PIXELS_PER_BATCH // (height * width))):
                filled = {window: pixels for window in batch if (pixels := read(window.box, 1)).any()}
                yield batch, [*filled], _with_memory([_InMemory.of(picture.view, own) for own in filled.values()])


@dataclass(frozen=True, kw_only=True)
class _InMemory(PerturbedSample):
    """At its own size it is handed over as it is, which saves two copies."""

    array: Pixels

    @classmethod
    def of(cls, view: str, pixels: Pixels) -> Self:
        return cls(Sample("", view, "", render=lambda _: Image.fromarray(pixels)), array=pixels)

    def read(self, size: Size | None, resize: Resize = "bicubic", at_least: int = 0) -> Pixels:
        return self.array if size is None else super().read(size, resize)


def _with_memory(images: Sequence[PerturbedSample]) -> ImageList:
    """A classifier is asked for scores and then for evidence, which need the same features."""
    kept: dict[tuple[type, str], list[Features]] = {}

    def features(extractor: Extractor, images: Sequence[PerturbedSample]) -> list[Features]:
        if (key := (type(extractor), extractor.config.model_dump_json())) not in kept:
            kept[key] = list(extractor(ImageList(images)))
        return kept[key]

    return ImageList(images, cache=features)
