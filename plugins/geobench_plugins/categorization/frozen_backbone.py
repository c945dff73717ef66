"""A pretrained backbone's pooled features, for the classifiers that do not train it."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import numpy as np
import timm
import torch

from geobench.api import Features, Pixels, Runtime
from geobench.engine import inference
from geobench.engine.backbone_config import BackboneConfig
from geobench.engine.backbones import Backbone, load_backbone
from geobench.engine.files import Stamp


def describe_batches(
    config: BackboneConfig, batches: Iterable[Pixels], side: int, flip: bool, runtime: Runtime
) -> Features:
    weights = config.backbone_weights
    backbone = _loaded(config.backbone, side, config.pretrained, weights, weights and Stamp.of(weights), runtime)
    return inference.run_network(lambda images: backbone.pooled(backbone(images)), batches, flip, runtime)


def describe_squares(config: BackboneConfig, squares: Pixels, runtime: Runtime) -> Features:
    side = squares.shape[1]
    size = inference.batch_size(side, False, runtime)
    batches = (np.ascontiguousarray(squares[start : start + size]) for start in range(0, len(squares), size))
    return describe_batches(config, batches, side, False, runtime)


@lru_cache(maxsize=1)  # features are extracted in many short calls
def _loaded(
    name: str, side: int, pretrained: bool, weights: Path | None, stamp: Stamp | None, runtime: Runtime
) -> Backbone:
    with torch.random.fork_rng([]):
        torch.manual_seed(0)  # the cache of features knows no seed
        backbone = load_backbone(name, side, pretrained, weights)
    backbone.require_runs()
    inference.prepare_for_inference(backbone, backbone.model, runtime)
    return backbone


def count_parameters(config: BackboneConfig) -> int:
    return sum(parameter.numel() for parameter in timm.create_model(config.backbone, num_classes=0).parameters())
