"""Puts together the record of a run."""

import platform
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version

from geobench.engine.devices import hardware_name
from geobench.pipeline.data import TaskData
from geobench.pipeline.plan import Plan
from geobench.protocols.summary import RunSummary
from geobench.results.checkpoints import Checkpoint, CheckpointMetadata
from geobench.results.keys import library_versions
from geobench.results.record import DataInfo, Record, TaskInfo, Throughput, TrainingInfo, WeightsInfo
from geobench.results.store import Store
from geobench.tasks import Task


@dataclass(frozen=True)
class Findings:
    checkpoint: Checkpoint
    origins: dict[str, CheckpointMetadata]
    """Of the model trained under each condition that has its own."""
    summary: RunSummary
    images_embedded: int
    throughput: Throughput | None

    @property
    def suspects(self) -> list[tuple[str, str, str, int, int]]:
        """Condition, photo, label, the value given and the value suggested."""
        return [
            (condition, photo, label, int(given), int(not given))
            for condition, origin in self.origins.items()
            for photo, label, given in (origin.decisions.suspects if origin.decisions else ())
        ]


def make_record(
    run_id: str, plan: Plan, data: TaskData, findings: Findings, store: Store, timings: dict[str, float]
) -> Record:
    recipe, task, checkpoint, summary = plan.recipe, plan.task, findings.checkpoint, findings.summary
    training, imported = checkpoint.origin.training, checkpoint.origin.imported
    transfer_from = _transfer_from(checkpoint.origin, task)
    method = recipe.build()
    notes = [
        *method.marks,
        imported and f"imported {checkpoint.path.name}",
        transfer_from and f"transfer from {transfer_from}",
        training and training.label_noise and f"trained under {training.label_noise}",
    ]
    conditions = {condition.name: condition.info() for condition in plan.conditions if condition.perturbation}
    for name in conditions.keys() & findings.origins.keys():
        conditions[name].training = findings.origins[name].training
    return Record(
        id=run_id,
        name=recipe.label + "".join(f" ({note})" for note in notes if note),
        created=datetime.now(UTC),
        method=recipe.info(imported is not None),
        task=TaskInfo(name=task.name, version=task.version, protocol=task.protocol, changed=task.changed),
        data=_data_info(task, data, None if transfer_from else training),
        weights=WeightsInfo(
            digest=checkpoint.origin.digest,
            checkpoint=checkpoint.path.name if plan.checkpoint else checkpoint.path.relative_to(store.root).as_posix(),
            parameters=sum(array.size for array in checkpoint.weights.values()) + method.borrowed_parameters,
            descriptor_size=int(next(iter(summary.outcomes.values()))["descriptor_size"]),
            imported=imported,
        ),
        training=training,
        transfer_from=transfer_from,
        seed=training.seed if training else recipe.runtime.seed,
        precision=recipe.runtime.precision,
        hardware=hardware_name(recipe.runtime.device),
        versions={"geobench": version("geobench-aerial"), "python": platform.python_version(), **library_versions()},
        timings=timings,
        images_embedded=findings.images_embedded,
        throughput=findings.throughput,
        conditions=conditions,
        scores=summary.scores,
        retention=summary.retention,
        label_scores=summary.label_scores,
        position_errors=summary.position_errors,
        outcomes=f"{run_id}.npz",
        suspects=f"{run_id}.suspects.csv" if findings.suspects else None,
    )


def _transfer_from(origin: CheckpointMetadata, task: Task) -> str | None:
    if origin.training and origin.training.task != task.training_name:
        return origin.training.task
    places = origin.imported and origin.imported.places
    if places and places != (task.release and task.release.train_places):
        return f"a dataset of {places} places"
    return None


def _data_info(task: Task, data: TaskData, training: TrainingInfo | None) -> DataInfo:
    differences = data.test_differences + (training.differences if training else [])
    if task.release:
        differences += [f"the task's {key} is changed" for key in sorted(task.changed)]
    return DataInfo(
        fingerprint=data.fingerprint,
        synthetic=data.synthetic,
        composed=data.composed,
        official=not differences if task.release else None,
        differences=differences,
        splits={name: split.info() for name, split in data.splits.items()},
    )
