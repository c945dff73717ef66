"""A task's samples: found on disk, fingerprinted, set against the official release, and checked for leaks."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from geobench.api import Dataset, GeobenchError, Protocol, Sample, Split, images_below, subfolders
from geobench.api.dataset import distractor_mask
from geobench.identity import digest
from geobench.pipeline.image_index import FingerprintedSamples, ImageIndex
from geobench.registry import installed
from geobench.results.cache import FileFacts
from geobench.results.checkpoints import HashedSet, TrainedOn
from geobench.results.record import SplitInfo
from geobench.results.store import Sources
from geobench.tasks import Release, Task

log = logging.getLogger(__name__)

_MOST_WRAPPING_FOLDERS = 3
_HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class FingerprintedSplit:
    split: Split
    queries: FingerprintedSamples
    gallery: FingerprintedSamples
    map_fingerprint: str = ""

    @cached_property
    def fingerprint(self) -> str:
        relevance = {query: {name: float(g) for name, g in own.items()} for query, own in self.split.relevance.items()}
        ignored = {query: sorted(own) for query, own in self.split.ignored.items()}
        answers = [relevance, ignored] if relevance or ignored else []
        return digest(self.queries.fingerprint, self.map_fingerprint or self.gallery.fingerprint, *answers)

    @property
    def key(self) -> str:
        return digest(self.fingerprint, self.queries.drawing_code, self.gallery.drawing_code)

    def info(self, queries: int, units: int) -> SplitInfo:
        gallery, asked = self.split.gallery, self.split.queries[0]
        return SplitInfo(
            fingerprint=self.fingerprint,
            places=units,
            queries=queries,
            gallery=len(gallery),
            distractors=int(distractor_mask(self.split.answers(), len(gallery)).sum()) if gallery else 0,
            views=(asked.view, gallery[0].view if gallery else "satellite" * bool(self.split.map)),
        )


class TaskData:
    """The splits that a run is scored on and, once asked for, the training samples."""

    def __init__(
        self,
        task: Task,
        where: Sources,
        validation: bool,
        file_index: Path,
        remember: bool = True,
        validates: bool = False,
    ) -> None:
        """With `validation`, those splits are scored. With `validates`, the method scores them while it trains."""
        protocol = installed().find("protocol", task.protocol).load(Protocol)
        index = ImageIndex(file_index, task.priors, task.images, remember)
        self.task, self.index, self.dataset = task, index, open_dataset(task, where.data)
        self.validates = validates
        self._validation = validation_of(self.dataset) if validation or validates else Validation({}, frozenset())
        splits = self._validation.splits if validation else splits_to_test(self.dataset)
        parts = parts_of(splits, protocol)
        self._require(parts)
        extra = _list_distractors(where.distractors, self.dataset.distractor_view) if where.distractors else []
        tested = [sample for samples in parts.values() for sample in samples]
        scale_as_a_whole(self.dataset, index, tested)
        index.inspect(extra)
        if not any(split.map for split in splits.values()):
            index.require_settings_apply(tested)
        self.splits = {name: self._fingerprinted(name, split, extra) for name, split in splits.items()}
        if extra and not any(s.view == extra[0].view for split in splits.values() for s in split.gallery[:1]):
            raise GeobenchError(f"{task.name} has no gallery of {extra[0].view} images for --distractors to join.")

    def _require(self, parts: dict[str, Sequence[Sample]]) -> None:
        if empty := [name for name, samples in parts.items() if not samples]:
            dataset = self.dataset
            raise GeobenchError(f"There are no images for {', '.join(empty)} in {dataset.root}. {dataset.how_to_get}")

    def _part(self, name: str, samples: Sequence[Sample], added: Sequence[Sample] = ()) -> FingerprintedSamples:
        fingerprinted = self.index.fingerprint([*samples, *added])
        differences = [*differences_from(self.task.release, name, samples, self.index.facts)]
        return replace(
            fingerprinted, differences=differences + [f"{name}: {len(added):,} extra distractors"] * bool(added)
        )

    def _fingerprinted(self, name: str, split: Split, extra: list[Sample]) -> FingerprintedSplit:
        gallery = self._part(f"{name}_gallery", split.gallery, _new_distractors(split.gallery, extra, self.index.facts))
        return FingerprintedSplit(
            replace(split, gallery=gallery.samples),
            self._part(f"{name}_queries", split.queries),
            gallery,
            self.index.map(split.map).fingerprint if split.map else "",
        )

    @cached_property
    def train(self) -> FingerprintedSamples:
        self._require({"train": (samples := self.dataset.train())})
        scale_as_a_whole(self.dataset, self.index, samples)
        whole = self._part("train", samples)
        if not self.held_out_places:
            return whole
        return replace(self.index.fingerprint(self._validation.rest_of(samples)), differences=whole.differences)

    @property
    def held_out_places(self) -> frozenset[str]:
        return self._validation.held_out_places

    @cached_property
    def validation_splits(self) -> dict[str, FingerprintedSplit]:
        splits = self._validation.splits
        scale_as_a_whole(self.dataset, self.index, [s for own in splits.values() for s in (*own.queries, *own.gallery)])
        return {name: self._fingerprinted(name, split, []) for name, split in splits.items()}

    @cached_property
    def labels(self) -> list[str]:
        return list(self.dataset.labels())

    @property
    def tested(self) -> list[FingerprintedSamples]:
        return [part for split in self.splits.values() for part in (split.queries, split.gallery)]

    @property
    def fingerprint(self) -> str:
        return digest({name: split.fingerprint for name, split in self.splits.items()})

    @cached_property
    def trained_on(self) -> TrainedOn:
        return trained_on(self.task.dataset, self.train)

    def validation_leaks(self) -> list[str]:
        """Test data must not choose the epoch either."""
        parts = [getattr(own, own.split.unseen) for own in self.validation_splits.values()]
        asked = self.index.fingerprint([sample for part in parts for sample in part.samples])
        leaks = self.leaks(trained_on(self.task.dataset, asked))
        return [leak.replace("training", "validation", 1) for leak in leaks]

    def leaks(self, trained: TrainedOn) -> list[str]:
        unseen = [getattr(own, own.split.unseen) for own in self.splits.values()]
        places, images = overlap(trained, self.task.dataset, unseen)
        found = {"test places are training places too": places, "test images are copies of training images": images}
        return [f"{len(names):,} {what}, such as {names[0]}" for what, names in found.items() if names]


def scale_as_a_whole(dataset: Dataset, index: ImageIndex, samples: Sequence[Sample]) -> None:
    """Deep images get their scale from all parts of the dataset, so that it is the same whichever parts a run reads."""
    index.inspect(samples)
    if not index.unscaled(samples):
        return
    everything = list(samples)
    for part in (dataset.train, dataset.validation, dataset.test):
        with suppress(GeobenchError):  # a run that needs the part says what is wrong with it
            found = part()
            if isinstance(found, dict):
                found = [sample for split in found.values() for sample in (*split.queries, *split.gallery)]
            index.inspect(found)
            everything += found
    index.choose_scales(everything)


def trained_on(dataset: str, train: FingerprintedSamples) -> TrainedOn:
    places, images = (sample.place for sample in train.samples), map(picture_of, train.contents)
    return TrainedOn(dataset=dataset, places=HashedSet.of(places), images=HashedSet.of(images))


def picture_of(content: str) -> str:
    """The same however a dataset reads it."""
    return content.rpartition(" ")[0]


def overlap(trained: TrainedOn, dataset: str, queries: Sequence[FingerprintedSamples]) -> tuple[list[str], list[str]]:
    """The places and the images of the queries that training has shown. A place's name holds within one dataset."""
    pictures = [
        (s, picture_of(content)) for part in queries for s, content in zip(part.samples, part.contents, strict=True)
    ]
    copied = HashedSet(trained.images).among(picture for _, picture in pictures)
    # A photo that is a place of its own is known by its pixels, since cameras give many files one name.
    named = (sample.place for sample, _ in pictures if dataset == trained.dataset and sample.place != sample.id)
    return sorted(HashedSet(trained.places).among(named)), sorted(
        {s.id for s, picture in pictures if picture in copied}
    )


