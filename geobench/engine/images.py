"""The pictures of samples, as methods receive them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import cv2
import numpy as np
from PIL import Image

from geobench.api import Extractor, Features, Perturbation, Pixels, Resize, Sample
from geobench.engine.decoding import decode, large_image_lock, to_pixels
from geobench.engine.threads import batched, map_ahead

_T = TypeVar("_T")


@dataclass(frozen=True)
class PerturbedSample:
    """A sample, and what is done to it."""

    sample: Sample
    perturbation: Perturbation | None = None
    seed: int = 0
    key: str = ""
    """Equal for equal pixels. Caches need it."""

    def read(self, size: int | None, resize: Resize = "bicubic") -> Pixels:
        image = self._perturbed(self._drawn(), "native")
        if size is not None:
            image = _resized(image, size, resize)
        return to_pixels(self._perturbed(image, "resized"))

    def use(self, function: Callable[[Pixels], _T], size: int | None = None, resize: Resize = "bicubic") -> _T:
        """On any thread."""
        with large_image_lock(self.sample.path):
            return function(self.read(size, resize))

    def _drawn(self) -> Image.Image:
        source = decode(self.sample.path, self.sample.ignore_exif) if self.sample.path else None
        image = self.sample.render(source) if self.sample.render else source
        if image is None:
            raise ValueError(f"Sample {self.sample.id} has neither a path nor a renderer")
        return image

    def _perturbed(self, image: Image.Image, stage: str) -> Image.Image:
        if self.perturbation is None or self.perturbation.stage != stage:
            return image
        pixels = np.require(to_pixels(image), requirements="W")
        return Image.fromarray(self.perturbation.apply(pixels, np.random.default_rng(self.seed)))


def _resized(image: Image.Image, size: int, resize: Resize) -> Image.Image:
    if resize == "linear":
        return Image.fromarray(cv2.resize(to_pixels(image), (size, size), interpolation=cv2.INTER_LINEAR_EXACT))
    return image.resize((size, size), Image.Resampling.BICUBIC)


def _ignore(count: int) -> None:
    """Not a lambda, so that a list can be sent to another process."""


class ImageList:
    """Implements `geobench.api.Images`."""

    def __init__(
        self,
        pictures: Sequence[PerturbedSample],
        on_read: Callable[[int], object] = _ignore,
        cache: Callable[[Extractor, Sequence[PerturbedSample]], list[Features]] | None = None,
    ) -> None:
        self._pictures = pictures
        self._on_read = on_read
        self._cache = cache

    def __len__(self) -> int:
        return len(self._pictures)

    def read(self, index: int, size: int | None = None, resize: Resize = "bicubic") -> Pixels:
        pixels = self._pictures[index].use(np.asarray, size, resize)
        self._on_read(1)
        return pixels

    def batches(self, size: int, batch_size: int, resize: Resize = "bicubic") -> Iterator[Pixels]:
        decoded = map_ahead(lambda picture: picture.use(np.asarray, size, resize), self._pictures, 2 * batch_size)
        for batch in batched(decoded, batch_size):
            yield np.stack(batch)
            self._on_read(len(batch))

    def map(self, function: Callable[[Pixels], _T]) -> Iterator[_T]:
        for result in map_ahead(lambda picture: picture.use(function), self._pictures, ahead=0):
            yield result
            self._on_read(1)

    def features(self, extractor: Extractor) -> list[Features]:
        if self._cache is None:
            return list(extractor(self))
        features = self._cache(extractor, self._pictures)
        self._on_read(len(self))
        return features
