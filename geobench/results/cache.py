"""The cache: what each file holds, arrays in shards whose checksums reveal damage, and which files are geobench's."""

import json
import logging
import re
import sqlite3
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from geobench.engine.decoding import Header, mask_file, read_header
from geobench.engine.files import SourceFile, Stamp, atomic_write, file_digest
from geobench.engine.pixel_range import Levels
from geobench.engine.progress import progress_bar
from geobench.engine.threads import map_quick
from geobench.identity import digest

log = logging.getLogger(__name__)

PARTIAL = r"\.[0-9a-f]{32}\.partial"
_KEY, _SHARD = "[0-9a-f]{16}", rf"([0-9a-f]{{24}}\.npz|{PARTIAL})"
# A file written within the clock's granularity could change again without its times changing.
_SETTLED_NANOSECONDS = 2_000_000_000
_SCHEMA = "CREATE TABLE IF NOT EXISTS images (stamp TEXT PRIMARY KEY, digest, header) WITHOUT ROWID"


class Stage(NamedTuple):
    holds: str
    names: str
    """Matches the paths of the files that geobench writes into the stage's folder, and no file of a user's."""


STAGES = {
    "files": Stage("what each image file holds", r"index\.(db|db-journal|lock)"),
    "features": Stage("patch, tile and backbone features", f"{_KEY}/{_SHARD}"),
    "descriptors": Stage(
        "descriptors and label scores", rf"{_KEY}/((clean|{_KEY})/{_SHARD}|throughput\.npz|{PARTIAL})"
    ),
    "maps": Stage("the methods' indexes of maps", rf"{_KEY}/({_KEY}\.npz|{PARTIAL})"),
    "outcomes": Stage("scored splits", rf"{_KEY}/({_KEY}\.npz|{PARTIAL})"),
    "shortcuts": Stage("the answers of repeated commands", rf"{_KEY}\.json|{PARTIAL}"),
    "training": Stage("the state of unfinished training", f"{_KEY}/.+"),
}


def stage_files(cache: Path, stage: str, below: str = "") -> list[Path]:
    folder, names = cache / stage, re.compile(STAGES[stage].names)
    files = (path for path in (folder / below).rglob("*") if path.is_file())
    return [path for path in files if names.fullmatch(path.relative_to(folder).as_posix())]


def clear_stage(cache: Path, stage: str, below: str = "") -> None:
    files = stage_files(cache, stage, below)
    for path in files:
        path.unlink(missing_ok=True)
    for folder in sorted({own for path in files for own in path.parents if cache / stage in own.parents}, reverse=True):
        with suppress(OSError):  # it holds something else too
            folder.rmdir()


def save_arrays(path: Path, arrays: Mapping[str, NDArray[Any]], compress: bool = False) -> None:
    with atomic_write(path) as file:
        (np.savez_compressed if compress else np.savez)(file, allow_pickle=False, **arrays)


def load_cached(path: Path, *names: str) -> dict[str, NDArray[Any]] | None:
    """The named arrays of a cache entry, or all of them. None if the entry is absent or damaged."""
    try:
        with path.open("rb") as file, np.load(file) as archive:
            return {name: archive[name] for name in names or archive.files}
    except FileNotFoundError:
        return None
    except MemoryError:
        raise
    except Exception:  # zipfile, zlib and numpy each have their own errors for damage
        log.warning("The cache entry %s is damaged and will be recomputed.", path)
        path.unlink(missing_ok=True)
        return None


def save_shard(folder: Path, keys: Sequence[str], **arrays: NDArray[Any]) -> None:
    """What was computed for some images. Shards let work resume, and a changed image costs one row."""
    save_arrays(folder / f"{digest(keys)[:24]}.npz", {"keys": np.array(keys, "S"), **arrays})


def shard_keys(path: Path) -> list[str]:
    listed = load_cached(path, "keys")
    return listed["keys"].astype(str).tolist() if listed else []


