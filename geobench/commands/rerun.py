"""`geobench rerun`."""

from collections.abc import Iterator
from typing import NamedTuple

from geobench.api import GeobenchError
from geobench.commands.plugins import TaskName
from geobench.commands.run import run
from geobench.protocols.summary import PROTOCOLS
from geobench.reports.labels import TITLES
from geobench.reports.tables import Table
from geobench.results.lookup import RunName, find_records
from geobench.results.record import Record
from geobench.results.store import PathLike, Store

_ROUNDING = 1e-6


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
        before, after = ({(s.split, s.condition, s.metric): s.value for s in record.scores} for record in self)
        return {key: (value, after.get(key)) for key, value in before.items()}

    def summary(self) -> str:
        ranking, count = PROTOCOLS[self.original.task.protocol].main_metrics[0], len(self.original.scores)
        rows = [
            [split, condition, f"{value:.2f}", "" if again is None else f"{again:.2f}"]
            for (split, condition, metric), (value, again) in self._pairs().items()
            if metric == ranking
        ]
        table = Table(f"{TITLES[ranking]} of {self.original.name}", ["split", "condition", "recorded", "now"], rows)
        verdict = f"{self.differing} of {count} scores differ." if self.differing else f"All {count} scores are equal."
        return "\n".join([table.text(), "", verdict, *(f"  - {change}" for change in self.changes)])


def rerun(
    record: RunName,
    *,
    task: TaskName | None = None,
    data: PathLike | None = None,
    distractors: PathLike | None = None,
    checkpoint: PathLike | None = None,
    out: PathLike | None = None,
    device: str | None = None,
) -> Rerun:
    """Train and evaluate again what a record describes, and set the new scores beside its own.

    The work is done in `reruns/<id>` within `out`, so it takes nothing from the original's cache or checkpoint.
    `task` is needed only for a task that is not installed, and `checkpoint` only if the original was given one.
    """
    store = Store(out)
    original, *others = find_records(store, record)
    if others:
        ids = ", ".join(found.id for found in (original, *others))
        raise GeobenchError(f"Several records are named {record}: {ids}. Give one's id.")
    if not checkpoint and not original.weights.checkpoint.startswith(f"{store.checkpoints.name}/"):
        raise GeobenchError(f"That run evaluated {original.weights.checkpoint}. Pass the file as --checkpoint.")
    if not original.id.isalnum():  # it names a folder, and the record may be a stranger's
        raise GeobenchError(f"{original.id!r} is not the id of a run.")
    repeated = run(
        original.method.name,
        task or original.task.name,
        data=data,
        distractors=distractors,
        out=store.root / "reruns" / original.id,
        preset=None if checkpoint else original.method.preset,
        settings=original.method.config | {f"task.{key}": value for key, value in original.task.changed.items()},
        seed=original.seed,
        checkpoint=checkpoint,
        perturb=list(original.conditions),
        device=device,
        precision=original.precision,
        mlflow=False,
    )
    return Rerun(original, repeated)


def _circumstances(record: Record) -> Iterator[tuple[str, object]]:
    yield "task version", record.task.version
    yield "test data", record.data.fingerprint[:12]
    yield "training data", record.training and record.training.fingerprint[:12]
    yield "method's code", record.method.source[:12]
    yield "hardware", record.hardware
    yield from record.versions.items()
    yield "weights", record.weights.digest[:12]
