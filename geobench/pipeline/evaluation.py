"""The score stage: every split under every condition that touches it."""

from collections.abc import Sequence

import numpy as np

from geobench.pipeline.conditions import Condition
from geobench.pipeline.data import ListedSplit
from geobench.pipeline.embedding import Embedder, pictures_of
from geobench.pipeline.recipes import Recipe
from geobench.pipeline.stopwatch import Stopwatch
from geobench.protocols import crossview, multilabel, summary
from geobench.protocols.scores import Outcomes
from geobench.results.arrays import load_cached, save_arrays
from geobench.results.checkpoints import Checkpoint
from geobench.results.features import FeatureCache
from geobench.results.keys import digest, source_digest
from geobench.results.store import Store


def protocol_key() -> str:
    return digest(source_digest(crossview.__name__), source_digest(summary.__name__))


class Evaluator:
    """Tests one checkpoint."""

    def __init__(self, recipe: Recipe, checkpoint: Checkpoint, store: Store, stopwatch: Stopwatch) -> None:
        self._store, self._stopwatch, self._decisions = store, stopwatch, checkpoint.origin.decisions
        self._key = digest(recipe.key("embed"), checkpoint.origin.digest)[:16]
        features = FeatureCache(store.cache / "features", recipe.runtime)
        labels = len(self._decisions.labels) if self._decisions else None
        self.embedder = Embedder(recipe, checkpoint.weights, store.cache / "descriptors" / self._key, features, labels)

    def evaluate(
        self, splits: dict[str, ListedSplit], conditions: Sequence[Condition]
    ) -> dict[tuple[str, str], Outcomes]:
        """Outcomes by split and condition, from the cache where they are there."""
        outcomes = {}
        with self._store.lock(self._key):
            for condition in conditions:
                for name, split in splits.items():
                    if not condition.perturbation or _touches(condition, split):
                        outcomes[name, condition.name] = self._outcomes(name, split, condition)
                self.embedder.forget(condition)
        return outcomes

    def _outcomes(self, name: str, split: ListedSplit, condition: Condition) -> Outcomes:
        key = digest(split.key, condition.key, protocol_key(), self._decisions and self._decisions.model_dump())
        path = self._store.cache / "outcomes" / self._key / f"{key[:16]}.npz"
        if (outcomes := load_cached(path)) is None:
            outcomes = self._compute(f"{name} {condition.name}", split, condition)
            save_arrays(path, outcomes, compress=True)
        return outcomes

    def _compute(self, title: str, split: ListedSplit, condition: Condition) -> Outcomes:
        with self._stopwatch.timing("embed"):
            queries = self.embedder.embed(
                pictures_of(split.queries, condition, "query"), f"{title}, queries", condition
            )
            gallery = self.embedder.embed(
                pictures_of(split.gallery, condition, "gallery"), f"{title}, gallery", condition
            )
        with self._stopwatch.timing("score"):
            samples = split.queries.samples
            if decisions := self._decisions:
                outcomes = multilabel.evaluate(queries, samples, decisions.labels, decisions.thresholds)
            else:
                outcomes = crossview.evaluate(queries, samples, gallery, split.gallery.samples, split.multi_query)
        return outcomes | {"descriptor_size": np.array(queries.shape[1])}


def _touches(condition: Condition, split: ListedSplit) -> bool:
    return any(condition.touches(sample, "query") for sample in split.queries.samples) or any(
        condition.touches(sample, "gallery") for sample in split.gallery.samples
    )
