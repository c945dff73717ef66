"""`geobench run` and `geobench rerun`."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

from geobench.api import GeobenchError
from geobench.api.config import as_typed
from geobench.commands import command, running_methods
from geobench.pipeline.conditions import ConditionName, parse_conditions
from geobench.pipeline.repeats import Repeat
from geobench.pipeline.settings import lay_settings
from geobench.registry import MethodName, installed, registered_name
from geobench.reports import tracking
from geobench.reports.leaderboard import write_leaderboards
from geobench.reports.tables import Table
from geobench.results.record import Record
from geobench.results.store import PathLike, RunName, Sources, Store, optional_path
from geobench.tasks import TaskName, load_task, split_settings
from geobench.values import FILE_DIGEST

if TYPE_CHECKING:
    from geobench.pipeline.plan import DryRun

_ROUNDING = 1e-6


@overload
def run(method: MethodName, task: TaskName = ..., *, dry_run: Literal[False] = ..., **options: Any) -> Record: ...
@overload
def run(method: MethodName, task: TaskName = ..., *, dry_run: bool, **options: Any) -> "Record | DryRun": ...
def run(  # type: ignore[misc]
    method: MethodName,
    task: TaskName = "demo",
    *,
    data: PathLike | None = None,
    distractors: PathLike | None = None,
    out: PathLike | None = None,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    perturb: ConditionName | Iterable[ConditionName] = (),
    device: str | None = None,
    precision: str | None = None,
    compile: bool = False,
    deterministic: bool = False,
    mlflow: bool = True,
    tracking_uri: str | None = None,
    validation: bool = False,
    force: bool = False,
    dry_run: bool = False,
) -> "Record | DryRun":
    """Train and evaluate a method on a task, write the record, log it to MLflow and update the leaderboard.

    The method, the task and each perturbation are a name or your own class; a task can also be its `.toml` file,
    and the method any `torch.nn.Module` from images to vectors.
    Stages that have finished before in `out` are not repeated unless `force` is given, and an interrupted one resumes.
    With `checkpoint`, those weights are evaluated and nothing is trained. With `validation`, the dataset's validation
    splits are scored and its test splits are not. The images below `distractors` join the satellite gallery.
    With `dry_run`, nothing is run, and the result has the settings with their sources, the steps and what is cached.
    With `compile`, networks go through `torch.compile`. With `deterministic`, a training on a GPU repeats exactly.
    Under torchrun, all processes share the work.
    """
    method = installed().find("method", registered_name("method", method)).name
    overrides, task_options = split_settings(settings)
    task_file, conditions, store = load_task(task, task_options), parse_conditions(perturb), Store(out)
    task_settings = task_file.validated_options()
    sources = Sources(
        data=optional_path(data),
        distractors=optional_path(distractors),
        checkpoint=optional_path(checkpoint),
        task_file=task_file.file,
        settings={f"task.{key}": task_settings[key] for key in task_file.changed},
        conditions={condition.name: condition.text for condition in conditions if condition.text},
    )

    def announced(record: Record) -> Record:
        write_leaderboards(store, [task_file.name])
        if mlflow:
            tracking.log_records([record], store, tracking_uri)
        return record

    def work() -> "Record | DryRun":
        # These import torch, which neither a mistyped name nor a repeated run should wait for.
        from geobench.pipeline.fitting import open_checkpoint
        from geobench.pipeline.plan import Plan
        from geobench.pipeline.runner import execute

        given = open_checkpoint(Path(checkpoint).expanduser(), method) if checkpoint else None
        recipe = lay_settings(method, runtime, preset, overrides, task_file, given.metadata if given else None)
        sources.settings |= recipe.local_files
        plan = Plan(task_file, recipe, conditions, given, sources, store, validation, force, dry_run, repeat.data)
        if dry_run:
            return plan.dry_run()
        tracker = partial(tracking.live_run, store, tracking_uri) if mlflow else None
        repeat.remember(plan, record := execute(plan, tracker))
        return announced(record)

    with command():
        asked = preset, [(key, type(own).__name__, own) for key, own in overrides.items()], seed, device, precision
        repeat = Repeat(store, method, asked, task_file, conditions, sources, validation)
        if not (force or dry_run) and (record := repeat.finished()):
            return announced(record)
        with running_methods():
            from geobench.engine.devices import choose_runtime
            from geobench.engine.distributed import run_on_rank_zero

            runtime = choose_runtime(device, precision, seed, compile, deterministic)
            return run_on_rank_zero(work)


class Rerun(NamedTuple):
    original: Record
    repeated: Record

    @property
    def differing(self) -> int:
        """How many of the original's scores did not come out again."""
        return sum(again is None or abs(again - value) > _ROUNDING for value, again in self._pairs().values())

    @property
    def changes(self) -> list[str]:
        """What differs between the two runs, and so could explain other scores."""
        before, after = dict(_circumstances(self.original)), dict(_circumstances(self.repeated))
        return [f"{name}: {value}, now {after.get(name)}" for name, value in before.items() if value != after.get(name)]

    def _pairs(self) -> dict[tuple[str, str, str], tuple[float, float | None]]:
        before, after = ({(s.split, s.condition, s.metric): s.value for s in record.all_scores} for record in self)
        return {key: (value, after.get(key)) for key, value in before.items()}

    def summary(self) -> str:
        ranking, count = self.original.protocol.ranking, len(self.original.all_scores)
        rows = [
            [split, condition, f"{value:.2f}", "" if again is None else f"{again:.2f}"]
            for (split, condition, metric), (value, again) in self._pairs().items()
            if metric == ranking
        ]
        table = Table(
            f"{self.original.protocol.metrics[ranking].heading} of {self.original.name}",
            ["split", "condition", "recorded", "now"],
            rows,
        )
        verdict = f"{self.differing} of {count} scores differ." if self.differing else f"All {count} scores are equal."
        return "\n".join([table.text(), "", verdict, *(f"  - {change}" for change in self.changes)])


