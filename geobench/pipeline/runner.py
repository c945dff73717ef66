"""Takes a plan through fitting and the task's protocol to its record."""

import logging
import platform
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from itertools import groupby

import numpy as np

from geobench.api import Curves, GeobenchError, Outcomes, Sample
from geobench.engine.devices import hardware_name
from geobench.engine.progress import curves_going_to
from geobench.identity import library_versions
from geobench.pipeline.conditions import Condition, complete_suites
from geobench.pipeline.features import FeatureCache
from geobench.pipeline.model import FittedModel, model_key
from geobench.pipeline.plan import UNKNOWN_TRAINING, Plan
from geobench.pipeline.repeats import FINISHED_BEFORE
from geobench.pipeline.settings import Recipe
from geobench.pipeline.stopwatch import Stopwatch
from geobench.results.cache import clear_stage, load_cached, save_arrays
from geobench.results.checkpoints import Checkpoint, CheckpointMetadata
from geobench.results.record import CLEAN, DataInfo, Record, StartedRun, TaskInfo, Throughput, TrainingInfo, WeightsInfo
from geobench.results.scores import Summary, summarise
from geobench.tasks import Task

log = logging.getLogger(__name__)


@dataclass
class RunResults:
    checkpoint: Checkpoint
    metadata: dict[str, CheckpointMetadata] = field(default_factory=dict)
    """Of the model fitted under each condition that has its own."""
    outcomes: dict[tuple[str, str], Outcomes] = field(default_factory=dict)
    """By split and condition."""
    images_embedded: int = 0
    throughput: Throughput | None = None

    @property
    def suspects(self) -> list[list[object]]:
        """A header and a row for each label, or nothing."""
        rows: list[list[object]] = []
        for condition, metadata in self.metadata.items():
            for rank, (photo, entries) in enumerate(groupby(metadata.suspects, key=lambda own: own.photo), 1):
                own = list(entries)
                given, confidence = own[0].labels, own[0].confidence
                sets = ";".join(given), ";".join(sorted({*given} ^ {entry.label for entry in own}))
                ranking = ["", "", "", ""] if confidence is None else [rank, confidence, *sets]
                rows += ([condition, photo, e.label, int(e.given), int(not e.given), *ranking] for e in own)
        header = "condition photo label given suggested rank confidence given_labels suggested_labels"
        return [[*header.split()], *rows] if rows else []


CurveListener = Callable[[str, Curves], None]
"""Gets the condition under which a model is being fitted, and its curves so far."""
Tracker = Callable[[StartedRun], AbstractContextManager[CurveListener]]


def execute(plan: Plan, tracker: Tracker | None = None) -> Record:
    """The plan's record: the stored one if this very run has finished before. `tracker` surrounds any other."""
    stopwatch, store = Stopwatch(), plan.store
    for line in plan.opening_lines():
        log.info("%s", line)
    with stopwatch.timing("data"):
        for warning in plan.warnings:
            log.warning("%s", warning)
        run_id = plan.run_id
    with store.lock(run_id):
        store.save_sources(run_id, plan.sources)
        if finished := plan.finished():
            log.info(FINISHED_BEFORE)
            return finished
        for reason in filter(None, [plan.inputs.change, plan.why_from_scratch]):
            log.warning("%s", reason)
        recipe = plan.recipe
        settings = {key: recipe.values[key] for key in recipe.read_by("embed", *["fit"] * (not plan.given))}
        started = StartedRun(
            run_id, recipe.label, plan.task.name, recipe.runtime.seed, bool(plan.why_from_scratch), settings
        )
        with tracker(started) if tracker else nullcontext(lambda *_: None) as listener:
            with plan.inputs.watching():
                results = _compute(plan, stopwatch, listener)
            with stopwatch.timing("score"):
                suites = complete_suites([condition.name for condition in plan.conditions])
                summary = summarise(plan.protocol, plan.protocol_info, results.outcomes, suites)
            record = _make_record(plan, results, summary, stopwatch)
            store.save(record, summary.outcomes, results.suspects)
        return record


def _compute(plan: Plan, stopwatch: Stopwatch, listener: CurveListener) -> RunResults:
    force = bool(plan.why_from_scratch)
    features = FeatureCache(plan.store.cache, plan.recipe.runtime, force)

    def fitted(condition: str) -> Checkpoint:
        with stopwatch.timing("fit"), curves_going_to(partial(listener, condition)):
            return plan.given or plan.fits[condition].checkpoint(features, force)

    results = RunResults(fitted(CLEAN))
    plan.inputs.record_answers(results.checkpoint, not (plan.trains or plan.given), plan.data)
    for name in plan.fits or [CLEAN]:
        checkpoint = results.checkpoint if name == CLEAN else fitted(name)
        model = FittedModel.of(plan.recipe, checkpoint, plan.data.index, plan.store.cache, features, stopwatch)
        key = model_key(plan.recipe, checkpoint.metadata.digest)
        with plan.store.lock(key), stopwatch.timing("score"), plan.data.index.keeping(_resized_again(plan)):
            for stage in ("descriptors", "maps", "outcomes") if force else ():
                clear_stage(plan.store.cache, stage, key)
            for condition, own in groupby(plan.evaluations(name), key=lambda evaluation: evaluation[2]):
                for title, split, _ in own:
                    results.outcomes[split, title] = _evaluate(plan, checkpoint, model, split, condition)
                if condition.perturbation:  # or a sweep would keep a gigabyte for each condition
                    clear_stage(plan.store.cache, "descriptors", f"{key}/{condition.key}")
        results.metadata[name] = checkpoint.metadata
        results.images_embedded += model.images_embedded
        results.throughput = model.throughput() if name == CLEAN else results.throughput
    return results


