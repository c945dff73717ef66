"""Notices when a method that is not a released built-in has changed, though its code and settings have not.

It may read any file. So a ledger keeps the files that it was seen to read, and its answers for a few generated images.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from geobench.api import GeobenchError, Priors
from geobench.engine.files import Stamp, file_digest, is_library_file, watch_files, write_text
from geobench.identity import digest, read_source, released_folders
from geobench.pipeline.checks import answers_for, generated_images
from geobench.pipeline.data import TaskData
from geobench.pipeline.features import are_close
from geobench.pipeline.fitting import open_checkpoint, untrained_weights
from geobench.pipeline.settings import Recipe
from geobench.registry import installed
from geobench.results.checkpoints import Checkpoint
from geobench.results.store import Store

_SYSTEM_FOLDERS = ("/dev", "/etc", "/proc", "/sys", "/usr/lib", "/usr/share", "~/.cache")
_DOWNLOAD_FOLDERS = ("HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "XDG_CACHE_HOME")
_SUMS = 509


class Probe(BaseModel):
    """How to ask the method again, and what it answered."""

    setup: str
    """Elsewhere it would round otherwise."""
    settings: dict[str, Any]
    seed: int
    checkpoint: Path | None
    """Within the output folder, if it lies there. Without one, the method is fitted again."""
    weights: str
    shown: list[tuple[str, Priors]]
    answers: list[float] = []
    """Empty if it gives none, or others each time."""


class Revision(BaseModel):
    files: dict[str, str] = {}
    probe: Probe | None = None


class Ledger(BaseModel):
    revisions: list[Revision] = []
    outputs: set[str] = set()
    """The files that the method writes, which are no input."""


class HiddenInputs:
    """The ledger of one method under one group of settings."""

    def __init__(self, recipe: Recipe, store: Store) -> None:
        self._recipe, self._store = recipe, store
        settings = {key: recipe.values[key] for key in recipe.read_by("fit")}
        self._key = digest(recipe.name, recipe.code.label, settings)[:16]
        self._path = store.root / "inputs" / f"{self._key}.json"
        self._setup = digest(recipe.runtime.device.partition(":")[0], recipe.runtime.precision, recipe.code.libraries)
        self._has_probe = False
        self.revision, self.change = 0, ""
        """Which revision holds today and, if it is a new one, why."""
        self.is_known = recipe.code.is_released or self._find_revision()

    def _read(self) -> Ledger:
        try:
            return Ledger.model_validate_json(self._path.read_bytes())
        except (OSError, ValueError):
            return Ledger()

    def _find_revision(self) -> bool:
        revisions = self._read().revisions
        for number, revision in reversed(list(enumerate(revisions))):
            changed = [name for name, then in revision.files.items() if _content(Path(name)) != then]
            agrees = None if changed or not revision.probe else self._still_answers(revision.probe)
            is_vouched_for = agrees or (agrees is None and (revision is revisions[-1] or revision.files))
            if not changed and is_vouched_for:
                self.revision, self.change, self._has_probe = number, "", bool(agrees)
                return True
            reason = f"reads {changed[0]}, which has changed" if changed else "gives other answers for the same images"
            self.change = self.change or f"{self._recipe.name} {reason}, so its earlier results are not used."
        self.revision = len(revisions)
        return bool(revisions)

    def _still_answers(self, probe: Probe) -> bool | None:
        """None if it cannot be asked."""
        if probe.setup != self._setup or not probe.answers:
            return None
        try:
            path = probe.checkpoint and self._store.root / probe.checkpoint
            stored = open_checkpoint(path, self._recipe.name) if path else None
        except GeobenchError:
            return None
        if stored and stored.metadata.digest != probe.weights:
            return None
        return are_close(self._ask(probe, stored), probe.answers, self._recipe.runtime.precision)

    def _ask(self, probe: Probe, checkpoint: Checkpoint | None) -> list[float]:
        recipe = self._recipe
        with suppress(Exception):  # it may need real images
            config = recipe.method_type.configure(dict(recipe.config) | probe.settings)
            recipe = replace(recipe, config=config, runtime=replace(recipe.runtime, seed=probe.seed))
            weights = checkpoint.weights if checkpoint else untrained_weights(recipe.build())
            (method := recipe.build()).load(weights)
            answers = answers_for(method, generated_images(probe.shown)).ravel()
            positions = np.arange(len(answers))
            return np.bincount(positions % _SUMS, np.nan_to_num(answers) * np.cos(positions)).tolist()
        return []

    @contextmanager
    def _editing(self) -> Iterator[tuple[Ledger, Revision]]:
        with self._store.lock(self._key):
            ledger = self._read()
            while len(ledger.revisions) <= self.revision:
                earlier = ledger.revisions[-1].files if ledger.revisions else {}
                ledger.revisions.append(Revision(files={name: _content(Path(name)) for name in earlier}))
            yield ledger, ledger.revisions[self.revision]
            write_text(self._path, ledger.model_dump_json())

    def record_answers(self, checkpoint: Checkpoint, refits: bool, data: TaskData) -> None:
        """With `refits`, the method is cheap to fit, and so is asked without the checkpoint."""
        if self._recipe.code.is_released or self._has_probe:
            return
        firsts = data.index.images([part.samples[0] for part in data.tested if part.samples])
        path, root, recipe = checkpoint.path.absolute(), self._store.root, self._recipe
        probe = Probe(
            setup=self._setup,
            settings=recipe.config.model_dump(mode="json", include=recipe.config.only_for("embed")),
            seed=recipe.runtime.seed,
            checkpoint=None if refits else path.relative_to(root) if path.is_relative_to(root) else path,
            weights=checkpoint.metadata.digest,
            shown=list({image.sample.view: image.priors for image in firsts}.items()) * 2,
        )
        first, second = (self._ask(probe, None if refits else checkpoint) for _ in range(2))
        probe.answers = first if are_close(first, second, recipe.runtime.precision) else []
        with self._editing() as (_, revision):
            revision.probe = probe

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Adds to the ledger the files that are read meanwhile."""
        if self._recipe.code.is_released:
            yield
            return
        with self._editing():
            started = time.time_ns()
        with watch_files() as opened:
            try:
                yield
            finally:
                self._add_files(dict(opened), started)

    def _add_files(self, opened: dict[str, bool], started: int) -> None:
        recipe, sources = self._recipe, self._recipe.code.sources.values()
        # Compiled libraries open files unseen, so those that the code names count too.
        named = [str(at / name) for own in sources for name in own.weights_files for at in (Path(), own.path.parent)]
        opened = dict.fromkeys(named, False) | installed().read_on_import[recipe.plugin] | opened
        identified = {own.path for own in sources} | {file.path.absolute() for file in recipe.files_of("fit", "embed")}
        inputs = {_source_of(name): writes for name, writes in opened.items()}
        inputs = {name: own for name, own in inputs.items() if self._may_be_input(Path(name).absolute(), identified)}
        with self._editing() as (ledger, revision):
            ledger.outputs |= {name for name, writes in inputs.items() if writes}
            for name in inputs.keys() - revision.files.keys() - ledger.outputs:
                is_settled = Stamp.of(Path(name)).changed < started
                revision.files[name] = _content(Path(name)) if is_settled else "changed during the run"
            for own in ledger.revisions:
                own.files = {name: content for name, content in own.files.items() if name not in ledger.outputs}

    def _may_be_input(self, path: Path, identified: set[Path]) -> bool:
        """Libraries count by their versions, and weights from a hub by their names."""
        downloads = filter(None, map(os.environ.get, _DOWNLOAD_FOLDERS))
        folders = [Path(own).expanduser() for own in (*_SYSTEM_FOLDERS, *downloads)] + released_folders()
        folders += (self._store.root / own for own in ("cache", "checkpoints", "inputs", "records", ".locks"))
        is_known = path in identified or is_library_file(path) or any(map(path.is_relative_to, folders))
        return not is_known and path.is_file()


def _source_of(name: str) -> str:
    with suppress(ValueError):
        return source_from_cache(name)
    return name


def _content(path: Path) -> str:
    if not path.is_file():
        return "missing"
    return read_source(path).digest if path.suffix == ".py" else file_digest(path)
