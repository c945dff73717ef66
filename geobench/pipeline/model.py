"""A fitted method as protocols call it. Equal images are embedded once, and never again once they are in the cache."""

import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from geobench.api import (
    Embeddings,
    GeobenchError,
    LabelScores,
    Location,
    MapFile,
    Method,
    Placement,
    Priors,
    Role,
    Sample,
    Similarities,
    Weights,
)
from geobench.api.dataset import Indices
from geobench.api.method import LONGEST_EMBEDDING
from geobench.engine import distributed
from geobench.engine.camera import footprint_metres
from geobench.engine.devices import hardware_name, suggest_bfloat16
from geobench.engine.files import unchanged
from geobench.engine.images import ImageList, PerturbedSample
from geobench.engine.progress import progress_bar
from geobench.engine.ranking import dot_products, to_unit_length
from geobench.identity import digest
from geobench.pipeline.conditions import CLEAN_CONDITION
from geobench.pipeline.features import FeatureCache
from geobench.pipeline.image_index import ImageIndex
from geobench.pipeline.settings import Recipe
from geobench.pipeline.stopwatch import Stopwatch
from geobench.results.cache import load_cached, save_arrays, save_shard, shards_holding
from geobench.results.checkpoints import Checkpoint
from geobench.results.record import CLEAN, Throughput

if TYPE_CHECKING:
    from geobench.pipeline.indexed_map import IndexedMap, MapTile

# An interruption loses at most one shard. Each shard restarts the decoding pipeline, which a GPU would feel.
_CPU_SHARD, _GPU_SHARD = 512, 4096


class SearchedImageList(ImageList):
    """Implements `geobench.api.SearchedImages`."""

    def __init__(
        self, images: Sequence[PerturbedSample], embed: Callable[[], Embeddings], features: FeatureCache | None = None
    ) -> None:
        super().__init__(images, cache=features)
        self.embeddings = embed


def model_key(recipe: Recipe, weights_digest: str) -> str:
    """No released method draws random numbers once it is fitted, so their seeds share embeddings."""
    return digest(recipe.identity("embed"), weights_digest, recipe.code.is_released or recipe.runtime.seed)[:16]


