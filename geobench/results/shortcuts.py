"""Answers a repeated command at once, since importing torch to find that all is cached would take seconds."""

import json
import os
import platform
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from geobench.engine.files import Stamp, write_text
from geobench.engine.threads import CORES
from geobench.identity import IMPORTED_AT, digest, library_versions, released_folders
from geobench.results.store import Store

_CHOOSE_DEVICES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "OMP_NUM_THREADS")


class Shortcut:
    """An answer of released code. It holds while the request, the machine, that code and the named files stay."""

    def __init__(self, store: Store, *request: Any) -> None:
        sources = [file for folder in sorted(released_folders()) for file in sorted(folder.rglob("*.py"))]
        stamps = [*map(Stamp.of, sources)]
        machine = platform.node(), CORES, Path("/dev/nvidiactl").exists(), [*map(os.environ.get, _CHOOSE_DEVICES)]
        self._path: Path | None = None
        # A file that was edited since the import may not be the code that runs.
        if "RANK" not in os.environ and all(stamp.changed < IMPORTED_AT for stamp in stamps):
            with suppress(TypeError, ValueError):  # a setting that is no plain value
                asked = json.dumps(request, default=os.fspath)
                key = digest(asked, str(Path.cwd()), machine, stamps, library_versions())[:16]
                self._path = store.cache / "shortcuts" / f"{key}.json"

    def recall(self) -> Any:
        """None if there is no answer, or if the long way is as quick."""
        if self._path and "timm" not in sys.modules:
            with suppress(OSError, ValueError):
                answer, stamps = json.loads(self._path.read_bytes())
                return (
                    answer
                    if all(_stamp(Path(name)) == (then and tuple(then)) for name, then in stamps.items())
                    else None
                )
        return None

    def keep(self, answer: Any, read: dict[Path, Stamp | None]) -> None:
        """`read` has the stamp that each file had before it was read."""
        if self._path:
            with suppress(OSError):
                write_text(self._path, json.dumps([answer, {str(path.absolute()): own for path, own in read.items()}]))


def checkpoint_stamps(checkpoint: Path) -> dict[Path, Stamp | None]:
    """An importer reads the options beside it too."""
    return {path: _stamp(path) for path in (checkpoint, checkpoint.with_name("opts.yaml"))}


def _stamp(path: Path) -> Stamp | None:
    return Stamp.of(path) if path.exists() else None
