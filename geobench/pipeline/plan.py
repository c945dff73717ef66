"""What a run is to do, and how much of that has been done before."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tabulate import tabulate

from geobench.api import GeobenchError, Method, PriorError
from geobench.api.config import as_typed
from geobench.engine.devices import hardware_name
from geobench.identity import digest
from geobench.pipeline.conditions import CLEAN_CONDITION, Condition
from geobench.pipeline.data import NoDataGiven, TaskData
from geobench.pipeline.fitting import Fit
from geobench.pipeline.hidden_inputs import HiddenInputs
from geobench.pipeline.model import model_key
from geobench.pipeline.settings import USER, Recipe, Setting, imposed_settings
from geobench.registry import installed
from geobench.results.cache import shard_keys
from geobench.results.checkpoints import Checkpoint
from geobench.results.record import CLEAN, Record
from geobench.results.scores import describe_protocol
from geobench.results.store import Sources, Store
from geobench.tasks import Task

UNKNOWN_TRAINING = (
    "the checkpoint does not say which places it was trained on, and its training data is not this task's"
)


class DryRun(NamedTuple):
    name: str
    task: str
    device: str
    precision: str
    settings: dict[str, Setting]
    """The dataset's are `task.KEY`."""
    steps: int | None
    """Of one training. None if the method does not count any, or the data is not at hand."""
    cached: dict[str, str]
    """For each stage, what the output folder holds."""
    notes: list[str]

    def text(self) -> str:
        settings = [(key, as_typed(setting.value), setting.source) for key, setting in self.settings.items()]
        steps = "not counted" if self.steps is None else f"{self.steps:,}"
        sections = [
            f"{self.name} on {self.task}, with {self.device} in {self.precision}. Nothing has been run.",
            tabulate(settings, ["setting", "value", "from"], disable_numparse=True) if settings else "",
            f"Training steps: {steps}",
            tabulate(self.cached.items(), ["stage", "cached"], disable_numparse=True) if self.cached else "",
            "\n".join(self.notes),
        ]
        return "\n\n".join(filter(None, sections))

    def as_json(self) -> dict[str, Any]:
        settings = {key: {"value": own.value, "source": own.source} for key, own in self.settings.items()}
        return self._asdict() | {"settings": settings}