def open_dataset(task: Task, folder: Path | None) -> Dataset:
    kind = task.dataset_type()
    return kind(kind.configure(task.options, task.dataset), _find_root(task, kind, folder))


def splits_to_test(dataset: Dataset) -> dict[str, Split]:
    if not (splits := dataset.test()):
        raise GeobenchError(f"The dataset {type(dataset).__name__} has no test split.")
    return splits


class Validation(NamedTuple):
    splits: dict[str, Split]
    held_out_places: frozenset[str]
    """The training places that the splits are made of, where the dataset has none of its own."""

    def rest_of(self, train: Sequence[Sample]) -> list[Sample]:
        return [sample for sample in train if sample.place not in self.held_out_places]


def validation_of(dataset: Dataset) -> Validation:
    splits, places = dataset.validation(), frozenset[str]()
    if not splits:
        places = _places_to_hold_out(train := dataset.train(), is_labelled=bool(dataset.labels()))
        splits = dataset.hold_out([sample for sample in train if sample.place in places]) if places else {}
    if not splits:
        raise GeobenchError(
            f"The dataset {type(dataset).__name__} has no validation split, and none can be made of its training "
            "places. That takes at least three places with both views, or the dataset's own `validation`."
        )
    return Validation({f"val_{name}": split for name, split in splits.items()}, places)


