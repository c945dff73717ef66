"""The records that ship with a task, in `baselines/records/<task>` beside its file."""

from collections.abc import Sequence
from pathlib import Path

from geobench.registry import installed
from geobench.reports.rows import scored_alike
from geobench.results.record import Record
from geobench.results.store import Store

MARK = " (baseline)"


def baselines_for(records: Sequence[Record], store: Store) -> list[Record]:
    """Those that were scored as one of these was. Their names are marked, so that none joins a row of the user's."""
    scorings, ids = {*map(scored_alike, records)}, {record.id for record in records}
    tasks = {record.task.name for record in records}
    folders = (
        Path(str(spec.target)).parent / "baselines/records" / spec.name
        for spec in installed().specs("task")
        if spec.name in tasks
    )
    shipped = (store.open(path) for folder in folders for path in sorted(folder.glob("*.json")) if path.stem not in ids)
    return [own.model_copy(update={"name": own.name + MARK}) for own in shipped if scored_alike(own) in scorings]