def _resized_again(plan: Plan) -> Iterator[Sample]:
    """The samples that a condition changes only once they are resized, as a shift does."""
    conditions = [own for own in plan.conditions if own.perturbation and own.perturbation.stage == "resized"]
    for own in plan.data.splits.values() if conditions else ():
        yield from (s for s in own.split.queries if any(condition.touches(s, "query") for condition in conditions))
        yield from (s for s in own.split.gallery if any(condition.touches(s, "gallery") for condition in conditions))


def _evaluate(plan: Plan, checkpoint: Checkpoint, model: FittedModel, name: str, condition: Condition) -> Outcomes:
    split = plan.data.splits[name].split
    if (outcomes := load_cached(path := plan.outcomes_path(checkpoint, name, condition))) is None:
        model.condition, model.title = condition, f"{name} {condition.name}"
        outcomes = {key: np.asarray(array) for key, array in plan.protocol.evaluate(model, split).items()}
        if odd := [key for key, array in outcomes.items() if array.dtype.hasobject or "/" in key]:
            raise GeobenchError(f"The outcome {odd[0]!r} must be an array of numbers or texts, with no / in its name.")
        outcomes["descriptor_size"] = np.array(model.embedding_size)
        save_arrays(path, outcomes, compress=True)
    return outcomes


def _make_record(plan: Plan, results: RunResults, summary: Summary, stopwatch: Stopwatch) -> Record:
    recipe, task, checkpoint = plan.recipe, plan.task, results.checkpoint
    training, imported = checkpoint.metadata.training, checkpoint.metadata.imported
    transfer_from = _transfer_from(checkpoint.metadata, task)
    marks = [
        *plan.method.marks,
        recipe.code.version and not recipe.code.is_released and "edited code",
        imported and f"imported {checkpoint.path.name}",
        transfer_from and f"transfer from {transfer_from}",
        training and training.label_noise and f"trained under {training.label_noise}",
        plan.leaks and ("training places unknown" if plan.leaks == [UNKNOWN_TRAINING] else "trained on test data"),
    ]
    conditions = {condition.name: condition.info() for condition in plan.conditions if condition.perturbation}
    for name in conditions.keys() & results.metadata.keys():
        conditions[name].training = results.metadata[name].training
    return Record(
        id=plan.run_id,
        name=recipe.label + "".join(f" ({mark})" for mark in marks if mark),
        created=datetime.now(UTC),
        method=recipe.info(plan.method, imported is not None),
        task=TaskInfo(
            **task.model_dump(include=set(TaskInfo.model_fields) - {"rank_within"}, exclude_none=True),
            rank_within=_ranked_within(task, recipe),
            validation=plan.validation,
        ),
        protocol=plan.protocol_info,
        data=_data_info(plan, results, None if transfer_from else training),
        weights=WeightsInfo(
            digest=checkpoint.metadata.digest,
            checkpoint=checkpoint.path.name if plan.given else checkpoint.path.relative_to(plan.store.root).as_posix(),
            parameters=sum(array.size for array in checkpoint.weights.values()) + plan.method.borrowed_parameters,
            descriptor_size=int(next(iter(results.outcomes.values()))["descriptor_size"]),
            imported=imported,
        ),
        training=training,
        transfer_from=transfer_from,
        seed=recipe.runtime.seed,
        precision=recipe.runtime.precision,
        compile=recipe.runtime.compile,
        hardware=hardware_name(recipe.runtime.device),
        versions={"geobench": version("geobench-aerial"), "python": platform.python_version(), **library_versions()},
        timings=stopwatch.read(),
        images_embedded=results.images_embedded,
        throughput=results.throughput,
        conditions=conditions,
        scores=summary.scores,
        retention=summary.retention,
        label_scores=summary.label_scores,
        position_errors=summary.position_errors,
        outcomes=f"{plan.run_id}.npz",
        suspects=f"{plan.run_id}.suspects.csv" if results.suspects else None,
    )


def _ranked_within(task: Task, recipe: Recipe) -> tuple[str, ...]:
    """A run that left the budget is ranked among those that left it alike."""
    limited = ((recipe.method_type.budget_settings or {}).get(key, key) for key in task.budget.settings)
    return task.rank_within and tuple(dict.fromkeys([*task.rank_within, *(k for k in limited if k in recipe.changed)]))


def _transfer_from(metadata: CheckpointMetadata, task: Task) -> str | None:
    if metadata.training and metadata.training.task != task.training_name:
        return metadata.training.task
    places = metadata.imported and metadata.imported.places
    if places and places != (task.release and task.release.train_places):
        return f"a dataset of {places} places"
    return None


def _data_info(plan: Plan, results: RunResults, training: TrainingInfo | None) -> DataInfo:
    data, task, splits = plan.data, plan.task, {}
    differences = [text for part in data.tested for text in part.differences] + (
        training.differences if training else []
    )
    if task.release:
        differences += [f"the task's {key} is changed" for key in sorted(task.changed)]
    for name, split in data.splits.items():
        outcomes = results.outcomes[name, CLEAN]
        queries = len(np.unique(outcomes["query"])) if "query" in outcomes else len(split.split.queries)
        splits[name] = split.info(queries, len(np.unique(outcomes[plan.protocol.resampled])))
    return DataInfo(
        fingerprint=data.fingerprint,
        synthetic=data.dataset.synthetic,
        composed=data.dataset.composed,
        official=not differences if task.release else None,
        differences=differences,
        splits=splits,
        drawing_code=" ".join(sorted({part.drawing_code for part in data.tested} - {""})),
        leaks=plan.leaks,
        scalings=data.index.scalings(sample for part in data.tested for sample in part.samples),
    )
