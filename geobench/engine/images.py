"""The images of samples, as methods receive them."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import batched, product

import cv2
import numpy as np
from PIL import Image

from geobench.api import Extractor, Features, GeobenchError, Perturbation, Pixels, Priors, Resize, Sample, Size
from geobench.engine.decoding import (
    AS_STORED,
    Reading,
    decode,
    jpeg_shape,
    large_image_lock,
    large_images_allowed,
    to_pixels,
)
from geobench.engine.files import SourceFile, unchanged, unwatched
from geobench.engine.memory import KeptImages
from geobench.engine.threads import map_ahead


@dataclass(frozen=True)
class PerturbedSample:
    """A sample, and what is done to it."""

    sample: Sample
    perturbation: Perturbation | None = None
    content: str = ""
    """Equal for equal pixels before the perturbation, which it seeds."""
    key: str = ""
    """Equal where a method is shown the same. Caches need it."""
    files: Sequence[SourceFile] = ()
    priors: Priors = field(default_factory=dict)
    """Those that the task allows."""
    reading: Reading = AS_STORED
    pixels: int = 0
    """How many its file has, if that is known."""
    kept: KeptImages | None = None
    """Where it stays once resized, for the conditions that change it only then."""

    def read(self, size: Size | None, resize: Resize = "bicubic", at_least: int = 0) -> Pixels:
        read = partial(self._resized, size, resize, at_least)
        kept = None if at_least or self._stage == "native" else self.kept
        pixels = kept.get((self.content, str(size), resize), read) if kept else read()
        return self._perturbed(pixels) if self._stage == "resized" else pixels

    def use[T](
        self, function: Callable[[Pixels], T], size: Size | None = None, resize: Resize = "bicubic", at_least: int = 0
    ) -> T:
        """On any thread."""
        with large_image_lock(self.pixels):
            return function(self.read(size, resize, at_least))

    def shape(self) -> tuple[int, int]:
        if self.sample.path and not self.sample.render and not self.perturbation:
            with unchanged(self.files):
                if shape := jpeg_shape(self.sample.path, self.sample.ignore_exif):
                    return shape
        return self.use(lambda pixels: (pixels.shape[0], pixels.shape[1]))

    def _drawn(self, at_least: int) -> Image.Image:
        """A renderer or a perturbation works on all pixels."""
        path, at_least = self.sample.path, 0 if self.sample.render or self.perturbation else at_least
        source = decode(path, self.sample.ignore_exif, self.reading, at_least) if path else None
        image = self.sample.render(source) if self.sample.render else source
        if image is None:
            raise GeobenchError(f"The sample {self.sample.id} has neither a path nor a renderer.")
        return image

    @property
    def _stage(self) -> str | None:
        return self.perturbation.stage if self.perturbation else None

    def _resized(self, size: Size | None, resize: Resize, at_least: int) -> Pixels:
        with large_images_allowed, unwatched(), unchanged(self.files):
            image = self._drawn(at_least)
            if self._stage == "native":
                image = Image.fromarray(self._perturbed(to_pixels(image)))
            if size is None:
                return to_pixels(image)
            height, width = size if isinstance(size, Sequence) else (size, size)
            if resize == "linear":
                return cv2.resize(to_pixels(image), (width, height), interpolation=cv2.INTER_LINEAR_EXACT)
            has_size = image.size == (width, height)
            return to_pixels(image if has_size else image.resize((width, height), Image.Resampling.BICUBIC))

    def _perturbed(self, pixels: Pixels) -> Pixels:
        assert self.perturbation is not None
        with unwatched():
            changed = self.perturbation.apply(np.require(pixels, requirements="W"), seeded_by(self.content))
        if changed.dtype != np.uint8 or changed.shape[2:] != (3,):
            name = type(self.perturbation).__name__
            raise GeobenchError(f"{name} must give uint8 [height, width, 3], not {changed.dtype} {changed.shape}.")
        return np.ascontiguousarray(changed)


def covering_corners(shape: Sequence[int], side: int) -> Iterator[tuple[int, ...]]:
    """Top and left of squares that cover a picture row by row, overlapping where it is no whole number of them."""
    starts = (np.linspace(0, max(0, length - side), math.ceil(length / side)).astype(int) for length in shape[:2])
    return product(*(own.tolist() for own in starts))


def seeded_by(content: str) -> np.random.Generator:
    return np.random.default_rng(int(hashlib.sha256(content.encode()).hexdigest()[:32], 16))


def _ignore(count: int) -> None:
    """Not a lambda, so that a list can be sent to another process."""


class ImageList:
    """Implements `geobench.api.Images`."""

    def __init__(
        self,
        images: Sequence[PerturbedSample],
        on_read: Callable[[int], object] = _ignore,
        cache: Callable[[Extractor, Sequence[PerturbedSample]], list[Features]] | None = None,
    ) -> None:
        self._images = images
        self._on_read = on_read
        self._cache = cache

    @cached_property
    def views(self) -> list[str]:
        return [image.sample.view for image in self._images]

    @cached_property
    def priors(self) -> list[Priors]:
        return [dict(image.priors) for image in self._images]

    def __len__(self) -> int:
        return len(self._images)

    def shape(self, index: int) -> tuple[int, int]:
        return self._images[index].shape()

    def read(self, index: int, size: Size | None = None, resize: Resize = "bicubic") -> Pixels:
        pixels = self._images[index].use(np.asarray, size, resize)
        self._on_read(1)
        return pixels

    def batches(self, size: Size, batch_size: int, resize: Resize = "bicubic") -> Iterator[Pixels]:
        decoded = map_ahead(lambda image: image.use(np.asarray, size, resize), self._images, 2 * batch_size)
        for batch in batched(decoded, batch_size):
            yield np.stack(batch)
            self._on_read(len(batch))

    def map[T](self, function: Callable[[Pixels], T], at_least: int = 0) -> Iterator[T]:
        for result in map_ahead(lambda image: image.use(function, at_least=at_least), self._images, ahead=0):
            yield result
            self._on_read(1)

    def features(self, extractor: Extractor) -> list[Features]:
        if self._cache is None:
            return list(extractor(self))
        features = self._cache(extractor, self._images)
        self._on_read(len(self))
        return features
