"""Finds the record of a built-in's repeated run without loading the method. The data is still listed and checked."""

import logging
from typing import TYPE_CHECKING, Any

from geobench.identity import digest
from geobench.pipeline.conditions import Condition
from geobench.pipeline.data import TaskData
from geobench.registry import installed
from geobench.results.record import Record
from geobench.results.scores import describe_protocol
from geobench.results.shortcuts import Shortcut, checkpoint_stamps
from geobench.results.store import Sources, Store
from geobench.tasks import Task

if TYPE_CHECKING:
    from geobench.pipeline.plan import Plan

log = logging.getLogger(__name__)

FINISHED_BEFORE = "This run has finished before; nothing is recomputed."


class Repeat:
    def __init__(
        self,
        store: Store,
        method: str,
        asked: Any,
        task: Task,
        conditions: list[Condition],
        sources: Sources,
        validation: bool,
    ) -> None:
        """`asked` is all else that the command says of the method and the device."""
        self._store, self._task, self._sources, self._validation = store, task, sources, validation
        self._given = checkpoint_stamps(sources.checkpoint) if sources.checkpoint else {}
        scoring = (
            describe_protocol(task.protocol, task.rank_by)[1].model_dump_json(),
            [condition.key for condition in conditions],
        )
        where = task.model_dump(exclude={"options"}), task.validated_options(), sources.model_dump_json(), validation
        self._shortcut = Shortcut(store, method, str(installed().find("method", method).target), asked, scoring, where)
        self.data: TaskData | None = None
        """Once it has been listed."""

    def finished(self) -> Record | None:
        if not (known := self._shortcut.recall()):
            return None
        self.data = TaskData(
            self._task, self._sources, self._validation, self._store.file_index, validates=known["validates"]
        )
        if _data_key(self.data, known["trains"]) != known["data"]:
            return None
        if record := self._store.find(self._task.name, known["id"]):
            self._store.save_sources(record.id, Sources.model_validate_json(known["sources"]))
            for level, message in [*known["messages"], (logging.INFO, FINISHED_BEFORE)]:
                log.log(level, "%s", message)
        return record

    def remember(self, plan: "Plan", record: Record) -> None:
        # A checkpoint of format 1 is checked for leaks against training data that a repeat would not read.
        if not plan.recipe.code.is_released or (plan.given and plan.given.metadata.format_version == 1):
            return
        read = self._given | {file.path: file.stamp for file in plan.recipe.files_of("fit", "embed")}
        for fit in plan.fits.values():
            read |= checkpoint_stamps(fit.path)
        messages = [(logging.INFO, own) for own in plan.opening_lines()] + [
            (logging.WARNING, own) for own in plan.warnings
        ]
        known = {
            "id": record.id,
            "trains": plan.trains,
            "validates": plan.data.validates,
            "data": _data_key(plan.data, plan.trains),
            "messages": messages,
        }
        self._shortcut.keep(known | {"sources": plan.sources.model_dump_json()}, read)


def _data_key(data: TaskData, trains: bool) -> str:
    train = trains and (data.train.fingerprint, data.train.drawing_code)
    splits = data.splits | (data.validation_splits if data.validates else {})
    return digest({name: split.key for name, split in splits.items()}, data.labels, train)
