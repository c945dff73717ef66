"""The cache of what extractors compute from each picture. Runs that differ only after that step share it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from geobench.api import Extractor, Features, Runtime
from geobench.engine import images
from geobench.engine.images import ImageList, PerturbedSample
from geobench.engine.progress import progress_bar
from geobench.engine.threads import batched
from geobench.results.arrays import save_shard, shards_holding
from geobench.results.keys import code_digest, config_digest, digest, library_versions, source_digest

_SHARD = 128


class FeatureCache:
    def __init__(self, folder: Path, runtime: Runtime) -> None:
        self._folder = folder
        self._machine = (runtime.device.partition(":")[0], runtime.precision)
        self.hits = 0

    def __call__(self, extractor: Extractor, pictures: Sequence[PerturbedSample]) -> list[Features]:
        code = code_digest(type(extractor)), source_digest(images.__name__)
        key = digest(code, config_digest(extractor.config), self._machine, library_versions())
        folder = self._folder / key[:16]
        missing = {picture.key: picture for picture in pictures}
        found: dict[str, Features] = {}
        for keys, shard in shards_holding(folder, missing):
            matrices = np.split(shard["rows"], shard["ends"][:-1])
            found |= {key: matrix for key, matrix in zip(keys, matrices, strict=True) if missing.pop(key, None)}
        self.hits += len(found)
        with progress_bar("Extracting features", len(missing), "image") as bar:
            for keys in batched(missing, _SHARD):
                own = [missing[key] for key in keys]
                matrices = list(extractor(ImageList(own, bar.update)))
                found |= zip(keys, matrices, strict=True)
                if not any(picture.perturbation for picture in own):
                    ends = np.cumsum([len(matrix) for matrix in matrices])
                    save_shard(folder, keys, rows=np.concatenate(matrices), ends=ends)
        return [found[picture.key] for picture in pictures]