class Plan:
    def __init__(
        self,
        task: Task,
        recipe: Recipe,
        conditions: list[Condition],
        given: Checkpoint | None,
        sources: Sources,
        store: Store,
        validation: bool = False,
        force: bool = False,
        dry: bool = False,
        listed: TaskData | None = None,
    ) -> None:
        self._listed = listed
        self.task, self.conditions, self.given, self.sources, self.store = task, conditions, given, sources, store
        self.validation, self._force, self._dry, self._laid = validation, force, dry, recipe
        self.protocol, self.protocol_info = describe_protocol(task.protocol, task.rank_by)
        self._refuse_misfits()
        with nullcontext() if recipe.code.is_released else installed().importing(recipe.plugin):
            self.method = recipe.build()  # unfitted, for what it declares
        self.trains = given is None and self.method.trains

    def _refuse_misfits(self) -> None:
        kind, name, task = self._laid.method_type, self._laid.name, self.task
        if not (usable := set(kind.abilities) & set(self.protocol.needs)):
            raise GeobenchError(
                f"{name} is {kind.described_as}, but {task.name} is a {task.protocol} task, which needs a method that "
                f"can {' or '.join(self.protocol.needs)}. Choose another from `geobench list tasks`."
            )
        if unwritten := [own for own in usable if getattr(kind, own, None) is getattr(Method, own, None)]:
            raise GeobenchError(f"{name} has the ability {unwritten[0]!r}, but no function of that name.")
        if self.sources.distractors and not self.protocol.uses_gallery:
            raise GeobenchError(f"{task.name} has no gallery for --distractors to join.")
        for noisy in (condition.name for condition in self.conditions if condition.label_noise):
            if not self.protocol.takes_label_noise:
                raise GeobenchError(f"{noisy} changes training labels, but {task.name} has none.")
            if self.given:
                raise GeobenchError(f"{noisy} changes training labels, but a checkpoint is already trained.")

    def opening_lines(self) -> Iterator[str]:
        recipe, runtime = self._laid, self._laid.runtime
        device = f"{runtime.device} ({hardware_name(runtime.device)})"
        yield f"{recipe.label} on {self.task.name}, with {device} in {runtime.precision}."
        yield from imposed_settings(recipe)
        unlimited = self.task.budget.settings.keys() - type(recipe.config).model_fields.keys()
        if unlimited and self.trains and recipe.code.version is None and recipe.method_type.budget_settings is None:
            yield (
                f"The budget's {', '.join(sorted(unlimited))} cannot limit {recipe.name}, which has no such setting. "
                "If it calls them otherwise, say so in its `budget_settings`."
            )

    @cached_property
    def data(self) -> TaskData:
        data, validates = self._listed, self.trains and self.method.validates
        if not data or data.validates != validates:
            data = TaskData(self.task, self.sources, self.validation, self.store.file_index, not self._dry, validates)
        for condition in self.conditions[1:]:
            touches = any(condition.applies_to(own.split) for own in data.splits.values())
            change = condition.perturbation
            is_allowed = not isinstance(change, PriorError) or set(change.changes) <= set(self.task.priors)
            if not condition.label_noise and not (touches and is_allowed):
                raise condition.touches_nothing({sample.view for part in data.tested for sample in part.samples})
        if self.given and (known := self.given.metadata.labels) and set(known) != set(data.labels):
            raise GeobenchError(f"The checkpoint knows the labels {known}, but the task has {data.labels}.")
        return data

    @cached_property
    def inputs(self) -> HiddenInputs:
        return HiddenInputs(self._laid, self.store)

    @cached_property
    def recipe(self) -> Recipe:
        return replace(self._laid, revision=self.inputs.revision)

    @cached_property
    def fits(self) -> dict[str, Fit]:
        """By condition: the clean one's, and one for each label noise. None with a given checkpoint."""
        own = [] if self.given else [c for c in self.conditions if c.label_noise or c is CLEAN_CONDITION]
        return {c.name: Fit(self.recipe, self.protocol, self.data, self.store, self.trains, c) for c in own}

    @cached_property
    def leaks(self) -> list[str]:
        """How the training data of the weights overlaps the data that they are scored on."""
        if self.trains:
            chooses = self.data.validates and not self.validation
            return self.data.leaks(self.data.trained_on) + (self.data.validation_leaks() if chooses else [])
        if not self.given:
            return []
        is_cut = bool(self.data.held_out_places)  # weights from elsewhere will have trained on those
        if not (training := self.given.metadata.training):
            return [UNKNOWN_TRAINING] if is_cut and self.given.metadata.imported else []
        if trained_on := self.given.metadata.trained_on:
            return self.data.leaks(trained_on)
        # Format 1 kept only a fingerprint.
        is_official = self.task.release and not (training.differences or self.task.changed or is_cut)
        if training.task != self.task.training_name or is_official:
            return []
        try:
            is_same = self.data.train.fingerprint == training.fingerprint
        except GeobenchError:
            is_same = False
        return self.data.leaks(self.data.trained_on) if is_same else [UNKNOWN_TRAINING]

    @cached_property
    def warnings(self) -> list[str]:
        """What `check` would find wrong with the data."""
        warnings = [f"This run will not be ranked: {leak}." for leak in self.leaks]
        for name, own in self.data.splits.items():
            for statement, ids, called in self.protocol.requirements(own.split):
                listed = ", ".join(ids[:3]) + f" and {len(ids) - 3:,} more" * (len(ids) > 3)
                warnings += [f"{name} fails the check that {statement}. {len(ids):,} {called}: {listed}."] * bool(ids)
        return warnings

    @cached_property
    def run_id(self) -> str:
        weights = self.given.metadata if self.given else None
        return digest(
            self.task.model_dump(mode="json", include={"name", "version", "protocol", "release", "changed", "priors"}),
            self.protocol_info.model_dump(mode="json", include={"code", "main_metrics"}),
            self.recipe.label,
            weights.origin if weights else self.fits[CLEAN].key,
            self.recipe.identity("embed"),
            self.recipe.runtime.seed,
            {name: split.key for name, split in self.data.splits.items()},
            sorted(condition.key for condition in self.conditions),
        )[:12]

    @cached_property
    def why_from_scratch(self) -> str:
        """Why nothing that is stored may be used, if that is so."""
        if self._force:
            return "Everything is computed again, as asked."
        if self.inputs.is_known:
            return ""
        if self.store.record_path(self.task.name, self.run_id).exists() or (self.trains and self.fits[CLEAN].stored()):
            return f"The output folder has lost the list of what {self.recipe.name} read, so all is computed again."
        return ""

    def finished(self) -> Record | None:
        """The record of this very run, if it and its checkpoints are whole."""
        if self.why_from_scratch or not (record := self.store.find(self.task.name, self.run_id)):
            return None
        stored = {name: fit.stored() for name, fit in self.fits.items()}
        clean = self.given or stored[CLEAN]
        return record if clean and all(stored.values()) and clean.metadata.digest == record.weights.digest else None

    def evaluations(self, fitted_under: str) -> Iterator[tuple[str, str, Condition]]:
        """What one model is scored on: the condition's name, the split, and what is done to the images."""
        for condition in self.conditions if fitted_under == CLEAN else [CLEAN_CONDITION]:
            for name, split in self.data.splits.items():
                if condition is CLEAN_CONDITION or condition.applies_to(split.split):
                    yield condition.name if fitted_under == CLEAN else fitted_under, name, condition

    def outcomes_path(self, checkpoint: Checkpoint, split: str, condition: Condition) -> Path:
        scoring = (self.task.protocol, self.protocol_info.code, self.task.priors, checkpoint.metadata.calibration)
        folder = self.store.cache / "outcomes" / model_key(self.recipe, checkpoint.metadata.digest)
        return folder / f"{digest(self.data.splits[split].key, condition.key, scoring)[:16]}.npz"

    def dry_run(self) -> DryRun:
        recipe, task, notes = self._laid, self.task, [*self.opening_lines()][1:]
        sources = dict.fromkeys(task.options, "task") | dict.fromkeys(task.changed, USER)
        options = {f"task.{k}": Setting(v, sources.get(k, "dataset")) for k, v in task.validated_options().items()}
        try:
            steps = self.method.training_steps(self.fits[CLEAN].training_data.samples) if self.trains else 0
            cached = dict(self._cached())
            notes += filter(None, [self.inputs.change, self.why_from_scratch, *(f"Leak: {own}." for own in self.leaks)])
        except NoDataGiven as error:
            steps, cached = None, {}
            notes.append(f"The steps and the cache depend on the data. {error}")
        device, precision = recipe.runtime.device, recipe.runtime.precision
        return DryRun(recipe.label, task.name, device, precision, recipe.settings | options, steps, cached, notes)

    def _cached(self) -> Iterator[tuple[str, str]]:
        record, scored = self.finished(), []
        for name in self.fits or [CLEAN]:
            stage = "weights" if name == CLEAN else f"weights under {name}"
            if checkpoint := self.given or (None if self.why_from_scratch else self.fits[name].stored()):
                yield stage, str(checkpoint.path)
            elif not self.why_from_scratch and any(self.fits[name].resume_folder.glob("*")):
                yield stage, "in part: training resumes"
            else:
                yield stage, ". ".join(filter(None, ["no", self.fits[name].why_again()]))
            usable = None if self.why_from_scratch else checkpoint
            paths = (self.outcomes_path(usable, *own[1:]) if usable else None for own in self.evaluations(name))
            scored += [bool(record or (path and path.exists())) for path in paths]
            if name == CLEAN:
                yield "clean embeddings", self._cached_embeddings(usable)
        yield "scores", f"{sum(scored)} of {len(scored)} splits and conditions"
        yield "record", str(self.store.record_path(self.task.name, record.id)) if record else "no"

    def _cached_embeddings(self, checkpoint: Checkpoint | None) -> str:
        wanted, held = {image.key for part in self.data.tested for image in self.data.index.images(part.samples)}, set()
        if checkpoint:
            folder = self.store.cache / "descriptors" / model_key(self.recipe, checkpoint.metadata.digest) / CLEAN
            held = {key for path in folder.glob("*.npz") for key in shard_keys(path)}
        return f"{len(wanted & held):,} of {len(wanted):,} images"