def _places_to_hold_out(train: Sequence[Sample], is_labelled: bool) -> frozenset[str]:
    """Neighbours often show the same ground, so a block is taken: the eastern end, or else the last by name.

    Labelled photos are often named after their class, so those are taken at random.
    """
    longitudes = {sample.place: sample.coordinates[1] for sample in train if sample.coordinates}
    places = sorted({sample.place for sample in train})
    if is_labelled:
        places.sort(key=lambda place: digest("validation", place))
    elif len(longitudes) == len(places):
        places.sort(key=longitudes.__getitem__)
    return frozenset(places[len(places) - round(_HELD_OUT_SHARE * len(places)) :])


def parts_of(splits: dict[str, Split], protocol: type[Protocol]) -> dict[str, Sequence[Sample]]:
    queries = {f"{name}_queries": split.queries for name, split in splits.items()}
    return queries | {f"{name}_gallery": s.gallery for name, s in splits.items() if protocol.uses_gallery or s.gallery}


class NoDataGiven(GeobenchError):
    """As opposed to a wrong folder."""


def _find_root(task: Task, kind: type[Dataset], given: Path | None) -> Path:
    if not kind.folders:
        return given or Path()
    start = given or (Path(home).expanduser() if (home := os.environ.get("GEOBENCH_DATA")) else None)
    if start is None:
        problem = f"The task {task.name} needs data, and neither --data nor GEOBENCH_DATA is set."
    elif start.is_file() and kind.reads_table:
        return start.absolute()
    elif not start.is_dir():
        problem = f"The data folder {start} does not exist, or is a file."
    elif root := _look_inside(start.absolute(), kind, may_guess=given is not None):
        return root
    else:
        problem = f"{start} does not hold the data of {task.name}."
    raise (GeobenchError if given else NoDataGiven)(
        f"{problem}\n{kind.how_to_get}\nThen pass --data FOLDER, or put it at $GEOBENCH_DATA/{kind.folders[0]}."
    )


def _look_inside(folder: Path, kind: type[Dataset], may_guess: bool) -> Path | None:
    """Go down through folders that have the dataset's name or, once it is clear what is meant, stand alone."""
    names = [name.lower() for name in kind.folders]
    for _ in range(_MOST_WRAPPING_FOLDERS + 1):
        children = subfolders(folder)
        named = [child for child in children if child.name.lower() in names]
        if (may_guess or not named) and kind.recognises(folder):
            return folder
        candidates = named or (children if may_guess else [])
        if len(named) > 1:
            raise GeobenchError(f"Both {named[0]} and {named[1]} could be the data. Choose one with --data.")
        if len(candidates) != 1:
            break
        folder, may_guess = candidates[0], True
    return None


def _list_distractors(folder: Path, view: str) -> list[Sample]:
    """Each is a place of its own, whatever its folder is called."""
    files = [*images_below(folder)] if folder.is_dir() else []
    if not files:
        raise GeobenchError(f"There are no images in the distractor folder {folder}.")
    names = (f"distractors/{file.relative_to(folder).as_posix()}" for file in files)
    return [Sample(name, view, name, file, ignore_exif=True) for name, file in zip(names, files, strict=True)]


def _new_distractors(gallery: Sequence[Sample], extra: list[Sample], facts: dict[Path, FileFacts]) -> list[Sample]:
    """Those of the gallery's view that it does not hold yet. A true match's copy would tie with it and outrank it."""
    if not extra or not gallery or extra[0].view != gallery[0].view:
        return []
    held = {facts[sample.path].source.digest for sample in gallery if sample.path}
    new = [sample for sample in extra if sample.path and facts[sample.path].source.digest not in held]
    if len(new) < len(extra):
        log.info("%d extra distractors are copies of gallery files, and are not added again.", len(extra) - len(new))
    return new


def names_digest(ids: Iterable[str]) -> str:
    return digest(sorted(ids))[:16]


def differences_from(
    release: Release | None, part: str, samples: Sequence[Sample], facts: dict[Path, FileFacts]
) -> Iterator[str]:
    if release is None:
        return
    if official := release.parts.get(part):
        if len(samples) != official.images:
            yield f"{part}: {len(samples):,} images, not {official.images:,}"
        elif official.names and names_digest(sample.id for sample in samples) != official.names:
            yield f"{part}: other file names"
        elif official.places and names_digest(sample.place for sample in samples) != official.places:
            yield f"{part}: other places"
    files = [facts[path].header for path in dict.fromkeys(sample.path for sample in samples) if path in facts]
    sizes = release.image_sizes
    if sizes and (odd := [file for file in files if (file.width, file.height) not in sizes]):
        yield f"{part}: {len(odd):,} files are not {' or '.join(f'{width} x {height}' for width, height in sizes)} px"
    if release.image_format and (odd := [file for file in files if file.format != release.image_format]):
        yield f"{part}: {len(odd):,} files are {odd[0].format} copies, not the released {release.image_format}"
