"""`geobench leaderboard`."""

from pathlib import Path

from geobench.reports.leaderboard import write_leaderboards
from geobench.reports.publishing import publish
from geobench.reports.quoted import quoted_tasks
from geobench.results.lookup import all_records, require_records
from geobench.results.store import PathLike, Store


def leaderboard(task: str | None = None, *, out: PathLike | None = None, to: PathLike | None = None) -> list[Path]:
    """Rebuild the Markdown leaderboard of one task, or of all, from the records in `out`. Returns the files.

    A task without records has a board if figures are quoted for it. With `to`, the records are added to those in that
    folder instead, and all boards there are rebuilt, ready to be shared.
    """
    store = Store(out)
    if to is not None:
        only_rebuilds = task is None and not store.tasks() and Store(to).tasks()
        return publish([] if only_rebuilds else all_records(store, task), store, Path(to))
    if task not in quoted_tasks():
        require_records(store, task)
    return write_leaderboards(store, [task] if task else store.tasks())
