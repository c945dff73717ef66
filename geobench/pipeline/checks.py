"""What `geobench check` tests: methods and perturbations, on a few generated images."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from PIL import Image

from geobench.api import Embeddings, GeobenchError, MapFile, Method, Priors, Sample, Training, Weights
from geobench.api.dataset import USUAL_VIEWS
from geobench.api.errors import first_line
from geobench.engine.files import unwatched
from geobench.engine.images import ImageList, PerturbedSample
from geobench.engine.ranking import to_unit_length
from geobench.pipeline.conditions import USUAL_PRIORS, Condition, try_perturbation
from geobench.pipeline.data_checks import Finding
from geobench.pipeline.model import SearchedImageList, similarity_blocks
from geobench.pipeline.settings import Recipe
from geobench.results.checkpoints import weights_digest
from geobench.tasks import ImageSettings

_PLACES, _DRONES, _LABELS, _TESTED = 8, 2, 3, 5


@dataclass(frozen=True)
class _Pattern:
    place: int
    view: int

    def __call__(self, source: Image.Image | None) -> Image.Image:
        colours = Image.fromarray(np.random.default_rng(self.place).integers(30, 226, (6, 6, 3), dtype=np.uint8))
        smooth = np.asarray(colours.resize((96 - 8 * self.view, 80), Image.Resampling.BILINEAR))
        return Image.fromarray(
            (smooth + np.random.default_rng(self.view).integers(-20, 20, smooth.shape)).astype(np.uint8)
        )


def _require(condition: Any, problem: str) -> None:
    if not condition:
        raise GeobenchError(problem)


def _run(checks: dict[str, Callable[[], None]]) -> Iterator[Finding]:
    """The others mean nothing if the first fails."""
    for number, (name, check) in enumerate(checks.items()):
        try:
            check()
            yield Finding(name, "pass")
        except Exception as error:
            kind = "" if isinstance(error, GeobenchError) else f"{type(error).__name__}: "
            yield Finding(name, "fail", kind + first_line(error))
            if not number:
                return


def generated_images(shown: Sequence[tuple[str, Priors]], first: int = 100) -> list[PerturbedSample]:
    """One for each view and priors."""
    samples = (Sample(str(n), view, "", render=_Pattern(first + n, n % 2)) for n, (view, _) in enumerate(shown))
    return [PerturbedSample(sample, priors=priors) for sample, (_, priors) in zip(samples, shown, strict=True)]


def answers_for(method: Method, images: Sequence[PerturbedSample], gallery: Sequence[PerturbedSample] = ()) -> Any:
    """A row for each image: its embedding or its label scores, then what a search gives it."""

    def searched(own: Sequence[PerturbedSample]) -> SearchedImageList:
        def embed() -> Embeddings:
            rows = np.array(method.embed(ImageList(own)), np.float32)
            return to_unit_length(rows) if method.ranks_by == "cosine" else rows

        return SearchedImageList(own, embed)

    parts = [np.asarray(method.embed(ImageList(images)))] if type(method).embed is not Method.embed else []
    if "search" in type(method).abilities:
        parts.append(np.concatenate([*similarity_blocks(method, searched(images), searched(gallery or images))]))
    if "locate" in type(method).abilities and not parts:
        parts.append(_placements(method, images))
    _require(parts, "It has none of `embed`, `predict`, `search` and `locate`, so only its protocol can test it.")
    return np.concatenate(parts, axis=-1)


def _placements(method: Method, images: Sequence[PerturbedSample]) -> Any:
    """On a generated map."""
    from geobench.pipeline.indexed_map import IndexedMap, MethodsMap  # GDAL is slow to import

    with tempfile.TemporaryDirectory() as folder, unwatched():
        rows = [np.hstack([np.asarray(_Pattern(100 + 4 * row + n, 0)(None)) for n in range(4)]) for row in range(4)]
        Image.fromarray(np.vstack(rows)).save(path := Path(folder, "map.tif"))
        file = MapFile(path, "EPSG:32633", (1, 0, 500_000, 0, -1, 5_000_000))
        placed = method.locate(ImageList(images), MethodsMap(IndexedMap([file], ImageSettings(), None, False), None))
        return np.array([(own.x, own.y, own.heading or 0, own.confidence) if own else (0, 0, 0, 0) for own in placed])


class MethodChecks:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._predicts = "predict" in recipe.method_type.abilities
        self._views = ("photo", "photo") if self._predicts else ("drone", "satellite")
        self._tested = generated_images([(self._views[n % 2], USUAL_PRIORS) for n in range(_TESTED)])
        self._gallery = generated_images([(self._views[1], {})] * 2 * _PLACES)

    def run(self) -> list[Finding]:
        checks = {"shapes": self._shapes, "determinism": self._determinism, "save and load": self._save_and_load}
        return [*_run(checks | {"independence of batch size and order": self._independence})]

    def _fit(self) -> tuple[Method, Weights]:
        labels = (np.arange(_PLACES).repeat(1 + _DRONES)[:, None] >> np.arange(_LABELS) & 1).astype(bool)
        method, samples = self._recipe.build(), []
        for row, (place, view) in enumerate(np.ndindex(_PLACES, 1 + _DRONES) if method.trains else ()):
            names = tuple(map(str, np.flatnonzero(labels[row]))) if self._predicts else ()
            samples.append(
                Sample(str(row), self._views[not view], str(place), render=_Pattern(place, view), labels=names)
            )
        images = ImageList([PerturbedSample(sample, priors=USUAL_PRIORS) for sample in samples])
        with tempfile.TemporaryDirectory() as folder:
            method.fit(Training(samples, images, Path(folder), labels[: len(samples) * self._predicts]))
        return method, {name: np.array(array, order="C") for name, array in method.save().items()}

    @cached_property
    def _fitted(self) -> tuple[Method, Weights]:
        return self._fit()

    def _answers(self, images: Sequence[PerturbedSample], method: Method | None = None) -> Any:
        return answers_for(method or self._fitted[0], images, self._gallery)

    @cached_property
    def _expected(self) -> Any:
        method, weights = self._fitted
        method.load(weights)
        return self._answers(self._tested)

    def _same(self, rows: Any) -> bool:
        scale = abs(self._expected[self._expected > np.finfo(np.float32).min]).max()
        return np.shape(rows) == self._expected.shape and np.allclose(rows, self._expected, 1e-3, 1e-4 * scale)

    def _shapes(self) -> None:
        shape = self._expected.shape
        wanted = (_TESTED, _LABELS if self._predicts else shape[-1])
        _require(shape == wanted and all(shape), f"{_TESTED} images gave an array of shape {shape}, not {wanted}.")
        _require(np.isfinite(self._expected).all(), "It gave NaN or infinity.")

    def _determinism(self) -> None:
        is_steady = self._same(self._answers(self._tested))
        _require(is_steady, "The same images gave other rows. Is dropout or augmentation still on?")
        same_weights = weights_digest(self._fit()[1]) == weights_digest(self._fitted[1])
        _require(same_weights, "Two fits with one seed gave other weights. Seed all randomness from self.runtime.seed.")

    def _save_and_load(self) -> None:
        fresh = self._recipe.build()
        fresh.load(safetensors.numpy.load(safetensors.numpy.save(self._fitted[1])))
        is_whole = self._same(self._answers(self._tested, fresh))
        _require(is_whole, "A loaded copy gives other rows. Does `save` return all that `fit` made?")

    def _independence(self) -> None:
        alone = np.concatenate([self._answers([image]) for image in self._tested])
        backward = self._answers(self._tested[::-1])[::-1]
        _require(self._same(alone) and self._same(backward), "An image's row depends on the other images.")


def check_perturbation(condition: Condition, on_any_task: bool) -> list[Finding]:
    perturbation = condition.perturbation
    assert perturbation

    def declarations() -> None:
        for name in ("views", "roles"):
            declared = getattr(perturbation, name)
            _require(isinstance(declared, tuple | list) and declared, f"`{name}` must be a tuple of names.")
        _require(set(perturbation.roles) <= {"query", "gallery", "training"}, "The roles are query and gallery.")
        _require(perturbation.stage in ("native", "resized", "labels", "priors"), "The stage is native or resized.")

    def shapes() -> None:
        given, result = try_perturbation(perturbation, 0)
        may_resize = perturbation.stage == "native" and result.shape[2:] == (3,)
        fits = result.dtype == given.dtype and (may_resize or result.shape == given.shape)
        _require(fits, f"{given.dtype} {given.shape} became {result.dtype} {result.shape}.")

    def determinism() -> None:
        first, _, again = (try_perturbation(perturbation, seed)[1] for seed in (0, 1, 0))
        _require(np.array_equal(first, again), "One seed gave two results. Draw only from the `rng` that is given.")

    findings = [*_run({"declarations": declarations, "shapes": shapes, "determinism": determinism})]
    if on_any_task and findings[0].status == "pass" and set(perturbation.views).isdisjoint(USUAL_VIEWS):
        problem = f"Its views are not among {', '.join(USUAL_VIEWS)}. If your task has others, add --task."
        findings.append(Finding("it touches some image", "warn", problem))
    return findings
