"""The checks that every method and perturbation must pass, on a few generated pictures."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from PIL import Image

from geobench.api import Classifier, GeobenchError, LabelNoise, Method, Perturbation, Sample, Training, Weights
from geobench.api.errors import first_line
from geobench.engine.images import ImageList, PerturbedSample
from geobench.pipeline.recipes import Recipe
from geobench.results.checkpoints import weights_digest

_PLACES, _DRONES, _LABELS, _TESTED = 8, 2, 3, 5


class Finding(NamedTuple):
    check: str
    status: str
    """"pass", "warn" or "fail"."""
    detail: str = ""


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


class MethodChecks:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._classifies = issubclass(recipe.method_type, Classifier)
        self._tested = [
            PerturbedSample(Sample(str(n), "", "", render=_Pattern(100 + n, n % 2))) for n in range(_TESTED)
        ]

    def run(self) -> list[Finding]:
        checks = {"shapes": self._shapes, "determinism": self._determinism, "save and load": self._save_and_load}
        return [*_run(checks | {"independence of batch size and order": self._independence})]

    def _fit(self) -> tuple[Method, Weights]:
        labels = (np.arange(_PLACES).repeat(1 + _DRONES)[:, None] >> np.arange(_LABELS) & 1).astype(bool)
        samples = []
        for row, (place, view) in enumerate(np.ndindex(_PLACES, 1 + _DRONES)):
            kind = "photo" if self._classifies else "drone" if view else "satellite"
            names = tuple(map(str, np.flatnonzero(labels[row]))) if self._classifies else ()
            samples.append(Sample(str(row), kind, str(place), render=_Pattern(place, view), labels=names))
        method = self._recipe.build()
        samples = samples if method.trains else []
        with tempfile.TemporaryDirectory() as folder:
            method.fit(
                Training(
                    samples,
                    ImageList([*map(PerturbedSample, samples)]),
                    Path(folder),
                    labels[: len(samples) * self._classifies],
                )
            )
        return method, {name: np.array(array, order="C") for name, array in method.save().items()}

    @cached_property
    def _fitted(self) -> tuple[Method, Weights]:
        return self._fit()

    @cached_property
    def _expected(self) -> Any:
        method, weights = self._fitted
        method.load(weights)
        return np.asarray(method.embed(ImageList(self._tested)))

    def _same(self, rows: Any) -> bool:
        return np.shape(rows) == self._expected.shape and np.allclose(
            rows, self._expected, 1e-3, 1e-4 * abs(self._expected).max()
        )

    def _shapes(self) -> None:
        shape = self._expected.shape
        wanted = (_TESTED, _LABELS if self._classifies else shape[-1])
        _require(shape == wanted and all(shape), f"{_TESTED} images gave an array of shape {shape}, not {wanted}.")
        _require(np.isfinite(self._expected).all(), "It gave NaN or infinity.")

    def _determinism(self) -> None:
        again = self._fitted[0].embed(ImageList(self._tested))
        _require(self._same(again), "The same images gave other rows. Is dropout or augmentation still on?")
        same_weights = weights_digest(self._fit()[1]) == weights_digest(self._fitted[1])
        _require(same_weights, "Two fits with one seed gave other weights. Seed all randomness from self.runtime.seed.")

    def _save_and_load(self) -> None:
        fresh = self._recipe.build()
        fresh.load(safetensors.numpy.load(safetensors.numpy.save(self._fitted[1])))
        _require(
            self._same(fresh.embed(ImageList(self._tested))),
            "A loaded copy gives other rows. Does `save` return all that `fit` made?",
        )

    def _independence(self) -> None:
        embed = self._fitted[0].embed
        alone = np.concatenate([embed(ImageList([picture])) for picture in self._tested])
        backward = np.asarray(embed(ImageList(self._tested[::-1])))[::-1]
        _require(self._same(alone) and self._same(backward), "An image's row depends on the other images.")


def check_perturbation(perturbation: Perturbation) -> list[Finding]:
    if isinstance(perturbation, LabelNoise):
        given, change = np.random.default_rng(0).random((200, 5)) < 0.4, perturbation.corrupt
    else:
        given, change = np.asarray(_Pattern(0, 0)(None)), perturbation.apply  # type: ignore[assignment]

    def changed(seed: int) -> Any:
        return np.asarray(change(given.copy(), np.random.default_rng(seed)))

    def declarations() -> None:
        for name in ("views", "roles"):
            _require(isinstance(getattr(perturbation, name), tuple | list), f"`{name}` must be a tuple of names.")
        _require(set(perturbation.roles) <= {"query", "gallery", "training"}, "The roles are query and gallery.")
        _require(perturbation.stage in ("native", "resized", "labels"), "The stage is native or resized.")

    def shapes() -> None:
        result = changed(0)
        may_resize = perturbation.stage == "native" and result.shape[2:] == (3,)
        fits = result.dtype == given.dtype and (may_resize or result.shape == given.shape)
        _require(fits, f"{given.dtype} {given.shape} became {result.dtype} {result.shape}.")

    def determinism() -> None:
        first, _, again = changed(0), changed(1), changed(0)
        _require(np.array_equal(first, again), "One seed gave two results. Draw only from the `rng` that is given.")

    return [*_run({"declarations": declarations, "shapes": shapes, "determinism": determinism})]
