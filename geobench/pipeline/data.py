"""A task's samples: listed and fingerprinted."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from geobench.api import Dataset, GeobenchError, Sample, Split
from geobench.pipeline.distractors import distractors_for, list_distractors
from geobench.pipeline.release import differences_from
from geobench.pipeline.roots import find_root
from geobench.registry import installed
from geobench.results.file_index import FileFacts, inspect_files
from geobench.results.keys import code_digest, digest
from geobench.results.record import SplitInfo
from geobench.tasks import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listing:
    """Samples, with what identifies their pixels."""

    samples: Sequence[Sample]
    contents: list[str]
    """For each sample, a text that is equal for equal pictures, wherever they lie."""
    drawing_code: str
    """Digest of the code that draws the rendered samples."""
    fingerprint: str
    differences: list[str]


@dataclass(frozen=True)
class ListedSplit:
    queries: Listing
    gallery: Listing
    multi_query: bool

    @property
    def fingerprint(self) -> str:
        return digest(self.queries.fingerprint, self.gallery.fingerprint)

    @property
    def key(self) -> str:
        return digest(self.fingerprint, self.queries.drawing_code, self.gallery.drawing_code, self.multi_query)

    def info(self) -> SplitInfo:
        asked = {sample.place for sample in self.queries.samples}
        return SplitInfo(
            fingerprint=self.fingerprint,
            places=len(asked),
            queries=len(asked if self.multi_query else self.queries.samples),
            gallery=len(self.gallery.samples),
            distractors=sum(sample.place not in asked for sample in self.gallery.samples),
        )


@dataclass(frozen=True)
class TaskData:
    synthetic: bool
    composed: bool
    labels: Sequence[str]
    train: Listing | None
    splits: dict[str, ListedSplit]

    @property
    def fingerprint(self) -> str:
        return digest({name: split.fingerprint for name, split in self.splits.items()})

    @property
    def test_differences(self) -> list[str]:
        return [
            text for split in self.splits.values() for text in split.queries.differences + split.gallery.differences
        ]


def open_dataset(task: Task, folder: Path | None) -> Dataset:
    kind = installed().find("dataset", task.dataset).load(Dataset)  # type: ignore[type-abstract]
    return kind(kind.configure(task.options, task.dataset), find_root(task, kind, folder))


def parts_of(splits: dict[str, Split]) -> dict[str, Sequence[Sample]]:
    queries = {f"{name}_queries": split.queries for name, split in splits.items()}
    return queries | {f"{name}_gallery": split.gallery for name, split in splits.items()}


def list_data(task: Task, folder: Path | None, distractors: Path | None, with_training: bool, index: Path) -> TaskData:
    dataset = open_dataset(task, folder)
    kind, splits = type(dataset), dataset.test()
    parts = parts_of(splits)
    if with_training:
        parts["train"] = dataset.train()
    optional = {f"{name}_gallery" for name in splits if task.has_labels}
    if empty := [name for name, samples in parts.items() if not samples and name not in optional]:
        raise GeobenchError(f"There are no images for {', '.join(empty)} in {dataset.root}. {kind.how_to_get}")
    asked = {sample.place for split in splits.values() for sample in split.queries}
    if leaked := sorted(asked.intersection(sample.place for sample in parts.get("train", ()))):
        log.warning("%d places, such as %s, are in both training and the test queries.", len(leaked), leaked[0])
    extra = list_distractors(distractors) if distractors else []
    paths = (sample.path for samples in (*parts.values(), extra) for sample in samples if sample.path)
    facts = inspect_files(paths, index)
    listings = {}
    for name, samples in parts.items():
        differences = [*differences_from(task.release, name, samples, facts)]
        if name.endswith("_gallery") and (added := distractors_for(samples, extra, facts)):
            samples = [*samples, *added]
            differences.append(f"{name}: {len(added):,} extra distractors")
        listings[name] = make_listing(samples, facts, differences)
    multi_query = task.protocol == "multi_query"
    listed = {
        name: ListedSplit(listings[f"{name}_queries"], listings[f"{name}_gallery"], multi_query) for name in splits
    }
    return TaskData(kind.synthetic, kind.composed, list(dataset.labels()), listings.get("train"), listed)


def content_of(sample: Sample, facts: dict[Path, FileFacts]) -> str:
    return f"{facts[sample.path].digest if sample.path else ''} {sample.render!r} {sample.ignore_exif}"


def make_listing(samples: Sequence[Sample], facts: dict[Path, FileFacts], differences: Iterable[str] = ()) -> Listing:
    contents = [content_of(sample, facts) for sample in samples]
    drawing_code = sorted(map(code_digest, {type(sample.render) for sample in samples if sample.render}))
    labels = [(sample.id, sample.view, sample.place, sample.coordinates, *sample.labels) for sample in samples]
    return Listing(samples, contents, digest(*drawing_code), digest(labels, contents), [*differences])
