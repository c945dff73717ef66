"""The record of a run. It is the truth: MLflow and the leaderboards are rebuilt from it."""

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel

from geobench.api import Curves, GeobenchError, Metric, Protocol
from geobench.api.errors import unknown_name
from geobench.results.outcomes import CLEAN as CLEAN
from geobench.results.outcomes import as_frame, read_outcomes

if TYPE_CHECKING:
    import pandas as pd

SCHEMA_VERSION = 2


class Score(BaseModel, frozen=True, ser_json_inf_nan="strings"):
    """One metric in its unit, with its 95% interval, of which an end can be infinite."""

    split: str
    condition: str
    metric: str
    value: float
    low: float
    high: float


class LabelScore(Score, frozen=True):
    label: str


class MethodInfo(BaseModel):
    name: str
    preset: str | None
    changed: dict[str, Any]
    """The settings that the user changed."""
    config: dict[str, Any]
    departures: list[str]
    """Every difference from the published recipe."""
    source: str
    """Digest of the method's code."""
    code: str
    """What rows are told apart by: a built-in's version, or a digest of code that was not released, or both."""
    board_settings: tuple[str, ...] = ("backbone",)


class TaskInfo(BaseModel):
    name: str
    version: int
    protocol: str
    changed: dict[str, Any] = {}
    """The dataset's settings that the user changed."""
    validation: bool = False
    """The validation splits were scored, and not the test splits."""
    rank_within: tuple[str, ...] = ()
    """Rows are ranked only among those that have the same values of these settings."""
    priors: tuple[str, ...] = ()
    images: dict[str, Any] = {}
    """The `bands` and the `pixel_range`, where the task or the user gave them."""


class ProtocolInfo(BaseModel):
    """A protocol's declarations, so that its records can be ranked and reported where it is not installed."""

    code: str
    metrics: dict[str, Metric]
    main_metrics: tuple[str, ...]
    label_metrics: dict[str, Metric]
    resampled: str
    private_outcomes: tuple[str, ...]

    @classmethod
    def of(cls, protocol: type[Protocol], code: str, rank_by: str | None = None) -> Self:
        if not (getattr(protocol, "metrics", None) and getattr(protocol, "main_metrics", None)):
            raise GeobenchError(f"The protocol {protocol.__name__} must declare its `metrics` and `main_metrics`.")
        main = tuple(dict.fromkeys([rank_by or protocol.main_metrics[0], *protocol.main_metrics]))
        if unknown := [metric for metric in main if metric not in protocol.metrics]:
            raise unknown_name(f"{protocol.__name__} metric", unknown[0], protocol.metrics)
        declared = {name: getattr(protocol, name) for name in cls.model_fields if name != "code"}
        stored = cls(**declared | {"code": code, "main_metrics": main}).model_dump()
        return cls(**stored)  # without what a record's file leaves out, so that it equals its copy

    @property
    def ranking(self) -> str:
        return self.main_metrics[0]


class SplitInfo(BaseModel):
    fingerprint: str
    places: int
    """The units that intervals resample: the places that the queries show, unless the protocol says otherwise."""
    queries: int
    gallery: int
    distractors: int
    """Gallery images that are right for no query."""
    views: tuple[str, str] = ("drone", "satellite")
    """Of the queries and of the gallery."""


class Scaling(BaseModel, frozen=True):
    """How the images of one view that are deeper than 8 bits were brought to 8."""

    view: str
    dtype: str
    black: float
    white: float


class DataInfo(BaseModel):
    fingerprint: str
    """Digest of the test samples' names, places and content."""
    synthetic: bool
    composed: bool = False
    official: bool | None
    """Whether all data used matches the task's official release. None if the task has none."""
    differences: list[str]
    splits: dict[str, SplitInfo]
    drawing_code: str = ""
    """Of the code that draws rendered samples, if that is not a built-in's first version."""
    leaks: list[str] = []
    """How the weights' training data overlaps the test data. Such a run never ranks."""
    scalings: list[Scaling] = []

    @property
    def status(self) -> str:
        """How the data is marked wherever its scores are shown."""
        if self.synthetic:
            return "synthetic data"
        if self.composed:
            return "composed data"
        return {True: "official data", False: "not the official data", None: "own data"}[self.official]


