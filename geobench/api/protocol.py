"""The protocol interface. A protocol calls a method, and is the only code that compares its answers with the truth."""

import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from geobench.api.bootstrap import Replicate, Resamples
from geobench.api.config import Configurable
from geobench.api.dataset import Indices, Priors, Sample, Split
from geobench.api.errors import GeobenchError
from geobench.api.maps import Location, MapFile
from geobench.api.method import Curves, Embeddings, Images, Labels, LabelScores, Method, Similarities
from geobench.api.perturbation import LabelNoise, Role

Outcomes = dict[str, NDArray[Any]]
"""What happened to each query of one split under one condition. Every score can be recomputed from it.

An array whose name begins with "training_" is about the training samples instead.
"""
Replicates = Mapping[str | tuple[str, str], Replicate]
"""By metric, or by metric and label."""


class Metric(BaseModel, frozen=True):
    title: str
    unit: str = "%"
    """A metric in percent runs from 0 to 100."""
    higher_is_better: bool = True
    shown: bool = True
    """Whether tables have a column for it. Records, MLflow and CSV files have every metric."""
    note: str = ""
    """Printed below the tables that show it."""
    meaning: str = Field("", exclude=True)
    """Completes the sentence "R@1 is ...", for a reader who does not know the metric. Records leave it out."""

    @property
    def heading(self) -> str:
        return self.title if self.unit in ("%", "") else f"{self.title}, {self.unit}"

    @property
    def axis(self) -> str:
        return f"{self.title}, {self.unit}" if self.unit else self.title

    @property
    def suffix(self) -> str:
        """What follows a value in a sentence."""
        return self.unit if self.unit in ("%", "°", "") else f" {self.unit}"

    def difference(self, size: float) -> str:
        return f"{size:.3g}{' points' if self.unit == '%' else self.suffix}"


class Model(typing.Protocol):
    """A fitted method as a protocol calls it. Samples go in, and the method gets only their perturbed images."""

    @property
    def method(self) -> Method:
        """For abilities other than those below. Give it `images`, never samples."""

    @property
    def abilities(self) -> Sequence[str]: ...

    @property
    def calibration(self) -> Mapping[str, Any]:
        """The values that the protocol's `calibrate` returned."""

    def images(self, samples: Sequence[Sample], role: Role = "query") -> Images: ...

    def embed(self, samples: Sequence[Sample], role: Role = "query") -> Embeddings:
        """Cached rows, whose dot product is the method's similarity."""

    def predict(self, samples: Sequence[Sample]) -> LabelScores:
        """Cached scores for each label."""

    def search(self, queries: Sequence[Sample], gallery: Sequence[Sample]) -> Iterator[tuple[Indices, Similarities]]:
        """Some queries' positions with their rows, block by block: by the method's own search, or by embeddings."""

    def locate(self, queries: Sequence[Sample], map: Sequence[MapFile], priors: bool = True) -> list[Location]:
        """By the method's own `locate`, or as the best of overlapping tiles. Without `priors` it is told none."""

    def priors(self, sample: Sample) -> Priors:
        """Those that the method is told."""


@dataclass(frozen=True)
class TrainingData:
    """What the method is fitted on. A protocol can extend it with what its `calibrate` needs."""

    samples: Sequence[Sample]
    labels: Labels = field(default_factory=lambda: np.zeros((0, 0), bool))


class Suspect(NamedTuple):
    """A training label that the method takes to be wrong."""

    photo: str
    label: str
    given: bool
    confidence: float | None = None
    """That the photo's labels are wrong. The list comes in its order."""
    labels: Sequence[str] = ()
    """All that the photo was given."""


class Decisions(NamedTuple):
    """What turns a classifier's scores into labels."""

    thresholds: Mapping[str, float]
    """By label, in the order of the scores."""
    photo_side: int
    """The usual longer side of the photos that it learned from, in pixels."""


class Calibration(NamedTuple):
    values: dict[str, Any]
    """JSON values, which the checkpoint keeps."""
    curves: Curves = {}
    suspects: Sequence[Suspect] = ()


