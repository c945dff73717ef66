"""The dataset interface."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from geobench.api.config import Config, Configurable
from geobench.api.errors import GeobenchError
from geobench.api.maps import MapFile

USUAL_VIEWS = ("drone", "satellite", "photo")
Indices = NDArray[np.intp]
Priors = Mapping[str, float]
"""What is known before an image is matched, such as its height, heading, pitch or field_of_view."""


class Renderer(Protocol):
    """Draws a sample. It is known by its code and by all that it holds, or by its `fingerprint` if it has one."""

    def __call__(self, source: Image | None) -> Image:
        """Draw an RGB picture, from the sample's file if it has one."""


@dataclass(frozen=True, slots=True)
class Sample:
    """One image: a file, a drawing made from a file, or a drawing alone."""

    id: str
    """Names the image within the dataset, wherever the dataset lies."""
    view: str
    place: str
    """What it shows. Images of one place match each other, and are resampled together."""
    path: Path | None = None
    render: Renderer | None = None
    coordinates: tuple[float, float] | None = None
    """Latitude and longitude, in degrees."""
    ignore_exif: bool = False
    """Take the pixels as stored, as a benchmark's official scripts do, and not turned upright."""
    labels: tuple[str, ...] = ()
    """On a multi-label task, those that apply."""
    priors: Priors = field(default_factory=dict, hash=False)
    """A method sees those that the task allows."""
    heading: float | None = None
    """Where its top truly points, in degrees clockwise from north."""


class Answers(NamedTuple):
    """What is true of one query, as positions in the gallery."""

    right: Indices
    grades: Mapping[int, float]
    """Of the images that are only partly right."""
    ignored: Indices


@dataclass(frozen=True)
class Split:
    """One retrieval direction. Gallery places that no query shows are the distractors.

    On a multi-label task, the queries are the test photos, and there is no gallery.
    """

    queries: Sequence[Sample]
    gallery: Sequence[Sample] = ()
    relevance: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """For a query's id, the grade of each gallery id: 1 is right, and less is partly right. For a query that is not
    listed, the images of its place are right."""
    ignored: Mapping[str, Collection[str]] = field(default_factory=dict)
    """For a query's id, the gallery ids that count neither for it nor against it."""
    map: Sequence[MapFile] = ()
    """In place of a gallery: the files of the map that the queries are located on."""
    unseen: Literal["queries", "gallery"] = "queries"
    """The side that training must not have shown. It is the gallery where the queries are tiles of a known map."""

    def answers(self) -> list[Answers]:
        """For each query."""
        if unknown := (self.relevance.keys() | self.ignored.keys()) - {query.id for query in self.queries}:
            raise GeobenchError(f"The split has answers for {min(unknown)!r}, which is not the id of a query.")
        by_id, by_place = defaultdict(list), defaultdict(list)
        for position, sample in enumerate(self.gallery):
            by_id[sample.id].append(position)
            by_place[sample.place].append(position)

        def find(query: Sample) -> Answers:
            named, ignored_ids = self.relevance.get(query.id), self.ignored.get(query.id, ())
            if unknown := [name for name in (*(named or ()), *ignored_ids) if name not in by_id]:
                raise GeobenchError(f"The answers of {query.id!r} name {unknown[0]!r}, which is not in the gallery.")
            if not all(0 <= grade <= 1 for grade in (named or {}).values()):
                raise GeobenchError(f"The grades of {query.id!r} must lie between 0 and 1.")
            ignored = {position for name in ignored_ids for position in by_id[name]}
            grades = {position: grade for name, grade in (named or {}).items() for position in by_id[name]}
            if named is None:
                grades = dict.fromkeys(by_place[query.place], 1)
            right = sorted(position for position, grade in grades.items() if grade == 1 and position not in ignored)
            partly = {
                position: grade for position, grade in grades.items() if 0 < grade < 1 and position not in ignored
            }
            return Answers(np.array(right, np.intp), partly, np.array(sorted(ignored), np.intp))

        # The many views of a place share their answers.
        own = [(query.place, self.relevance.get(query.id), self.ignored.get(query.id)) for query in self.queries]
        keys = [(place, id(named), id(ignored)) for place, named, ignored in own]
        found = {key: find(query) for key, query in dict(zip(keys, self.queries, strict=True)).items()}
        return [found[key] for key in keys]


def distractor_mask(answers: Sequence[Answers], gallery_size: int) -> NDArray[np.bool_]:
    """Which gallery images are not even partly right for any query."""
    mask = np.ones(gallery_size, bool)
    for own in {id(own): own for own in answers}.values():
        mask[own.right] = mask[list(own.grades)] = False
    return mask


class Dataset(Configurable, ABC):
    """Lists samples where they lie. It decodes nothing; the core fingerprints what it lists."""

    folders: ClassVar[tuple[str, ...]] = ()
    """Usual names of the download's folder. Empty for a dataset that needs no files."""
    reads_table: ClassVar[bool] = False
    """Its root may be a table's file, and not a folder."""
    how_to_get: ClassVar[str] = ""
    synthetic: ClassVar[bool] = False
    composed: ClassVar[bool] = False
    """Its pictures are put together from real ones."""
    distractor_view: ClassVar[str] = "satellite"
    """The view of the galleries that `--distractors` joins."""

    def __init__(self, config: Config, root: Path) -> None:
        self.config = config
        self.root = root

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        """Whether `folder` is the dataset's root, as opposed to a folder around it."""
        return True

    @classmethod
    def default_protocol(cls) -> str:
        """The protocol under which the class itself can be run, without a task file."""
        return "retrieval" if cls.labels is Dataset.labels else "multilabel"

    def labels(self) -> Sequence[str]:
        """The names of a multi-label dataset's labels."""
        return ()

    @abstractmethod
    def train(self) -> Sequence[Sample]:
        """The training samples. Called only by runs that train."""

    @abstractmethod
    def test(self) -> dict[str, Split]:
        """The test splits by name."""

    def validation(self) -> dict[str, Split]:
        """Splits for choosing settings, which share no place with training or with the test splits.

        If it gives none, a fifth of the training places is held out, and `hold_out` makes splits of those.
        """
        return {}

    def hold_out(self, samples: Sequence[Sample]) -> dict[str, Split]:
        """Validation splits made of these training samples, which are all those of some places."""
        if self.labels():
            return {"photos": Split(samples)}
        shown, splits = [sample for sample in samples if sample.view == self.distractor_view], {}
        short = "sat" if self.distractor_view == "satellite" else self.distractor_view
        # Street photos come first, since drone images may train beside them without being tested.
        for view in sorted({s.view for s in samples} - {self.distractor_view}, key=lambda own: (own != "street", own)):
            asked = [sample for sample in samples if sample.view == view]
            matched = {sample.place for sample in asked} & {sample.place for sample in shown}
            for name, queries, gallery in ((f"{view}2{short}", asked, shown), (f"{short}2{view}", shown, asked)):
                splits[name] = Split([sample for sample in queries if sample.place in matched], gallery)
        return {name: split for name, split in splits.items() if split.queries}
