"""The results of sweeps/naip-search.toml. As a script, it prints the winners as recipes for a task file."""

import json
from collections import defaultdict

from claims import Rows
from geobench.commands.sweep import read_grids
from geobench.results.record import Record
from measured import FOLDER, STORE, is_run_of

_SEARCHED = ("lr", "augmentation")
_FAMILIES = {"resnet18": "cnn.", "vit_small_patch16_224": "transformer."}


def merit(record: Record) -> float:
    """AP is steadier than Recall@1, since it also counts how far a match misses the first rank."""
    return record.score("ap", "drone2sat").value


def candidates() -> dict[str, list[Record]]:
    """The records of each method and preset whose search is complete."""
    records, found = STORE.records("naip-val"), defaultdict(list)
    for job in (job for grid in read_grids(FOLDER / "sweeps/naip-search.toml", {}) for job in grid.jobs()):
        name = "/".join(filter(None, [job.method, job.preset]))
        found[name].append(next((record for record in records if is_run_of(job, record)), None))
    return {name: own for name, own in found.items() if all(own)}


def search() -> Rows:
    scores = defaultdict(dict)
    for name, records in candidates().items():
        best = max(records, key=merit)
        for record in records:
            rate, augmentation = (record.method.config[key] for key in _SEARCHED)
            stress = "**" * (record is best)
            scores[f"`{name}`", f"`{augmentation}`"][rate] = f"{stress}{merit(record):.1f}{stress}"
    rates = sorted({rate for own in scores.values() for rate in own})
    headers = ["Method", "Augmentation", *(f"Rate {rate:g}" for rate in rates)]
    return [headers, *([*key, *(own[rate] for rate in rates)] for key, own in scores.items())]


def recipe(best: Record) -> str:
    config = best.method.config
    family = _FAMILIES.get(config["backbone"].split(".")[0], "")
    return f"[recipes.{family}{best.method.name}]\n" + "".join(f"{k} = {json.dumps(config[k])}\n" for k in _SEARCHED)


if __name__ == "__main__":
    print("\n".join(recipe(max(records, key=merit)) for records in candidates().values()), end="")