class FittedModel:
    """Implements `geobench.api.Model`."""

    def __init__(
        self,
        recipe: Recipe,
        weights: Weights,
        index: ImageIndex,
        folder: Path | None = None,
        features: FeatureCache | None = None,
        stopwatch: Stopwatch | None = None,
    ) -> None:
        """`folder` caches its embeddings."""
        self.recipe, self._weights, self._index, self._folder = recipe, weights, index, folder
        self._features, self._stopwatch = features, stopwatch or Stopwatch()
        self._clean_work: list[tuple[int, float]] = []
        self.abilities: Sequence[str] = recipe.method_type.abilities
        self.calibration: Mapping[str, Any] = {}
        self.condition, self.title = CLEAN_CONDITION, "Embedding"
        self.images_embedded = self.embedding_size = 0

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        checkpoint: Checkpoint,
        index: ImageIndex,
        cache: Path,
        features: FeatureCache | None = None,
        stopwatch: Stopwatch | None = None,
    ) -> "FittedModel":
        folder = cache / "descriptors" / model_key(recipe, checkpoint.metadata.digest)
        model = cls(
            recipe, checkpoint.weights, index, folder, features or FeatureCache(cache, recipe.runtime), stopwatch
        )
        model.calibration = checkpoint.metadata.calibration
        return model

    @cached_property
    def method(self) -> Method:
        with unchanged(self.recipe.files_of("embed")):
            return _loaded(self.recipe, self._weights)

    def images(self, samples: Sequence[Sample], role: Role = "query") -> ImageList:
        return ImageList(self._index.images(samples, self.condition, role), cache=self._features)

    def predict(self, samples: Sequence[Sample]) -> LabelScores:
        """The method's rows as it gives them."""
        return self._rows(self._index.images(samples, self.condition))

    def embed(self, samples: Sequence[Sample], role: Role = "query") -> Embeddings:
        return self._comparable(self._index.images(samples, self.condition, role))

    def _comparable(self, images: Sequence[PerturbedSample]) -> Embeddings:
        rows = self._rows(images)
        return to_unit_length(rows) if self.recipe.method_type.ranks_by == "cosine" else rows

    def search(self, queries: Sequence[Sample], gallery: Sequence[Sample]) -> Iterator[tuple[Indices, Similarities]]:
        if "search" not in self.abilities:
            yield from dot_products(self.embed(queries), self.embed(gallery, "gallery"))
            return
        (asked, row_of), (shown, column_of) = self._shuffled(queries, "query"), self._shuffled(gallery, "gallery")
        by_row, start = np.argsort(row_of), 0
        with unchanged(self.recipe.files_of("embed")):
            for block in similarity_blocks(self.method, asked, shown):
                rows = by_row[slice(*np.searchsorted(row_of, [start, start + len(block)], sorter=by_row))]
                yield rows, block[np.ix_(row_of[rows] - start, column_of)]
                start += len(block)

    def _shuffled(self, samples: Sequence[Sample], role: Role) -> tuple[SearchedImageList, Indices]:
        """In the order of their keys, since a dataset's own order would tell a search which images belong together."""
        images = self._index.images(samples, self.condition, role)
        _, firsts, positions = np.unique([image.key for image in images], return_index=True, return_inverse=True)
        distinct = [images[first] for first in firsts]
        return SearchedImageList(distinct, lambda: self._comparable(distinct), self._features), positions

    def priors(self, sample: Sample) -> Priors:
        return self._index.allowed_priors(sample)

    def locate(self, queries: Sequence[Sample], map: Sequence[MapFile], priors: bool = True) -> list[Location]:
        from geobench.pipeline.indexed_map import MethodsMap  # GDAL is slow to import

        indexed, queries = self._index.map(map), queries if priors else [replace(query, priors={}) for query in queries]
        if "locate" not in self.abilities:
            with unchanged(indexed.files):
                return [indexed.geo.location(placed) for placed in self._best_tiles(queries, indexed)]
        # In the order of their keys, since neighbours in a flight are neighbours on the ground.
        photos, positions = self._shuffled(queries, "query")
        folder, locations = self._folder and self._folder.parent.with_name("maps") / self._folder.name, []
        with (
            unchanged([*indexed.files, *self.recipe.files_of("embed")]),
            self._stopwatch.timing("embed"),
            progress_bar(self.title, len(photos), "photo") as bar,
        ):
            for placed in self.method.locate(photos, MethodsMap(indexed, folder)):
                locations.append(indexed.geo.location(placed))
                bar.update()
        if len(locations) != len(photos):
            raise GeobenchError(f"{self.recipe.name} gave {len(locations):,} placements for {len(photos):,} photos.")
        return [locations[position] for position in positions]

    def _best_tiles(self, queries: Sequence[Sample], indexed: "IndexedMap") -> list[Placement]:
        """Tiles are as large as a photo's footprint, to the nearest factor of root two, where its priors give that."""
        by_size, placed = defaultdict(list), {}
        for number, image in enumerate(self._index.images(queries, self.condition)):
            metres = footprint_metres(image.shape(), image.priors) if image.priors else None
            by_size[metres and 2 ** (round(2 * np.log2(max(metres, 16))) / 2)].append(number)
        for metres, numbers in by_size.items():
            tiles = indexed.tiles(metres)
            for rows, scores in self.search([queries[number] for number in numbers], tiles):
                for row, own in zip(rows, scores, strict=True):
                    placed[numbers[row]] = cast("MapTile", tiles[own.argmax()].render).placement(float(own.max()))
        return [placed[number] for number in range(len(queries))]

    def throughput(self) -> Throughput | None:
        """The largest measurement so far with this cache, since this run may have found everything in it."""
        assert self._folder is not None
        stored = load_cached(path := self._folder / "throughput.npz")
        best = Throughput(**{name: value.item() for name, value in stored.items()}) if stored else None
        images, seconds = (sum(work[index] for work in self._clean_work) for index in (0, 1))
        if images > (best.images if best else 0):
            best = Throughput(images=int(images), seconds=seconds, hardware=hardware_name(self.recipe.runtime.device))
            save_arrays(path, {name: np.array(value) for name, value in best})
        return best

    def _rows(self, images: Sequence[PerturbedSample]) -> Embeddings:
        rows: dict[str, list[int]] = defaultdict(list)
        for row, image in enumerate(images):
            rows[image.key].append(row)
        missing = {key: images[own[0]] for key, own in rows.items()}
        result = np.empty((0, 0), np.float32)
        with self._stopwatch.timing("embed"):
            for keys, embeddings in self._shards(missing):
                if not result.size:
                    result = np.empty((len(images), embeddings.shape[1]), np.float32)
                if embeddings.shape[1] != result.shape[1]:
                    sizes = f"{result.shape[1]:,} and of {embeddings.shape[1]:,}"
                    raise GeobenchError(f"{self.recipe.name} gave rows of {sizes} values. All must be equally long.")
                for key, embedding in zip(keys, embeddings, strict=True):
                    if missing.pop(key, None):
                        result[rows[key]] = embedding
        self.embedding_size = result.shape[1]
        return result

    def _shards(self, missing: dict[str, PerturbedSample]) -> Iterator[tuple[Sequence[str], Embeddings]]:
        """Cached shards, then new ones for whatever the caller has not yet taken out of `missing`."""
        is_clean = not any(image.perturbation for image in missing.values())
        if folder := self._folder and self._folder / (CLEAN if is_clean else self.condition.key):
            yield from ((keys, shard["descriptors"]) for keys, shard in shards_holding(folder, missing))
        size = (_CPU_SHARD if self.recipe.runtime.device == "cpu" else _GPU_SHARD) * distributed.available()
        # A faulty or oversized embedding should be refused before a whole shard of them is made.
        left, alone = list(missing), int(not self.images_embedded)
        with progress_bar(self.title, len(missing), "image") as bar:
            for keys in (*batched(left[:alone], 1), *batched(left[alone:], size)):
                images, embed, started = [missing[key] for key in keys], self._embedder, time.perf_counter()
                with unchanged(self.recipe.files_of("embed")):
                    embeddings = self._checked(embed(images, bar.update), images)
                if is_clean and not (self._features and self._features.hits):
                    self._clean_work.append((len(keys), time.perf_counter() - started))
                if len(keys) > 1:
                    suggest_bfloat16(self.recipe.runtime, (time.perf_counter() - started) * len(missing) / len(keys))
                self.images_embedded += len(keys)
                if folder:
                    save_shard(folder, keys, descriptors=embeddings)
                yield keys, embeddings

    @cached_property
    def _embedder(self) -> Callable[[list[PerturbedSample], Callable[[int], object]], Embeddings]:
        # While they train together, the other processes cannot take a second job.
        if distributed.available() > distributed.count() and self.recipe.build().embeds_together:
            distributed.run_on_all_ranks(_load_on_rank, name := uuid.uuid4().hex, self.recipe, self._weights)

            def embed_on_all_ranks(images: list[PerturbedSample], on_read: Callable[[int], object]) -> Embeddings:
                shares = distributed.run_on_all_ranks(_embed_on_rank, name, images)
                on_read(len(images))
                return np.concatenate([share for share in shares if share is not None])

            return embed_on_all_ranks
        method = self.method
        return lambda images, on_read: method.embed(ImageList(images, on_read, self._features))

    def _checked(self, embeddings: Embeddings, images: list[PerturbedSample]) -> Embeddings:
        embeddings, name = np.asarray(embeddings, np.float32), self.recipe.name
        if embeddings.ndim != 2 or len(embeddings) != len(images) or not embeddings.size:
            raise GeobenchError(
                f"{name} gave an array of shape {embeddings.shape} for {len(images)} images; "
                "`embed` must give one row for each."
            )
        if embeddings.shape[1] > LONGEST_EMBEDDING:
            raise GeobenchError(
                f"{name} gives {embeddings.shape[1]:,} values, past the limit of {LONGEST_EMBEDDING:,}."
            )
        if len(broken := np.flatnonzero(~np.isfinite(embeddings).all(axis=1))):
            raise GeobenchError(
                f"{name} gave NaN or infinity for {images[broken[0]].sample.id}, which cannot be ranked."
            )
        return embeddings


