"""A folder of boards that can be shared: the Markdown, and under `records/` all that it is made from."""

import shlex
from collections.abc import Iterable
from pathlib import Path

from geobench.api.config import read_toml
from geobench.engine.files import atomic_write
from geobench.protocols.summary import PROTOCOLS
from geobench.reports.leaderboard import render_leaderboard
from geobench.reports.quoted import quoted_tasks
from geobench.results.record import Record
from geobench.results.store import Store


def publish(records: Iterable[Record], source: Store, folder: Path) -> list[Path]:
    """Add the records that `folder` lacks, and rebuild all its boards."""
    target = Store(folder)
    for record in records:
        if not target.record_path(record.task.name, record.id).exists():
            target.copy(record, source, without=PROTOCOLS[record.task.protocol].unpublished)
    paths = []
    for task in sorted(target.tasks() | quoted_tasks()):
        paths.append(target.root / f"{task}.md")
        board = render_leaderboard(task, target.records(task), target, "records", _how_to_add(task, target.root))
        with atomic_write(paths[-1]) as file:
            file.write(board.encode())
    return paths


def _how_to_add(task: str, folder: Path) -> str:
    sweeps = [f for f in sorted(folder.glob("sweeps/*.toml")) if task in read_toml(f, "sweep file").get("tasks", ())]
    starts = [["sweep", f"{folder.name}/sweeps/{file.name}"] for file in sweeps] or [["run", "--method", "METHOD"]]
    commands = [[*start, "--task", task, "--data", "FOLDER"] for start in starts]
    commands.append(["leaderboard", "--task", task, "--to", folder.name])
    lines = ("    " + " ".join(shlex.join(["geobench", *command]).split()) for command in commands)
    return "\n\n".join(
        [
            "## Filling this board",
            "\n".join(lines),
            "The last command adds every run of this task in your output folder, so any `geobench run` can take the "
            "place of the first. To submit a result, open a pull request with the new files under `records/` and this "
            "page. Anyone with the data can check a row with `geobench rerun RECORD.json --data FOLDER`.",
        ]
    )
