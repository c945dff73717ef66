"""Teaches the cells which ground is the same. No poses are given, so the untrained matcher aligns the views first."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from geobench.api import Curves, GeobenchError, Pixels, Runtime, Training
from geobench.api.maps import Homography
from geobench.engine.geodesy import similarity
from geobench.engine.progress import progress_bar
from geobench.engine.threads import map_ahead
from geobench.training import TrainingConfig, train
from geobench_plugins.aligned.cells import CellNetwork, Whitening, unit
from geobench_plugins.aligned.config import AlignedConfig
from geobench_plugins.aligned.on_tiles import WHITENED_IMAGES, TileMatcher, read_square
from geobench_plugins.aligned.poses import warp

log = logging.getLogger("geobench.plugins")

_PHOTOS_OF_PLACE, _KEPT_SHARE, _TEMPERATURE = 4, 0.85, 0.1


class Pair(NamedTuple):
    score: float
    photo: int
    tile: int
    to_tile: Homography


def train_cells(network: CellNetwork, training: Training, config: AlignedConfig, runtime: Runtime) -> Curves:
    by_place: dict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for index, sample in enumerate(training.samples):
        by_place[sample.place][sample.view == "satellite"].append(index)
    places, rng = [own for own in by_place.values() if all(own)], np.random.default_rng(runtime.seed)
    if len(places) < 2:
        raise GeobenchError("Training needs at least two places that have both a satellite image and another view.")
    places = [
        places[n] for n in rng.permutation(len(places))[: config.steps * config.batch_size // _PHOTOS_OF_PLACE + 2]
    ]

    side, pairs = config.cells * network.stride, list[Pair]()
    with torch.no_grad(), progress_bar("Aligning the training views", len(places), "place") as bar:
        sampled = [read_square(training.images, tiles[0], side) for _, tiles in places[:WHITENED_IMAGES]]
        matcher = TileMatcher(network.to(runtime.device), runtime, config, sampled)
        for photos, tiles in places:
            pairs += _aligned(
                matcher, training, rng.permutation(photos)[:_PHOTOS_OF_PLACE].tolist(), int(rng.choice(tiles))
            )
            bar.update()
    pairs = sorted(pairs, key=lambda pair: -pair.score)[
        : round(_KEPT_SHARE * len(pairs))
    ]  # the worst may be misaligned

    network.heads = nn.ModuleList(map(_as_layer, (matcher.describer.fine, matcher.describer.coarse)))
    epochs = max(own for own in range(1, 11) if config.steps % own == 0)  # for the curves
    schedule = TrainingConfig(
        epochs=epochs,
        optimizer="adamw",
        lr=config.lr,
        body_lr_factor=1,
        weight_decay=0.01,
        schedule="cosine",
        warmup=0.1,
    )
    loader = _PairLoader(training, pairs, config, runtime.seed, config.steps // epochs, side, network.stride)
    return train(_CellLoss(network), network.heads.parameters(), loader, schedule, runtime, training.resume_folder)


def _aligned(matcher: TileMatcher, training: Training, photos: list[int], tile: int) -> Iterator[Pair]:
    pictures = [read_square(training.images, photo, matcher.side) for photo in photos]
    shown = read_square(training.images, tile, 2 * matcher.side)
    (scores,), (choices,) = matcher.compare(matcher.photo_cells(pictures), [shown])
    for photo, picture, score, choice in zip(photos, pictures, scores, choices, strict=True):
        guess = matcher.guess(0, shown, choice, score)
        for _ in range(2):
            (guess,) = matcher.refined(picture, lambda _: shown, [guess])
        yield Pair(guess.score, photo, tile, guess.to_source)


def _as_layer(whitening: Whitening) -> nn.Linear:
    """So that training starts from the untrained matcher."""
    layer = nn.Linear(*whitening.axes.shape)
    layer.load_state_dict({"weight": whitening.axes.T, "bias": -whitening.mean @ whitening.axes})
    return layer


@dataclass
class _PairLoader:
    training: Training
    pairs: list[Pair]
    config: AlignedConfig
    seed: int
    steps_per_epoch: int
    side: int
    stride: int

    def batches(self, steps: range) -> Iterator[dict[str, Tensor]]:
        return map_ahead(self._batch, steps, 2)

    def _batch(self, step: int) -> dict[str, Tensor]:
        rng = np.random.default_rng([self.seed, step])
        drawn = {
            self.pairs[n].tile: self.pairs[n] for n in rng.integers(len(self.pairs), size=4 * self.config.batch_size)
        }
        views = [self._views(pair, rng) for pair in [*drawn.values()][: self.config.batch_size]]
        photos, tiles, valid = (torch.from_numpy(np.stack(own)) for own in zip(*views, strict=True))
        return {"images": torch.cat([photos, tiles]), "valid": valid}

    def _views(self, pair: Pair, rng: np.random.Generator) -> tuple[Pixels, Pixels, np.ndarray]:
        """Both in one frame, the tile as far off as a coarse match is."""
        middle, shape = self.side / 2, (self.side, self.side)
        to_centre = similarity(shift=(-middle, -middle))
        to_frame = (
            similarity(rng.uniform(0.9, 1.6), rng.uniform(0, 360), middle + rng.uniform(-1, 1, 2) * self.stride)
            @ to_centre
        )
        error = (
            similarity(rng.uniform(0.92, 1.08), rng.uniform(-8, 8), middle + rng.normal(0, self.stride / 8, 2))
            @ to_centre
        )
        photo, in_photo = warp(read_square(self.training.images, pair.photo, self.side), to_frame, shape)
        tile = read_square(self.training.images, pair.tile, 2 * self.side)
        tile, in_tile = warp(tile, error @ to_frame @ np.linalg.inv(pair.to_tile), shape)
        return _relit(photo, rng), _relit(tile, rng), in_photo & in_tile


def _relit(pixels: Pixels, rng: np.random.Generator) -> Pixels:
    gains, offset = rng.uniform(0.75, 1.25) * rng.uniform(0.92, 1.08, 3), rng.uniform(-20, 20)
    return ((pixels - 128.0) * gains + 128 + offset).clip(0, 255).astype(np.uint8)


class _CellLoss(nn.Module):
    """InfoNCE between the cells of both views, at each level. A cell's own neighbours are no negatives."""

    def __init__(self, network: CellNetwork) -> None:
        super().__init__()
        self.network = network

    def train(self, mode: bool = True) -> "_CellLoss":
        return super().train(False)  # small batches of pairs would spoil BatchNorm's statistics

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        losses = []
        for cells in self.network(batch["images"]):
            valid = F.adaptive_avg_pool2d(batch["valid"].float(), cells.shape[1:3])[..., None] > 0.7
            photos, tiles = (unit(own, valid.float())[valid[..., 0]] for own in cells.chunk(2))
            where = valid[..., 0].nonzero().float() * torch.tensor([99, 1, 1], device=cells.device)
            apart = torch.cdist(where, where, p=float("inf"))
            logits = (photos @ tiles.T / _TEMPERATURE).masked_fill(apart == 1, -1e4)
            targets = torch.arange(len(logits), device=cells.device)
            losses.append((F.cross_entropy(logits, targets) + F.cross_entropy(logits.T, targets)) / 2)
        return {"loss": torch.stack(losses).mean()}
