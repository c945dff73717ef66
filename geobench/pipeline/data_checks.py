"""What `geobench check --task` tests: a task's files, its splits and its leaks. None of it needs torch."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from geobench.api import GeobenchError, Protocol
from geobench.engine.decoding import verify
from geobench.engine.progress import progress_bar
from geobench.engine.threads import map_quick
from geobench.pipeline.conditions import Condition
from geobench.pipeline.data import (
    differences_from,
    open_dataset,
    overlap,
    parts_of,
    picture_of,
    scale_as_a_whole,
    splits_to_test,
    trained_on,
    validation_of,
)
from geobench.pipeline.image_index import ImageIndex
from geobench.registry import installed
from geobench.tasks import Task

_EXAMPLES = 10


class Finding(NamedTuple):
    check: str
    status: str
    """"pass", "warn" or "fail"."""
    detail: str = ""


def check_data(task: Task, folder: Path | None, validation: bool, conditions: Sequence[Condition]) -> Iterator[Finding]:
    protocol, dataset = installed().find("protocol", task.protocol).load(Protocol), open_dataset(task, folder)
    held = validation_of(dataset) if validation else None
    splits = held.splits if held else splits_to_test(dataset)
    parts = parts_of(splits, protocol)
    try:
        parts["train"] = held.rest_of(dataset.train()) if held else dataset.train()
    except GeobenchError as error:
        yield Finding("training data", "warn", f"{error} Only methods that do not train can run.")
    counts = ", ".join(f"{name} {len(samples):,}" for name, samples in parts.items())
    untestable = any(not samples for name, samples in parts.items() if name != "train")
    yield Finding("images", "fail" if untestable else "pass" if all(parts.values()) else "warn", counts)

    listed = [sample for samples in parts.values() for sample in samples]
    unreadable = _unreadable({sample.path: task.images.bands_of(sample.view) for sample in listed if sample.path})
    yield _finding("every file is readable", unreadable.values(), "unreadable")
    index = ImageIndex(settings=task.images)
    scale_as_a_whole(dataset, index, [sample for sample in listed if sample.path not in unreadable])
    for name, split in splits.items():
        if split.map:
            geo = index.map(split.map).geo
            area = sum(sheet.size[0] * sheet.size[1] for sheet in geo.sheets) / 1e6
            yield Finding("the map", "pass", f"{name}: {len(split.map):,} files, around {area:.3g} km²")
    if not unreadable and not any(split.map for split in splits.values()):
        index.require_settings_apply(listed)
    readable = {name: index.fingerprint([s for s in own if s.path not in unreadable]) for name, own in parts.items()}
    if task.release:
        official = parts | ({"train": dataset.train()} if held and held.held_out_places else {})
        differences = [
            text for name, own in official.items() for text in differences_from(task.release, name, own, index.facts)
        ]
        yield Finding("the official release", "warn" if differences else "pass", "\n".join(differences))

    broken: dict[tuple[str, str], list[str]] = {}
    for name, split in splits.items():
        for statement, ids, called in protocol().requirements(split):
            broken.setdefault((statement, called), []).extend(f"{name}: {own}" for own in ids)
    yield from (_finding(statement, ids, called) for (statement, called), ids in broken.items())
    if untouched := [c.name for c in conditions if not c.label_noise and not any(map(c.applies_to, splits.values()))]:
        yield _finding("it touches some image", untouched, "does not")

    train = readable.get("train") or index.fingerprint([])
    queries = [readable[f"{name}_{split.unseen}"] for name, split in splits.items()]
    places, copies = overlap(trained_on(task.dataset, train), task.dataset, queries)
    yield _finding("no place is in both training and the test queries", places, "shared")
    originals = {picture_of(content): s.id for s, content in zip(train.samples, train.contents, strict=True)}
    pictures = {s.id: picture_of(c) for own in queries for s, c in zip(own.samples, own.contents, strict=True)}
    twins = (f"{originals.get(pictures[copy])} = {copy}" for copy in copies)
    yield _finding("no image is in both training and the test queries", twins, "identical")


def _unreadable(paths: dict[Path, tuple[int, ...] | None]) -> dict[Path, str]:
    def problem(path: Path) -> str | None:
        try:
            verify(path, paths[path])
        except GeobenchError as error:
            return str(error)
        return None

    problems = {}
    with progress_bar("Checking images", len(paths), "file") as bar:
        for path, text in zip(paths, map_quick(problem, paths), strict=True):
            bar.update()
            if text:
                problems[path] = text
    return problems


def _finding(check: str, faults: Iterable[str], kind: str) -> Finding:
    faults = list(faults)
    if not faults:
        return Finding(check, "pass")
    return Finding(check, "fail", "\n".join([f"{len(faults):,} {kind}:", *faults[:_EXAMPLES]]))