def similarity_blocks(method: Method, queries: SearchedImageList, gallery: SearchedImageList) -> Iterator[Similarities]:
    """What the method's own search gives, checked. Minus infinity becomes the lowest number."""
    result, rows = method.search(queries, gallery), 0
    expected = f"`search` must give a row of {len(gallery):,} numbers for each of {len(queries):,} queries"
    for given in [result] if hasattr(result, "shape") else result:
        block = np.atleast_2d(np.asarray(given, np.float32))
        rows += len(block)
        if block.shape[1:] != (len(gallery),) or rows > len(queries):
            raise GeobenchError(f"{expected}, but {type(method).__name__} gave an array of shape {block.shape}.")
        if not (block < np.inf).all():
            raise GeobenchError(f"{expected}, but {type(method).__name__} gave NaN or infinity.")
        yield block.clip(np.finfo(np.float32).min)
    if rows < len(queries):
        raise GeobenchError(f"{expected}, but {type(method).__name__} gave {rows:,} rows.")


def _loaded(recipe: Recipe, weights: Weights) -> Method:
    method = recipe.build()
    method.load(weights)
    return method


_on_this_rank: dict[str, Method] = {}
"""Under torchrun, the one method that this process embeds with."""


def _load_on_rank(name: str, recipe: Recipe, weights: Weights) -> None:
    _on_this_rank.clear()
    _on_this_rank[name] = _loaded(replace(recipe, runtime=distributed.own_runtime(recipe.runtime)), weights)


def _embed_on_rank(name: str, images: list[PerturbedSample]) -> Embeddings | None:
    own = images[distributed.own_share(len(images))]
    return _on_this_rank[name].embed(ImageList(own)) if own else None