class Requirement(NamedTuple):
    statement: str
    """Such as "every query has a match"."""
    broken_by: Sequence[str]
    """The ids of samples."""
    called: str = "do not"
    """Follows their number."""


class QuotedFigures(NamedTuple):
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str


class Drawing(NamedTuple):
    name: str
    """Of its file, without a suffix."""
    caption: str
    content: bytes
    format: str
    figure: Any = None
    """The matplotlib figure, if it has one. A report then saves it as PDF too."""


class ReportedRun(NamedTuple):
    name: str
    id: str
    outcomes: Callable[..., list[Outcomes]]
    """Of a split for each seed, on clean images unless a condition follows."""
    conditions: Sequence[str] = ()


class Report(typing.Protocol):
    """What a protocol's figures are drawn from."""

    title: str
    splits: Sequence[str]
    runs: Sequence[ReportedRun]
    illustrated: Sequence[ReportedRun]
    """The few best runs, which are as many as a figure can tell apart."""

    def split(self, name: str) -> Split: ...

    def map(self, split: str) -> Any:
        """The split's map, as a `geobench.engine.maps.GeoMap`."""

    def training_samples(self) -> Sequence[Sample]: ...

    def images(self, samples: Sequence[Sample]) -> Images: ...

    def methods(self) -> Iterator[tuple[ReportedRun, Method]]:
        """The illustrated runs whose weights are at hand, each with its loaded method."""


class Protocol(Configurable, ABC):
    """Intervals, boards, comparisons, reports and MLflow work from these declarations alone."""

    needs: ClassVar[tuple[str, ...]] = ("embed", "search")
    """A method must have one of these abilities."""
    metrics: ClassVar[Mapping[str, Metric]]
    main_metrics: ClassVar[tuple[str, ...]]
    """Those that comparisons and robustness are shown in. The first ranks a board, unless the task has `rank_by`."""
    label_metrics: ClassVar[Mapping[str, Metric]] = {}
    """Those that `measure` gives for each label."""
    resampled: ClassVar[str] = "place"
    """The outcome that names each row's independent unit. Intervals resample these units."""
    private_outcomes: ClassVar[tuple[str, ...]] = ()
    """Those that a published board leaves out, since they give away the dataset's labels."""
    uses_gallery: ClassVar[bool] = True
    takes_label_noise: ClassVar[bool] = False
    figures: ClassVar[Mapping[str, str | Callable[[Report], Iterable[Drawing]]]] = {}
    """What each kind of figure is called, and its function. Given as "module:function", it is imported when used."""
    quoted_tables: ClassVar[str | None] = None
    """The "module:function" that turns the values of a task's `quoted/<task>.toml` into `QuotedFigures`."""

    def prepare(
        self, samples: Sequence[Sample], labels: Sequence[str], noise: LabelNoise | None, seed: int
    ) -> TrainingData:
        """What to fit on, given a dataset's training samples and the names of its labels."""
        return TrainingData(samples)

    def calibrate(self, model: Model, data: Any, fitted: Method) -> Calibration:
        """Choose what evaluation needs besides the weights, such as thresholds, from what `prepare` held back."""
        return Calibration({})

    def decisions(self, calibration: Mapping[str, Any]) -> Decisions:
        """For `geobench predict`, from the values that `calibrate` returned."""
        raise GeobenchError(
            f"The protocol {type(self).__name__} gives no thresholds that would turn scores into labels."
        )

    @abstractmethod
    def evaluate(self, model: Model, split: Split) -> Outcomes:
        """Call the model, and say what happened to each query. The record keeps these arrays."""

    @abstractmethod
    def measure(self, outcomes: Outcomes, resamples: Resamples) -> Replicates:
        """Each metric, computed through `resamples`. One whose value is not finite is withheld."""

    def requirements(self, split: Split) -> Iterable[Requirement]:
        """What `geobench check` verifies of a split."""
        return ()
