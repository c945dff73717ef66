"""A fitted method loaded in every process, each of which embeds its share of the pictures."""

import uuid
from collections.abc import Callable

import numpy as np

from geobench.api import Descriptors, Method, Weights
from geobench.engine import distributed
from geobench.engine.images import ImageList, PerturbedSample
from geobench.pipeline.recipes import Recipe

_loaded: dict[str, Method] = {}
"""In each process, the one method in use."""


class SharedMethod:
    def __init__(self, recipe: Recipe, weights: Weights) -> None:
        self._name = uuid.uuid4().hex
        distributed.run_on_all_ranks(_load, self._name, recipe, weights)

    def embed(self, pictures: list[PerturbedSample], on_read: Callable[[int], object]) -> Descriptors:
        shares = distributed.run_on_all_ranks(_embed_share, self._name, pictures)
        on_read(len(pictures))
        return np.concatenate([share for share in shares if share is not None])


def _load(name: str, recipe: Recipe, weights: Weights) -> None:
    _loaded.clear()
    _loaded[name] = recipe.build()
    _loaded[name].load(weights)


def _embed_share(name: str, pictures: list[PerturbedSample]) -> Descriptors | None:
    own = pictures[distributed.own_share(len(pictures))]
    return _loaded[name].embed(ImageList(own)) if own else None
