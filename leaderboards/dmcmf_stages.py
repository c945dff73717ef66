"""Finds where DMCMF loses its signal, by giving one stage after another perfect input. It uses no test photo.

python leaderboards/dmcmf_stages.py [large-photos] [refinement] --data FOLDER
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from sklearn.metrics import average_precision_score
from tabulate import tabulate

from geobench.api import Runtime, Training
from geobench.engine.images import ImageList
from geobench.engine.threads import keep_freed_memory
from geobench.pipeline.data import TaskData
from geobench.pipeline.features import FeatureCache
from geobench.pipeline.settings import lay_settings
from geobench.results.store import Sources, Store
from geobench.tasks import load_task
from geobench_plugins.categorization import frozen_backbone
from geobench_plugins.categorization.dmcmf import features, method, patches
from geobench_plugins.categorization.dmcmf.hashing import sign
from geobench_plugins.categorization.dmcmf.solver import Solver
from geobench_plugins.perturbations.label_noise import SwapLabels
from geobench_plugins.protocols.multilabel import MultiLabel, label_matrix
from geobench_tasks.large_photos import TILE, turned_tile

SEEDS = range(3)
NEAREST = {"pooling": "nearest"}
LARGE = [
    # The row, the preset, further settings, patches on the true objects, no hashing.
    ("As published", None, {}, False, False),
    ("Patches on the true objects", None, {}, True, False),
    ("Deep features", "deep", {}, False, False),
    ("No hashing", None, {}, False, True),
    ("True patches and deep features", "deep", {}, True, False),
    ("Those, and no hashing", "deep", {}, True, True),
    ("Those three, and `pooling=nearest`", "deep", NEAREST, True, True),
    ("The preset `tiles`", "tiles", {}, False, False),
    ("That with the paper's mean in Eq. 8", "tiles", {"pooling": "mean"}, False, False),
    ("That with 48 tiles", "tiles", {"tiles": 48}, False, False),
    ("That with graphlets of up to five", "tiles", {"graphlet_size": 5}, False, False),
    ("That with no hashing", "tiles", {}, False, True),
]
REFINEMENT = [
    # The row, the preset, further settings, features that are the true labels, codes that start from them.
    ("As published", None, {}, False, False),
    ("Deep features", "deep", {}, False, False),
    ("Features that are the true labels", "pooled", {}, True, False),
    ("Codes that start from the true labels", "deep", {}, False, True),
    ("Deep features, with `gamma=1`", "deep", {"gamma": 1}, False, False),
    ("The preset `relabel`", "relabel", {}, False, False),
]


class Unhashed(method.Dmcmf):
    def _codes(self, graphlets):
        rows = graphlets.mean_features(slice(None))
        return torch.nn.functional.normalize(rows) * rows.shape[1] ** 0.5


class Bench:
    def __init__(self, task: str, options: dict, data: Path, out: Path | None) -> None:
        store, self.task = Store(out), load_task(task, options)
        self.data = TaskData(self.task, Sources(data=data), False, store.file_index)
        self._features = FeatureCache(store.cache, Runtime())

    def config(self, preset: str | None, settings: dict):
        return lay_settings("dmcmf", Runtime(), preset, settings, self.task).config

    def images(self, samples) -> ImageList:
        images = ImageList(self.data.index.images(samples), cache=self._features)
        images.samples = samples
        return images

    def fit(self, classifier, noise=None):
        seed = classifier.runtime.seed
        known = MultiLabel().prepare(self.data.train.samples, self.data.labels, noise, seed)
        return known, lambda: classifier.fit(Training(known.samples, self.images(known.samples), Path(), known.labels))


def on_true_objects(images, config, runtime):
    """The objects' own tiles take the place of the last patches."""
    boxes, described = ([own.copy() for own in part] for part in patches.extract_patches(images, config, runtime))
    for sample, own_boxes, rows in zip(images.samples, boxes, described, strict=True):
        side = sample.render.side
        if objects := sample.render.placements[(side // TILE) ** 2 :]:
            corners = np.array([(left, top, left + TILE, top + TILE) for _, left, top, _ in objects])
            size, whole = 64 if config.features == "deep" else features.SIDE, np.array([[0, 0, 1, 1]])
            crops = np.concatenate([features.crop(np.asarray(turned_tile(f, t)), whole, size) for f, *_, t in objects])
            is_deep = config.features == "deep"
            new = frozen_backbone.describe_squares(config, crops, runtime) if is_deep else features.describe(crops)
            own_boxes[-len(objects) :], rows[-len(objects) :] = corners / side, new
    return boxes, described


def large_photos(data: Path, out: Path | None) -> Iterator[list]:
    """The photos are composed of ucmerced's training tiles alone."""
    bench = Bench("large-photos", {"validation": True}, data, out)
    asked = bench.data.splits["test"].split.queries
    yield ["Input", "mAP"]
    for name, preset, settings, has_true_patches, is_unhashed in LARGE:
        scores = []
        for seed in SEEDS:
            classifier = (Unhashed if is_unhashed else method.Dmcmf)(bench.config(preset, settings), Runtime(seed=seed))
            with patch.object(
                method, "extract_patches", on_true_objects if has_true_patches else patches.extract_patches
            ):
                bench.fit(classifier)[1]()
                predicted = classifier.predict(bench.images(asked))
            scores.append(100 * average_precision_score(label_matrix(asked, bench.data.labels), predicted))
        yield [name, f"{np.mean(scores):.1f} ± {np.std(scores, ddof=1):.1f}"]


def refinement(data: Path, out: Path | None) -> Iterator[list]:
    bench = Bench("ucmerced-val", {}, data, out)
    yield ["Input", "Wrong labels", "Flipped", "Rightly"]
    for name, *row in REFINEMENT:
        counts = [_refined(bench, seed, *row) for seed in SEEDS]
        yield [name, *(f"{own:.0f}" for own in np.mean(counts, axis=0))]


def _refined(bench: Bench, seed: int, preset, settings, has_true_features, has_true_codes) -> list[int]:
    classifier = method.Dmcmf(bench.config(preset, settings), Runtime(seed=seed))
    known, fit = bench.fit(classifier, SwapLabels(SwapLabels.configure({})))
    truth = (known.labels ^ known.noisy).astype(np.float32)

    def true_features(images, config, runtime):
        boxes, _ = patches.extract_patches(images, config, runtime)
        return boxes, [
            np.tile(np.resize(own, features.WIDTH), (len(at), 1)) for own, at in zip(truth, boxes, strict=True)
        ]

    class FromTheTruth(Solver):
        def __init__(self, graphlets, *others):
            super().__init__(graphlets, *others)
            spread = torch.from_numpy((truth - truth.mean(0)) / (truth.std(0) + 1e-6))[graphlets.photo]
            self.I = sign(spread @ torch.randn(truth.shape[1], self.config.bits))
            self.fit_b()

    with (
        patch.object(method, "extract_patches", true_features if has_true_features else patches.extract_patches),
        patch.object(method, "Solver", FromTheTruth if has_true_codes else Solver),
    ):
        fit()
    return [known.noisy.sum(), classifier.suspects.sum(), (classifier.suspects & known.noisy).sum()]


if __name__ == "__main__":
    parts = {"large-photos": large_photos, "refinement": refinement}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*parts])
    parser.add_argument("--data", type=Path, required=True, help="UC Merced")
    parser.add_argument("--out", type=Path, help="an output folder, whose cache keeps the features")
    options = parser.parse_args()
    keep_freed_memory()  # as the command line does
    for part in options.parts:
        print(tabulate([*parts[part](options.data, options.out)], "firstrow", "github"), end="\n\n", flush=True)
