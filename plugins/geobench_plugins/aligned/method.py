"""`aligned`. Two views from above differ mostly by a turn, a zoom and a shift, so it searches over those."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import batched

import numpy as np
import torch
from torch import nn

from geobench.api import (
    Curves,
    GeobenchError,
    Images,
    Map,
    Method,
    Placement,
    Sample,
    SearchedImages,
    Similarities,
    Training,
    Weights,
)
from geobench.engine.backbone_config import CHECK_BACKBONE
from geobench.engine.backbones import load_backbone
from geobench.engine.inference import prepare_for_inference
from geobench.engine.progress import progress_bar
from geobench.engine.state import load_state, save_state
from geobench.engine.threads import map_ahead
from geobench_plugins.aligned.cells import CellNetwork
from geobench_plugins.aligned.config import AlignedConfig
from geobench_plugins.aligned.on_map import MapMatcher
from geobench_plugins.aligned.on_tiles import WHITENED_IMAGES, TileMatcher, read_square
from geobench_plugins.aligned.poses import shrunk
from geobench_plugins.aligned.refinement import CLOSE
from geobench_plugins.aligned.training import train_cells

MOST_PAIRS = 1_000_000_000
_TILES_AT_ONCE = 16


class Aligned(Method):
    """Compares feature maps under a search over turn, zoom and shift, and refines the best matches.

    It needs no training. The preset `trained` teaches its cells from the training split's drone and satellite views.
    """

    version = 1
    config: AlignedConfig
    abilities = ("search", "locate")
    budget_settings = {}  # its defaults lie within every task's budget
    presets = {
        "trained": {"steps": 400},
        "dinov2": {"backbone": "vit_small_patch14_dinov2.lvd142m", "stages": (3, 6)},
    }
    check_settings = CHECK_BACKBONE | {"turns": 4, "network_turns": 4, "zooms": (1, 1), "cells": 4, "shortlist": 2}

    @property
    def trains(self) -> bool:
        return self.config.steps > 0

    @property
    def departures(self) -> Sequence[str]:
        return ("Cells are whitened with statistics of the gallery or the map, without labels and without any query.",)

    def training_steps(self, samples: Sequence[Sample]) -> int:
        return self.config.steps

    def _build(self, pretrained: bool) -> CellNetwork:
        config = self.config
        torch.manual_seed(self.runtime.seed)
        return CellNetwork(
            load_backbone(config.backbone, 224, pretrained, config.backbone_weights, any_size=True), config.stages
        )

    def fit(self, training: Training) -> Curves:
        self.network = self._build(self.config.pretrained)
        return train_cells(self.network, training, self.config, self.runtime) if self.trains else {}

    def save(self) -> Weights:
        return save_state(self.network)

    def load(self, weights: Weights) -> None:
        self.network = network = self._build(pretrained=False)
        if "heads.0.weight" in weights:
            network.heads = nn.ModuleList(nn.Linear(*weights[f"heads.{n}.weight"].shape[::-1]) for n in range(2))
        load_state(network, weights, self.config.backbone)
        prepare_for_inference(network, network.backbone.model, self.runtime)

    def locate(self, photos: Images, map: Map) -> Iterator[Placement | None]:
        matcher = MapMatcher(self.network, self.runtime, self.config, map)
        side = 3 * self.config.cells * self.network.stride
        for photo, priors in zip(photos.map(lambda pixels: shrunk(pixels, side), side), photos.priors, strict=True):
            with torch.inference_mode():
                placed = matcher.locate(photo, priors)
            yield placed

    @torch.inference_mode()
    def search(self, queries: SearchedImages, gallery: SearchedImages) -> Similarities:
        """The satellite side is the one that is turned, in both directions, since it has the fewer images."""
        if len(queries) * len(gallery) > MOST_PAIRS:
            raise GeobenchError(f"aligned compares every pair, and is past its limit of {MOST_PAIRS:,} pairs.")
        config, side = self.config, self.config.cells * self.network.stride
        sampled = [read_square(gallery, index, side) for index in range(min(len(gallery), WHITENED_IMAGES))]
        matcher = TileMatcher(self.network, self.runtime, config, sampled)
        tiles_ask = set(queries.views) == {"satellite"} != set(gallery.views)
        photos, tiles = (gallery, queries) if tiles_ask else (queries, gallery)
        scores, choices = _compare_all(matcher, photos, tiles)

        ranked = scores if tiles_ask else scores.T
        read_tile = lru_cache(2048)(lambda index: read_square(tiles, index, 2 * side))
        with progress_bar("Refining", len(queries) * bool(config.shortlist), "query") as bar:
            for query, row in enumerate(ranked if config.shortlist else ()):
                best = np.argsort(-row, kind="stable")[: config.shortlist]
                best = best[row[best] >= min(CLOSE * row[best[0]], row[best[0]])].tolist()
                for photo, own in [(photo, [query]) for photo in best] if tiles_ask else [(query, best)]:
                    guesses = [matcher.guess(n, read_tile(n), choices[n, photo], scores[n, photo]) for n in own]
                    for guess in matcher.refined(read_square(photos, photo, side), read_tile, guesses):
                        scores[guess.source, photo] = 1 + guess.score  # above all that were not refined
                bar.update()
        return ranked


def _compare_all(matcher: TileMatcher, photos: Images, tiles: Images) -> tuple[Similarities, np.ndarray]:
    """The best score and its pose, each as [tile, photo]."""
    parts, shape = [], (len(tiles), len(photos))
    with progress_bar("Describing photos", len(photos), "image") as bar:
        for batch in batched(map_ahead(lambda n: read_square(photos, n, matcher.side), range(len(photos)), 64), 32):
            parts.append(matcher.photo_cells(batch))
            bar.update(len(batch))
    cells, scores, choices = torch.cat(parts), np.empty(shape, np.float32), np.empty(shape, np.int32)
    parts.clear()
    with progress_bar("Comparing tiles", len(tiles), "tile") as bar:
        for numbers in map(list, batched(range(len(tiles)), _TILES_AT_ONCE)):
            pictures = [*map_ahead(lambda n: read_square(tiles, n, 2 * matcher.side), numbers, 0)]
            scores[numbers], choices[numbers] = matcher.compare(cells, pictures)
            bar.update(len(numbers))
    return scores, choices
