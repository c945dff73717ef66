"""Batches of augmented satellite and drone images, with their places as class numbers."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from geobench.api import Config, FitOnly, GeobenchError, Resize, Runtime, Sample, Training
from geobench.engine.devices import to_device
from geobench.engine.distributed import own_part_of_batch
from geobench.engine.memory import KeptImages
from geobench.engine.threads import batched, map_ahead
from geobench.engine.trainer import Batch
from geobench_plugins.crossview.augmentation import AUGMENTATIONS
from geobench_plugins.crossview.sampling import Pair, Sampler
from geobench_plugins.crossview.warping import Warp, warped
from geobench_plugins.perturbations.graded import FRAME

VIEWS = ("satellite", "drone")


class LoaderConfig(Config):
    batch_size: FitOnly[int] = Field(8, ge=2)
    """Images of each view in a step. BatchNorm and contrastive losses need at least two."""
    sampling: FitOnly[Literal["independent", "paired", "distinct"]] = "independent"
    """The views are drawn apart, in pairs of one place, or in pairs without a repeated place."""
    repeats: FitOnly[int] = Field(1, ge=1)
    """Times in a row that `paired` draws each place. It lengthens an epoch as many times."""
    epoch_over: FitOnly[Literal["satellites", "places", "drones"]] = "satellites"
    """An epoch has as many pairs as the training data has of these."""
    augmentation: FitOnly[Literal["classic", "mccg", "sample4geo", "rotate_crop", "none"]] = "classic"
    """`classic` pads, crops, mirrors and turns the satellite view; `rotate_crop` turns and zooms both views."""
    pad: FitOnly[int] = Field(10, ge=0, le=512)
    """Pixels by which `classic` and `mccg` pad before they crop."""
    train_shift: FitOnly[int] = Field(0, ge=0, lt=FRAME)
    """Then move the drone view as the shift test does, by up to so many pixels of 512 on each axis. Marks the run."""

    @model_validator(mode="after")
    def _only_pairs_repeat(self) -> Self:
        if self.repeats > 1 and self.sampling != "paired":
            raise ValueError("repeats needs sampling=paired")
        return self


def steps_per_epoch(samples: Sequence[Sample], config: LoaderConfig) -> int:
    sampler, places = Sampler(samples), len({sample.place for sample in samples})
    if config.sampling == "independent":
        fewest, what = min(len(sampler.satellites), len(sampler.drones)), "training images of one view"
    else:
        fewest, what = len(sampler.paired_places), "training places with both views"
    if fewest * config.repeats < config.batch_size:
        raise GeobenchError(
            f"A step takes {config.batch_size} images of each view, but there are only {fewest} {what}. "
            "Lower batch_size."
        )
    counts = {"satellites": len(sampler.satellites), "places": places, "drones": len(sampler.drones)}
    return max(1, counts[config.epoch_over] * config.repeats // config.batch_size)


class PairLoader:
    """A `BatchLoader`. A batch holds `<view>` [B, H, W, 3] and `<view>_place` [B] for both views, on the device."""

    def __init__(
        self, training: Training, config: LoaderConfig, runtime: Runtime, image_size: int, resize: Resize
    ) -> None:
        self._config, self._runtime, self._seed = config, runtime, runtime.seed
        self._read = partial(training.images.read, size=image_size, resize=resize)
        names, self._place_of = np.unique([sample.place for sample in training.samples], return_inverse=True)
        self.places = len(names)
        self._sampler, self.steps_per_epoch = Sampler(training.samples), steps_per_epoch(training.samples, config)

    def _draw(self) -> Iterator[list[Pair]]:
        config, rng = self._config, np.random.default_rng(self._seed)
        if config.sampling == "paired":
            return self._sampler.paired(config.batch_size, config.repeats, rng)
        draw = self._sampler.distinct if config.sampling == "distinct" else self._sampler.independent
        return draw(config.batch_size, rng)

    def batches(self, steps: range) -> Iterator[Batch]:
        share = own_part_of_batch(self._config.batch_size)
        size = share.stop - share.start
        # Drawing indices is cheap, so a resumed run simply draws the skipped ones again.
        jobs = (
            (step, slot, pair)
            for step, batch in zip(steps, islice(self._draw(), steps.start, None), strict=False)
            for slot, pair in list(enumerate(batch))[share]
        )
        # Only the satellite images would be read again in a single pass over the drone images.
        load = partial(self._load, KeptImages(), keeps_drones=len(steps) * size > len(self._sampler.drones))
        for loaded in batched(map_ahead(load, jobs, ahead=2 * size), size):
            pairs, warps = zip(*loaded, strict=True)
            images = warped([own[side] for side in range(2) for own in warps], self._runtime).chunk(2)
            places = to_device(self._place_of[np.transpose(pairs)], self._runtime)
            yield dict(zip((*VIEWS, *(f"{view}_place" for view in VIEWS)), (*images, *places), strict=True))

    def _load(self, kept: KeptImages, job: tuple[int, int, Pair], keeps_drones: bool) -> tuple[Pair, tuple[Warp, Warp]]:
        step, slot, (satellite, drone) = job
        images = [
            kept.get(index, partial(self._read, index)) if keeps else self._read(index)
            for index, keeps in ((satellite, True), (drone, keeps_drones))
        ]
        rng = np.random.default_rng([self._seed, step, slot, 1])
        warps = AUGMENTATIONS[self._config.augmentation](images[0], images[1], self._config.pad, rng)
        if reach := self._config.train_shift:
            warps[1].shift = rng.integers(-reach, reach + 1, 2).tolist()
        return (satellite, drone), warps
