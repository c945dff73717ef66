"""Batches of augmented satellite and drone images, with their places as class numbers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import batched, groupby, islice
from typing import Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor
from torchvision.transforms.functional import resize

from geobench.api import FitOnly, GeobenchError, Runtime, Sample, Training
from geobench.engine.devices import to_device
from geobench.engine.distributed import own_part_of_batch
from geobench.engine.memory import KeptImages
from geobench.engine.shifting import FRAME
from geobench.engine.threads import map_ahead
from geobench.engine.trainer import Batch
from geobench.training.augmentation import AUGMENTATIONS
from geobench.training.neural import InputConfig
from geobench.training.sampling import Pair, Sampler
from geobench.training.warping import Warp, warped

VIEWS = ("satellite", "drone")
OwnSampler = Callable[[np.random.Generator], Iterable[Sequence[tuple[int, int]]]]
OwnAugmentation = Callable[[Tensor, str], Tensor]


class LoaderConfig(InputConfig):
    batch_size: FitOnly[int] = Field(8, ge=2)
    """Images of each view in a step. BatchNorm and contrastive losses need at least two."""
    sampling: FitOnly[Literal["independent", "paired", "distinct"]] = "independent"
    """The views are drawn apart, in pairs of one place, or in pairs without a repeated place."""
    repeats: FitOnly[int] = Field(1, ge=1)
    """Times in a row that `paired` draws each place. It lengthens an epoch as many times."""
    epoch_over: FitOnly[Literal["satellites", "places", "drones"]] = "satellites"
    """An epoch has as many pairs as the training data has of these."""
    augmentation: FitOnly[Literal["classic", "mccg", "sample4geo", "degrade", "rotate_crop", "none"]] = "classic"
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


def steps_per_epoch(samples: Sequence[Sample], config: LoaderConfig, has_own_sampler: bool = False) -> int:
    sampler, places = Sampler(samples), len({sample.place for sample in samples})
    if config.sampling == "independent":
        fewest, what = min(len(sampler.satellites), len(sampler.drones)), "training images of one view"
    else:
        fewest, what = len(sampler.paired_places), "training places with both views"
    if fewest * config.repeats < config.batch_size and not has_own_sampler:
        raise GeobenchError(
            f"A step takes {config.batch_size} images of each view, but there are only {fewest} {what}. "
            "Lower batch_size."
        )
    counts = {"satellites": len(sampler.satellites), "places": places, "drones": len(sampler.drones)}
    return max(1, counts[config.epoch_over] * config.repeats // config.batch_size)


class PairLoader:
    """A `BatchLoader`. A batch holds `<view>` [B, H, W, 3] and `<view>_place` [B] for both views, on the device."""

    def __init__(
        self,
        training: Training,
        config: LoaderConfig,
        runtime: Runtime,
        own_sampler: OwnSampler | None = None,
        own_augmentation: OwnAugmentation | None = None,
    ) -> None:
        self._config, self._runtime, self._seed = config, runtime, runtime.seed
        self._own_sampler, self._own_augmentation = own_sampler, own_augmentation
        self._read = partial(training.images.read, size=config.image_size, resize=config.resize)
        names, self._place_of = np.unique([sample.place for sample in training.samples], return_inverse=True)
        self.places, self._sampler = len(names), Sampler(training.samples)
        self.steps_per_epoch = steps_per_epoch(training.samples, config, own_sampler is not None)

    def _draw(self) -> Iterator[list[Pair]]:
        config, rng = self._config, np.random.default_rng(self._seed)
        if config.sampling == "paired":
            return self._sampler.paired(config.batch_size, config.repeats, rng)
        draw = self._sampler.distinct if config.sampling == "distinct" else self._sampler.independent
        return draw(config.batch_size, rng)

    def _stretches(self, steps: range) -> Iterator[Iterator[tuple[int, list[Pair]]]]:
        """Steps with their pairs. Images are read ahead only within a stretch.

        One's own sampler may look at the model, so it is not asked about an epoch until that begins.
        """
        # Drawing indices is cheap, so a resumed run simply draws the skipped ones again.
        if self._own_sampler is None:
            yield zip(steps, islice(self._draw(), steps.start, None), strict=False)
            return
        for epoch, own in groupby(steps, key=lambda step: step // self.steps_per_epoch):
            seed = np.random.SeedSequence([self._seed, epoch, 2])
            torch.manual_seed(int(seed.generate_state(1)[0]))
            drawn = self._sampler.own(self._own_sampler, self._config.batch_size, np.random.default_rng(seed))
            batches = list(islice(drawn, self.steps_per_epoch))
            yield iter([(step, batches[step % self.steps_per_epoch]) for step in own])

    def batches(self, steps: range) -> Iterator[Batch]:
        share = own_part_of_batch(self._config.batch_size)
        size = share.stop - share.start
        # Only the satellite images would be read again in a single pass over the drone images.
        load = partial(self._load, KeptImages(), keeps_drones=len(steps) * size > len(self._sampler.drones))
        numbers = iter(steps)
        for stretch in self._stretches(steps):
            jobs = ((step, slot, pair) for step, batch in stretch for slot, pair in list(enumerate(batch))[share])
            for loaded in batched(map_ahead(load, jobs, ahead=2 * size), size):
                pairs, warps = zip(*loaded, strict=True)
                images = warped([own[side] for side in range(2) for own in warps], self._runtime).chunk(2)
                if self._own_augmentation:
                    self._augment(self._own_augmentation, images, next(numbers), share.start)
                places = to_device(self._place_of[np.transpose(pairs)], self._runtime)
                yield dict(zip((*VIEWS, *(f"{view}_place" for view in VIEWS)), (*images, *places), strict=True))

    def _augment(self, change: OwnAugmentation, images: Sequence[Tensor], step: int, first_slot: int) -> None:
        """In place, and on this thread, since torchvision draws from torch's one global generator."""
        seeds = np.random.default_rng([self._seed, step, 3]).integers(2**31, size=(2, self._config.batch_size)).tolist()
        torch.manual_seed(seeds[0][first_slot])  # a GPU's generator too, which is slower
        for view, batch, own_seeds in zip(VIEWS, images, seeds, strict=True):
            for image, seed in zip(batch.permute(0, 3, 1, 2), own_seeds[first_slot:], strict=False):
                torch.default_generator.manual_seed(seed)
                changed = change(image.contiguous(), view)
                if not isinstance(changed, Tensor) or (changed.dtype, changed.shape[:-2]) != (torch.uint8, (3,)):
                    raise GeobenchError(
                        "`augment` must give a uint8 tensor [3, height, width], like the one that it gets. "
                        "Leave out ToTensor, ToDtype and Normalize, since images are normalised afterwards."
                    )
                image.copy_(resize(changed, image.shape[1:]))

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