class TrainingInfo(BaseModel):
    task: str
    fingerprint: str
    """Digest of the training samples."""
    differences: list[str]
    """How they differ from the official release."""
    images: int
    seed: int
    precision: str
    hardware: str
    seconds: float
    curves: Curves
    label_noise: str | None = None
    scalings: list[Scaling] = []
    deterministic: bool = False


class ImportInfo(BaseModel):
    layout: str
    sha256: str
    """Of the file."""
    places: int | None
    """How many places its class layers have."""


class WeightsInfo(BaseModel):
    digest: str
    checkpoint: str
    """A path within the output folder, or the name of the file that the user gave."""
    parameters: int
    descriptor_size: int
    imported: ImportInfo | None
    """Set for weights that other code saved."""


class ConditionInfo(BaseModel):
    perturbation: str
    settings: dict[str, Any]
    series: str
    severity: float | None
    displacement: tuple[float, float] | None = None
    code: str = "v1"
    training: TrainingInfo | None = None
    """Of the model trained under label noise."""


class Throughput(BaseModel):
    """From file to embedding, on clean images, whether this run measured it or an earlier one with these weights."""

    images: int
    seconds: float
    hardware: str

    @property
    def images_per_second(self) -> float:
        return self.images / self.seconds


@dataclass(frozen=True)
class StartedRun:
    """What is known of a record before it exists."""

    id: str
    name: str
    task: str
    seed: int
    is_from_scratch: bool
    settings: dict[str, Any]


@dataclass(frozen=True)
class _Home:
    """Copies of a record are equal wherever they lie."""

    folder: Path = field(default=Path(), compare=False)


class Record(BaseModel):
    schema_version: int = SCHEMA_VERSION
    id: str
    name: str
    created: datetime
    method: MethodInfo
    task: TaskInfo
    protocol: ProtocolInfo
    data: DataInfo
    weights: WeightsInfo
    training: TrainingInfo | None
    """None if the weights were not trained by geobench."""
    transfer_from: str | None
    """What the weights were trained on, if that is known to be another task."""
    seed: int
    precision: str
    compile: bool = False
    hardware: str
    versions: dict[str, str]
    timings: dict[str, float]
    """Seconds that this run spent in each stage; near zero for a stage found in the cache."""
    images_embedded: int
    """Distinct images that this run embedded, as opposed to found in the cache."""
    throughput: Throughput | None
    conditions: dict[str, ConditionInfo]
    """All but the clean one."""
    scores: list[Score]
    retention: list[Score]
    """For each whole suite among the conditions, named in `condition`: its mean score as a share of the clean one."""
    label_scores: list[LabelScore] = []
    position_errors: list[Score] = []
    """The scores whose unit is metres."""
    outcomes: str
    """The file of per-query outcomes, beside the record."""
    suspects: str | None = None
    """The file of training labels that the method took to be wrong, beside the record."""
    _home: _Home = _Home()

    def lies_in(self, folder: Path) -> Self:
        self._home = _Home(folder)
        return self

    def queries(self, split: str | None = None, condition: str = CLEAN) -> "pd.DataFrame":
        """A row for each query of a split, by default the first, with its outcomes and what it `retrieved`."""
        split = split or next(iter(self.data.splits))
        if split not in self.data.splits:
            raise unknown_name("split", split, self.data.splits)
        if condition not in (tested := {score.condition for score in self.all_scores if score.split == split}):
            raise unknown_name(f"condition of {split}", condition, tested)
        outcomes = read_outcomes(self._home.folder / self.outcomes, split, condition)
        return as_frame(outcomes, self.data.splits[split].queries)

    @property
    def all_scores(self) -> list[Score]:
        return [*self.scores, *self.position_errors]

    def score(self, metric: str, split: str, condition: str = CLEAN) -> Score:
        """One row of `scores` or of `position_errors`."""
        for score in self.all_scores:
            if (score.metric, score.split, score.condition) == (metric, split, condition):
                return score
        raise KeyError(f"Run {self.id} has no {metric} for {split} under {condition}")
