"""Writes the winners of sweeps/naip-search.toml into the task naip. The rule is the best validation AP of drone2sat."""

import json
from collections import defaultdict
from functools import cache

from geobench.commands.sweep import Job, read_grids
from geobench.results.record import Record
from measured import FOLDER, STORE

TASK_FILE = FOLDER.parent / "tasks/geobench_tasks/naip.toml"
SEARCHED = ("optimizer", "lr", "body_lr_factor", "weight_decay", "augmentation")
_HEADING = "# The best of each method's search on naip-val, written by leaderboards/search.py.\n"


def merit(record: Record) -> float:
    """AP is steadier than Recall@1, since it also counts how far a match misses the first rank."""
    return record.score("ap", "drone2sat").value


def _is_run_of(job: Job, record: Record) -> bool:
    method = record.method
    is_same = (job.method, job.preset, job.seed) == (method.name, method.preset, record.seed)
    return is_same and method.changed.items() <= job.settings.items() <= method.config.items() and not record.conditions


@cache
def candidates() -> dict[str, list[Record]]:
    """By method and preset, the best first."""
    records, found = STORE.records("naip-val"), defaultdict(list)
    for job in (job for grid in read_grids(FOLDER / "sweeps/naip-search.toml", {}) for job in grid.jobs()):
        name = "/".join(filter(None, [job.method, job.preset]))
        found[name] += (record for record in records if _is_run_of(job, record))
    return {name: sorted(own, key=merit, reverse=True) for name, own in sorted(found.items())}


def with_recipes(task_file: str) -> str:
    tables = []
    for best, *_ in candidates().values():
        config = best.method.config
        family = {"resnet18": "cnn.", "vit_small_patch16_224": "transformer."}.get(config["backbone"].split(".")[0], "")
        values = "".join(f"{key} = {json.dumps(config[key])}\n" for key in SEARCHED)
        tables.append(f"[recipes.{family}{best.method.name}]\n{values}")
    return task_file.partition(_HEADING)[0] + _HEADING + "\n".join(tables)


if __name__ == "__main__":
    TASK_FILE.write_text(with_recipes(TASK_FILE.read_text("utf-8")), "utf-8")
