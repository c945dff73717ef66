"""The fit stage. Its cache entry is the checkpoint."""

import logging
import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from geobench.api import Classifier, Curves, GeobenchError, Method, Training, Weights
from geobench.engine import distributed
from geobench.engine.decoding import verify
from geobench.engine.devices import hardware_name
from geobench.engine.images import ImageList, PerturbedSample
from geobench.engine.progress import progress_bar
from geobench.engine.threads import map_quick
from geobench.pipeline import labelling
from geobench.pipeline.conditions import CLEAN_CONDITION, Condition
from geobench.pipeline.data import Listing, TaskData
from geobench.pipeline.embedding import Embedder, pictures_of
from geobench.pipeline.recipes import Recipe
from geobench.protocols.multilabel import tune_thresholds
from geobench.results.checkpoints import (
    Checkpoint,
    CheckpointMetadata,
    Decisions,
    load_checkpoint,
    save_checkpoint,
    weights_digest,
)
from geobench.results.features import FeatureCache
from geobench.results.keys import digest, source_digest
from geobench.results.record import TrainingInfo
from geobench.results.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fit:
    recipe: Recipe
    task: str
    data: TaskData
    condition: Condition = CLEAN_CONDITION
    """Its label noise, if it has any, changes the training labels."""

    @property
    def key(self) -> str:
        train, labels = self.data.train, self.data.labels
        source = train and (self.task, train.fingerprint, train.drawing_code)
        labelled = labels and (labels, self.condition.key, source_digest(labelling.__name__), self.recipe.key("embed"))
        return digest(self.recipe.key("fit"), self.recipe.runtime.seed, source, labelled)[:16]

    def checkpoint(self, store: Store) -> Checkpoint:
        """The stored one, or a new one."""
        path = store.checkpoints / f"{self.key}.safetensors"
        with store.lock(self.key):
            if path.exists():
                try:
                    return load_checkpoint(path)
                except GeobenchError as error:
                    log.warning("%s It will be made again.", error)
            if self.data.train and not self.condition.label_noise:  # the clean fit came first, on the same files
                tested = (listing for split in self.data.splits.values() for listing in (split.queries, split.gallery))
                verify_files([self.data.train, *tested])
            resume_folder = store.cache / "training" / self.key
            checkpoint = self._fit(resume_folder, FeatureCache(store.cache / "features", self.recipe.runtime), path)
            save_checkpoint(checkpoint)
            shutil.rmtree(resume_folder, ignore_errors=True)
            return checkpoint

    def _fit(self, resume_folder: Path, features: FeatureCache, path: Path) -> Checkpoint:
        recipe, train = self.recipe, self.data.train
        method, started = recipe.build(), time.perf_counter()
        decisions = None
        if train and isinstance(method, Classifier):
            weights, curves, decisions = self._fit_classifier(method, train, resume_folder, features)
        else:
            pictures = pictures_of(train) if train else []
            training_set = Training([p.sample for p in pictures], ImageList(pictures, cache=features), resume_folder)
            weights, curves = self._learn(method, training_set)
        training = train and TrainingInfo(
            task=self.task,
            fingerprint=train.fingerprint,
            differences=train.differences,
            images=len(train.samples),
            seed=recipe.runtime.seed,
            precision=recipe.runtime.precision,
            hardware=hardware_name(recipe.runtime.device),
            seconds=round(time.perf_counter() - started, 3),
            curves=curves,
            label_noise=self.condition.name if self.condition.label_noise else None,
        )
        # Runs that differ only in embedding settings share the checkpoint, so it holds none of them.
        embed_only = set() if decisions else recipe.config.only_for("embed")
        origin = CheckpointMetadata(
            method=recipe.name,
            preset=recipe.preset,
            changed={key: value for key, value in recipe.changed.items() if key not in embed_only},
            config=recipe.config.model_dump(mode="json", exclude=embed_only),
            training=training or None,
            decisions=decisions,
            digest=weights_digest(weights),
        )
        return Checkpoint(path, origin, weights)

    def _fit_classifier(
        self, method: Classifier, train: Listing, resume_folder: Path, features: FeatureCache
    ) -> tuple[Weights, Curves, Decisions]:
        photos = labelling.label_photos(
            train.samples, self.data.labels, self.condition.label_noise, method.runtime.seed
        )
        pictures: list[PerturbedSample] = pictures_of(train)
        images = ImageList([pictures[row] for row in photos.fitted], cache=features)
        weights, curves = self._learn(
            method, Training(photos.samples(train.samples), images, resume_folder, photos.given[photos.fitted])
        )
        embedder = Embedder(self.recipe, weights, None, features, len(photos.names))
        scores = embedder.embed([pictures[row] for row in photos.held_out], "Held-out photos")
        suspects = []
        if method.suspects is not None:
            suspects, curves = (
                photos.suspects(train.samples, method.suspects),
                curves | photos.suspect_counts(method.suspects),
            )
        thresholds = tune_thresholds(scores, photos.given[photos.held_out])
        return weights, curves, Decisions(labels=list(photos.names), thresholds=thresholds, suspects=suspects)

    def _learn(self, method: Method, training: Training) -> tuple[Weights, Curves]:
        if method.fits_together:
            return distributed.run_on_all_ranks(_fit_new, self.recipe, training)[0]
        return _fit(method, training)


def _fit_new(recipe: Recipe, training: Training) -> tuple[Weights, Curves]:
    weights, curves = _fit(recipe.build(), training)
    return ({} if distributed.rank() else weights), curves


def _fit(method: Method, training: Training) -> tuple[Weights, Curves]:
    curves = method.fit(training)
    return method.save(), curves or {}


def verify_files(listings: Iterable[Listing]) -> None:
    """A cut-off test image should stop the run now, not after hours of training."""
    by_content = {
        content.partition(" ")[0]: sample.path
        for listing in listings
        for sample, content in zip(listing.samples, listing.contents, strict=True)
        if sample.path
    }
    with progress_bar("Checking images", len(by_content), "file") as bar:
        for _ in map_quick(verify, by_content.values()):
            bar.update()
