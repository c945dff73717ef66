"""Checks a task's data before hours are spent on it."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from geobench.api import GeobenchError, Sample
from geobench.engine.decoding import verify
from geobench.engine.progress import progress_bar
from geobench.engine.threads import map_quick
from geobench.pipeline.conformance import Finding
from geobench.pipeline.data import content_of, open_dataset, parts_of
from geobench.pipeline.release import differences_from
from geobench.results.file_index import inspect_files
from geobench.tasks import Task

_EXAMPLES = 10


def audit(task: Task, folder: Path | None) -> Iterator[Finding]:
    dataset = open_dataset(task, folder)
    splits = dataset.test()
    parts = parts_of(splits)
    try:
        parts["train"] = dataset.train()
    except GeobenchError as error:
        yield Finding("training data", "warn", f"{error} Only methods that do not train can run.")
    parts = {name: samples for name, samples in parts.items() if samples or not (task.has_labels and "gallery" in name)}
    counts = ", ".join(f"{name} {len(samples):,}" for name, samples in parts.items())
    untestable = any(not samples for name, samples in parts.items() if name != "train")
    yield Finding("images", "fail" if untestable else "pass" if all(parts.values()) else "warn", counts)

    unreadable = _unreadable({sample.path: None for samples in parts.values() for sample in samples if sample.path})
    yield _finding("every file is readable", unreadable.values(), "unreadable")
    readable = {name: [s for s in samples if s.path not in unreadable] for name, samples in parts.items()}
    facts = inspect_files(sample.path for samples in readable.values() for sample in samples if sample.path)
    if task.release:
        differences = [text for name, own in parts.items() for text in differences_from(task.release, name, own, facts)]
        yield Finding("the official release", "warn" if differences else "pass", "\n".join(differences))

    queries = {sample.id: sample for name in splits for sample in readable[f"{name}_queries"]}.values()
    if not task.has_labels:
        unmatched = (
            f"{name}: {sample.id}"
            for name, split in splits.items()
            for sample in _outside(split.queries, {sample.place for sample in split.gallery})
        )
        yield _finding("every query has a match", unmatched, "without one")
    train = readable.get("train", [])
    shared_places = sorted({sample.place for sample in train} & {sample.place for sample in queries})
    yield _finding("no place is in both training and the test queries", shared_places, "shared")
    trained = {content_of(sample, facts): sample for sample in train}
    copies = (f"{twin.id} = {s.id}" for s in queries if (twin := trained.get(content_of(s, facts))))
    yield _finding("no image is in both training and the test queries", copies, "identical")


def _outside(samples: Sequence[Sample], places: set[str]) -> Iterator[Sample]:
    return (sample for sample in samples if sample.place not in places)


def _unreadable(paths: dict[Path, None]) -> dict[Path, str]:
    def problem(path: Path) -> str | None:
        try:
            verify(path)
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