def shards_holding(folder: Path, wanted: Collection[str]) -> Iterator[tuple[list[str], dict[str, NDArray[Any]]]]:
    """The `keys` and arrays of each intact shard that holds a wanted key."""
    for path in sorted(folder.glob("*.npz")):
        keys = shard_keys(path)
        if any(key in wanted for key in keys) and (shard := load_cached(path)):
            yield keys, shard


class FileFacts(NamedTuple):
    source: SourceFile
    header: Header
    masks: Sequence[SourceFile] = ()
    """The file beside it that holds its mask, if there is one."""


def inspect_files(
    bands: Mapping[Path, tuple[int, ...] | None], index: Path | None = None, remember: bool = True
) -> dict[Path, FileFacts]:
    """The facts of each image file, given its chosen bands. The database `index` keeps those of unchanged files."""
    masks = {path: [SourceFile.of(mask)] for path in bands if (mask := mask_file(path))}
    readings = {path: str(own) for path, own in bands.items()} | {
        p: f"{bands[p]} {m.digest}" for p, (m,) in masks.items()
    }
    found = _remembered(readings, lambda path: json.dumps(read_header(path, bands[path])), index, remember)
    parse = cache(_parse_header)  # most files of a dataset share one
    return {source.path: FileFacts(source, parse(header), masks.get(source.path, ())) for source, header in found}


def identify_files(paths: Sequence[Path], index: Path | None = None, remember: bool = True) -> list[SourceFile]:
    """Of files that are not read as one image."""
    return [source for source, _ in _remembered(dict.fromkeys(paths, "bytes"), lambda _: "", index, remember)]


def _remembered(
    readings: Mapping[Path, str], describe: Callable[[Path], str], index: Path | None, remember: bool
) -> list[tuple[SourceFile, str]]:
    settled_before = time.time_ns() - _SETTLED_NANOSECONDS
    stamps = {path: Stamp.of(path) for path in readings}
    keys = {
        path: "{}:{}:{}:{}:{}:{}".format(*stamp, readings[path], ascii(str(path))) for path, stamp in stamps.items()
    }
    known = _recall(index) if index and index.exists() else {}
    rows = {path: known[key] for path, key in keys.items() if key in known}
    new = [path for path in keys if path not in rows]
    described: dict[tuple[str, ...], str] = {}

    def read(path: Path) -> tuple[str, str]:
        """A benchmark's queries are often copies of its gallery files."""
        content = file_digest(path)
        if (key := (content, readings[path], path.suffix)) not in described:
            described[key] = describe(path)
        return content, described[key]

    with progress_bar("Reading files", len(new), "file") as bar:
        for path, row in zip(new, map_quick(read, new), strict=True):
            rows[path] = row
            bar.update()
    settled = [path for path in new if max(stamps[path].modified, stamps[path].changed) < settled_before]
    if index and remember and settled:
        # On a full or read-only disk the facts are only not remembered.
        with suppress(OSError, sqlite3.Error), _lock(index), closing(sqlite3.connect(index)) as database, database:
            database.execute(_SCHEMA)
            database.executemany(
                "INSERT OR REPLACE INTO images VALUES (?, ?, ?)", ((keys[p], *rows[p]) for p in settled)
            )
    return [(SourceFile(path, stamp, rows[path][0]), rows[path][1]) for path, stamp in stamps.items()]


def _parse_header(text: str) -> Header:
    header = Header(*json.loads(text))
    return header._replace(bands=tuple(header.bands), levels=header.levels and Levels(*header.levels))


def _lock(index: Path) -> FileLock:
    return FileLock(index.with_suffix(".lock"))


def _recall(index: Path) -> dict[str, tuple[str, str]]:
    with suppress(OSError), _lock(index):  # the folder may be read-only
        try:
            with closing(sqlite3.connect(index)) as database:
                return {row[0]: row[1:] for row in database.execute("SELECT * FROM images")}
        except sqlite3.DatabaseError:
            index.unlink(missing_ok=True)
    return {}
