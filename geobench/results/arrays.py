"""Named arrays in `.npz` files, whose checksums reveal damage."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobench.engine.files import atomic_write
from geobench.results.keys import digest

log = logging.getLogger(__name__)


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
    """What was computed for some pictures. Shards let work resume, and a changed picture costs one row."""
    save_arrays(folder / f"{digest(keys)[:24]}.npz", {"keys": np.array(keys, "S"), **arrays})


def shards_holding(folder: Path, wanted: Collection[str]) -> Iterator[tuple[list[str], dict[str, NDArray[Any]]]]:
    """The `keys` and arrays of each intact shard that holds a wanted key."""
    for path in sorted(folder.glob("*.npz")):
        listed = load_cached(path, "keys")
        keys = listed["keys"].astype(str).tolist() if listed else []
        if any(key in wanted for key in keys) and (shard := load_cached(path)):
            yield keys, shard
