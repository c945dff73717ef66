"""The matcher's parts against direct computations, and its search on the synthetic town."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

import geobench
from fakes import EXAMPLE
from geobench.api import GeobenchError, Runtime
from geobench.engine.geodesy import corners_of, project, similarity
from geobench.pipeline.settings import lay_settings
from geobench_plugins.aligned.correlation import Correlation
from geobench_plugins.aligned.on_tiles import TileMatcher
from geobench_plugins.aligned.poses import warp

SMALL_TOWN = {"task.train_places": 4, "task.test_places": 6, "task.distractor_places": 2, "task.views": 2}


@pytest.mark.parametrize(("small", "large", "count"), [(8, 12, 3), (8, 12, 300), (5, 7, 200), (4, 4, 1), (3, 8, 2)])
def test_correlation_equals_a_convolution(small, large, count):
    torch.manual_seed(0)
    kernels, grids = torch.randn(count, small, small, 5), torch.randn(4, large, large, 5)
    correlation = Correlation(small, large, torch.device("cpu"))
    expected = F.conv2d(grids.permute(0, 3, 1, 2), kernels.permute(0, 3, 1, 2)).permute(1, 2, 3, 0)
    assert torch.allclose(correlation(correlation.of_small(kernels), correlation.of_large(grids)), expected, atol=1e-3)


@torch.inference_mode()
def test_a_known_turn_zoom_shift_and_tilt_are_recovered_to_a_fraction_of_a_cell():
    method = lay_settings("aligned", Runtime()).build()
    method.fit(None)
    town = np.asarray(Image.open(EXAMPLE / "map.tif"))
    tiles = [town[top : top + 256, left : left + 256] for top, left in ((128, 128), (0, 0), (256, 256), (0, 256))]
    matcher = TileMatcher(method.network, Runtime(), method.config, [tile[::2, ::2] for tile in tiles])
    for degrees, zoom, shift, tilt in ((37, 0.8, (20, -12), 0), (200, 1.0, (-25, 30), 1e-3), (291, 1.3, (0, 9), 0)):
        perspective = np.array([[1, 0, 0], [0, 1, 0], [0, tilt, 1]])
        to_tile = similarity(2 * zoom, degrees, np.add(shift, 128)) @ perspective @ similarity(shift=(-64, -64))
        photo, _ = warp(town, np.linalg.inv(similarity(shift=(128, 128)) @ to_tile), (128, 128))
        scores, choices = matcher.compare(matcher.photo_cells([photo]), tiles[:1])
        guess = matcher.guess(0, tiles[0], choices[0, 0], scores[0, 0])
        for _ in range(3):
            (guess,) = matcher.refined(photo, tiles.__getitem__, [guess])
        points = corners_of(64, 64) + 32
        errors = np.hypot(*(project(guess.to_source, points) - project(to_tile, points)).T)
        assert errors.mean() < 32 * zoom / 7  # of a cell


def test_it_beats_pooled_features_on_oblique_views_in_both_directions():
    def recalls(method):
        record = geobench.run(method, "demo", settings=SMALL_TOWN, mlflow=False)
        return np.array([record.score("ap", split).value for split in ("drone2sat", "sat2drone")])

    assert (recalls("aligned") > recalls("frozen") + 10).all()


def test_training_lowers_the_loss_and_its_weights_reload():
    settings = SMALL_TOWN | {"steps": 10, "batch_size": 4, "cells": 6, "network_turns": 4, "zooms": (1, 1)}
    record = geobench.run("aligned", "demo", preset="trained", settings=settings, mlflow=False)
    losses = record.training.curves["loss"]
    assert np.mean(losses[-3:]) < np.mean(losses[:3])
    (found,) = geobench.locate(EXAMPLE / "photos/photo-2.jpg", map=EXAMPLE / "map.tif", run=record.id)
    assert found.error_metres < 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"zooms": (2, 1)}, "ascending"), ({"tilts": (80,)}, "between 0 and 60"), ({"stages": (2, 9)}, "no feature maps")],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(GeobenchError, match=message):
        geobench.run("aligned", "demo", settings=SMALL_TOWN | settings, mlflow=False)
