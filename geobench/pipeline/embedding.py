"""The embed stage. Equal pictures are embedded once, and never again once they are in the cache."""

import hashlib
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from geobench.api import Classifier, Descriptors, GeobenchError, Weights
from geobench.api.method import LONGEST_DESCRIPTOR
from geobench.api.perturbation import Role
from geobench.engine import distributed
from geobench.engine.devices import hardware_name
from geobench.engine.images import ImageList, PerturbedSample
from geobench.engine.progress import progress_bar
from geobench.engine.threads import batched
from geobench.pipeline.conditions import CLEAN_CONDITION, Condition
from geobench.pipeline.data import Listing
from geobench.pipeline.recipes import Recipe
from geobench.pipeline.shared_method import SharedMethod
from geobench.results.arrays import load_cached, save_arrays, save_shard, shards_holding
from geobench.results.features import FeatureCache
from geobench.results.record import Throughput

# An interruption loses at most one shard. Each shard restarts the decoding pipeline, which a GPU would feel.
_CPU_SHARD, _GPU_SHARD = 512, 4096


def pictures_of(
    listing: Listing, condition: Condition = CLEAN_CONDITION, role: Role = "query"
) -> list[PerturbedSample]:
    pictures = []
    for sample, content in zip(listing.samples, listing.contents, strict=True):
        applied = condition if condition.touches(sample, role) else CLEAN_CONDITION
        key = _hash(content, listing.drawing_code if sample.render else "", applied.key)
        pictures.append(
            PerturbedSample(sample, applied.perturbation, int(_hash(content), 16) if applied.perturbation else 0, key)
        )
    return pictures


class Embedder:
    """A fitted method, and the folder that caches its descriptors. A classifier's are its `labels` scores."""

    def __init__(
        self,
        recipe: Recipe,
        weights: Weights,
        cache: Path | None,
        features: FeatureCache | None = None,
        labels: int | None = None,
    ) -> None:
        self._recipe = recipe
        self._weights = weights
        self._cache = cache
        self._features = features
        self._labels = labels
        self._clean_work: list[tuple[int, float]] = []
        self.images_embedded = 0

    @cached_property
    def _describe(self) -> Callable[[list[PerturbedSample], Callable[[int], object]], Descriptors]:
        method = self._recipe.build()
        # Other processes have no feature cache, which most classifiers live on.
        if distributed.available() > 1 and (method.fits_together or not isinstance(method, Classifier)):
            return SharedMethod(self._recipe, self._weights).embed
        method.load(self._weights)
        return lambda pictures, on_read: method.embed(ImageList(pictures, on_read, self._features))

    def embed(
        self, pictures: Sequence[PerturbedSample], title: str, condition: Condition = CLEAN_CONDITION
    ) -> Descriptors:
        """A row for each."""
        rows: dict[str, list[int]] = defaultdict(list)
        for row, picture in enumerate(pictures):
            rows[picture.key].append(row)
        missing = {key: pictures[own[0]] for key, own in rows.items()}
        if not any(picture.perturbation for picture in missing.values()):
            condition = CLEAN_CONDITION

        result = np.empty((0, 0), np.float32)
        for keys, descriptors in self._shards(missing, title, self._folder(condition)):
            if not result.size:
                result = np.empty((len(pictures), descriptors.shape[1]), np.float32)
            for key, descriptor in zip(keys, descriptors, strict=True):
                if missing.pop(key, None):
                    result[rows[key]] = descriptor
        return result

    def forget(self, condition: Condition) -> None:
        """Drop a scored perturbation's descriptors: a sweep would otherwise keep a gigabyte for each condition."""
        if condition.perturbation and (folder := self._folder(condition)):
            shutil.rmtree(folder, ignore_errors=True)

    def throughput(self) -> Throughput | None:
        """The largest measurement so far with this cache, since this run may have found everything in it."""
        assert self._cache is not None
        path = self._cache / "throughput.npz"
        stored = load_cached(path)
        best = Throughput(**{name: value.item() for name, value in stored.items()}) if stored else None
        images, seconds = (sum(work[index] for work in self._clean_work) for index in (0, 1))
        if images > (best.images if best else 0):
            best = Throughput(images=int(images), seconds=seconds, hardware=hardware_name(self._recipe.runtime.device))
            save_arrays(path, {name: np.array(value) for name, value in best})
        return best

    def _folder(self, condition: Condition) -> Path | None:
        return self._cache / condition.key[:16] if self._cache else None

    def _shards(
        self, missing: dict[str, PerturbedSample], title: str, folder: Path | None
    ) -> Iterator[tuple[list[str], Descriptors]]:
        """Cached shards, then new ones for whatever the caller has not yet taken out of `missing`."""
        if folder:
            yield from ((keys, shard["descriptors"]) for keys, shard in shards_holding(folder, missing))
        shard_size = (_CPU_SHARD if self._recipe.runtime.device == "cpu" else _GPU_SHARD) * distributed.available()
        with progress_bar(title, len(missing), "image") as bar:
            for keys in _shard_keys(list(missing), shard_size, first_alone=not self.images_embedded):
                pictures = [missing[key] for key in keys]
                describe, started = self._describe, time.perf_counter()
                descriptors = self._checked(describe(pictures, bar.update), pictures)
                had_features = self._features and self._features.hits
                if not had_features and not any(picture.perturbation for picture in pictures):
                    self._clean_work.append((len(keys), time.perf_counter() - started))
                self.images_embedded += len(keys)
                if folder:
                    save_shard(folder, keys, descriptors=descriptors)
                yield keys, descriptors

    def _checked(self, descriptors: Descriptors, pictures: list[PerturbedSample]) -> Descriptors:
        descriptors = np.asarray(descriptors, np.float32)
        if descriptors.ndim != 2 or len(descriptors) != len(pictures) or not descriptors.size:
            raise GeobenchError(
                f"{self._recipe.name} gave an array of shape {descriptors.shape} for {len(pictures)} images; "
                "`embed` must give one row for each."
            )
        if descriptors.shape[1] > LONGEST_DESCRIPTOR:
            size = descriptors.shape[1]
            raise GeobenchError(f"{self._recipe.name} gives {size:,} values, past the limit of {LONGEST_DESCRIPTOR:,}.")
        if self._labels and descriptors.shape[1] != self._labels:
            raise GeobenchError(f"{self._recipe.name} gave {descriptors.shape[1]} scores for {self._labels} labels.")
        if len(broken := np.flatnonzero(~np.isfinite(descriptors).all(axis=1))):
            raise GeobenchError(
                f"{self._recipe.name} gave NaN or infinity for {pictures[broken[0]].sample.id}, which cannot be ranked."
            )
        return descriptors


def _shard_keys(keys: list[str], size: int, first_alone: bool) -> list[list[str]]:
    """A faulty or oversized descriptor should be refused before a whole shard of them is made."""
    return [*batched(keys[:first_alone], 1), *batched(keys[first_alone:], size)]


def _hash(*texts: str) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:32]
