"""Keeping decoded images for as long as the machine, or the job's share of it, has memory to spare."""

import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from pathlib import Path

from geobench.api import Pixels

_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
_LEAST_RESERVE = 4 << 30
_BYTES_BETWEEN_CHECKS = 64 << 20
_BYTES_ALWAYS_KEPT, _BYTES_WHERE_UNKNOWN = 256 << 20, 2 << 30


class KeptImages:
    """Those that come first are kept. Evicting would gain nothing, since an epoch reads all before it repeats any."""

    def __init__(self) -> None:
        self._images: dict[Hashable, Pixels] = {}
        self._bytes, self._allowed = 0, _BYTES_ALWAYS_KEPT
        self._is_full = False

    def get(self, key: Hashable, read: Callable[[], Pixels]) -> Pixels:
        """On any thread. A kept array is read-only."""
        if (pixels := self._images.get(key)) is None:
            pixels = read()
            if self._has_room():
                pixels.flags.writeable = False
                self._images[key] = pixels
                self._bytes += pixels.nbytes
        return pixels

    def __reduce__(self) -> tuple[type["KeptImages"], tuple[()]]:
        """The images do not travel to another process."""
        return KeptImages, ()

    def _has_room(self) -> bool:
        # Asked again and again, since the other jobs of a sweep fill the same memory.
        if self._bytes >= self._allowed and not self._is_full:
            self._allowed = self._bytes + _BYTES_BETWEEN_CHECKS
            self._is_full = min(_spare_bytes(), default=_BYTES_WHERE_UNKNOWN - self._bytes) < _BYTES_BETWEEN_CHECKS
        return not self._is_full


def _spare_bytes() -> Iterator[int]:
    """Under each limit that Linux sets: what is free beyond a reserve of a third."""
    for total, free in _limits():
        yield free - max(total // 3, _LEAST_RESERVE)


def _limits() -> Iterator[tuple[int, int]]:
    """The total and the free bytes of the machine, and of each control group that a container or Slurm has set."""
    with suppress(OSError):
        machine = _numbers(_PROC / "meminfo")
        yield 1024 * machine["MemTotal"], 1024 * machine.get("MemAvailable", machine["MemFree"])
        groups = re.findall(r"^\d+:(memory|):/(.*)$", (_PROC / "self/cgroup").read_text(), re.MULTILINE)
        for controller, name in groups:
            limit, used = ("memory.limit_in_bytes", "total_rss") if controller else ("memory.max", "anon")
            for folder in (_CGROUPS / controller / own for own in (name, *Path(name).parents)):
                with suppress(OSError, KeyError, ValueError):  # "max" is no limit
                    total = int((folder / limit).read_text())
                    yield total, total - _numbers(folder / "memory.stat")[used]


def _numbers(file: Path) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"^(\w+):? +(\d+)", file.read_text(), re.MULTILINE)}