def rerun(
    record: RunName,
    *,
    task: TaskName | None = None,
    data: PathLike | None = None,
    distractors: PathLike | None = None,
    checkpoint: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    device: str | None = None,
) -> Rerun:
    """Train and evaluate again what a record describes, and set the new scores beside its own.

    All is computed anew, in `reruns/<id>` within `out`. `task` is needed only for a task that is not installed,
    `checkpoint` only if the original was given one, and `settings` only for those that name a file on another machine.
    """
    store = Store(out)
    original, *others = store.find_records(record)
    if others:
        ids = ", ".join(found.id for found in (original, *others))
        raise GeobenchError(f"Several records are named {record}: {ids}. Give one's id.")
    if not checkpoint and not original.weights.checkpoint.startswith(f"{store.checkpoints.name}/"):
        raise GeobenchError(f"That run evaluated {original.weights.checkpoint}. Pass the file as --checkpoint.")
    if not original.id.isalnum():  # it names a folder, and the record may be a stranger's
        raise GeobenchError(f"{original.id!r} is not the id of a run.")
    sources = store.sources(original)
    recorded = original.method.config | {f"task.{key}": value for key, value in original.task.changed.items()}
    settings = recorded | sources.settings | dict(settings or {})
    for key, value in settings.items():
        if FILE_DIGEST.search(as_typed(value)):
            raise GeobenchError(f"That run read {as_typed(value)}. Say where that lies, with --set {key}=FILE.")
    out = store.root / "reruns" / original.id
    again = partial(
        run,
        original.method.name,
        task or sources.task_file or original.task.name,
        data=data,
        distractors=distractors,
        out=out,
        preset=None if checkpoint else original.method.preset,
        settings=settings,
        seed=original.seed,
        checkpoint=checkpoint,
        perturb=[sources.conditions.get(name, name) for name in original.conditions],
        device=device,
        compile=original.compile,
        deterministic=bool(original.training and original.training.deterministic),
        mlflow=False,
        validation=original.task.validation,
        force=True,
    )
    if not checkpoint and original.training and original.training.precision != original.precision:
        shutil.rmtree(out, ignore_errors=True)  # or the second run would find the scores of an earlier rerun
        again(precision=original.training.precision)
        return Rerun(original, again(precision=original.precision, force=False))
    return Rerun(original, again(precision=original.precision))


def _circumstances(record: Record) -> Iterator[tuple[str, object]]:
    yield "task version", record.task.version
    yield "test data", record.data.fingerprint[:12]
    yield "training data", record.training and record.training.fingerprint[:12]
    yield "method's code", record.method.code
    yield "protocol's code", record.protocol.code
    yield "hardware", record.hardware
    yield from record.versions.items()
    yield "weights", record.weights.digest[:12]
