"""The cache of what extractors compute from each image."""

from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from geobench.api import (
    Extractor,
    Features,
    Runtime,
)
from geobench.engine.images import ImageList, PerturbedSample
from geobench.engine.progress import progress_bar
from geobench.identity import code_of, digest
from geobench.results.cache import clear_stage, save_shard, shards_holding
from geobench.values import public_settings

_FEATURE_SHARD = 128


class FeatureCache:
    """What extractors compute from each image. Runs that differ only after that step share it."""

    def __init__(self, cache: Path, runtime: Runtime, force: bool = False) -> None:
        self._cache, self._force, self._keys = cache, force, set[str]()
        self._machine = (runtime.device.partition(":")[0], runtime.precision)
        self.hits = 0

    def __call__(self, extractor: Extractor, images: Sequence[PerturbedSample]) -> list[Features]:
        code = code_of(type(extractor), "geobench.engine.images")
        key = digest(
            code.exact_digest, code.parts, type(extractor).__name__, public_settings(extractor.config), self._machine
        )[:16]
        folder, missing = self._cache / "features" / key, {image.key: image for image in images}
        found: dict[str, Features] = {}
        for keys, shard in shards_holding(folder, missing):
            matrices = zip(keys, np.split(shard["rows"], shard["ends"][:-1]), strict=True)
            found |= {own: matrix for own, matrix in matrices if own in missing}
        if key not in self._keys and (self._force or (found and not code.is_released)):
            self._keys.add(key)
            if self._force or not self._gives_the_same(extractor, missing[first := next(iter(found))], found[first]):
                clear_stage(self._cache, "features", key)
                found = {}
        self.hits += len(found)
        with progress_bar("Extracting features", len(missing) - len(found), "image") as bar:
            for batch in batched([own for own in missing if own not in found], _FEATURE_SHARD):
                extracted = list(extractor(ImageList([missing[own] for own in batch], bar.update)))
                found |= zip(batch, extracted, strict=True)
                if not any(missing[own].perturbation for own in batch):
                    save_shard(folder, batch, rows=np.concatenate(extracted), ends=np.cumsum([*map(len, extracted)]))
        return [found[image.key] for image in images]

    def _gives_the_same(self, extractor: Extractor, image: PerturbedSample, cached: Features) -> bool:
        return are_close(next(iter(extractor(ImageList([image])))), cached, self._machine[1])


def are_close(first: Any, second: Any, precision: str) -> bool:
    """But for the rounding that another batch size or thread count brings."""
    tolerance = 1e-4 if precision == "float32" else 3e-2
    first, second = np.asarray(first, float), np.asarray(second, float)
    return first.shape == second.shape and bool(np.linalg.norm(first - second) <= tolerance * np.linalg.norm(second))
