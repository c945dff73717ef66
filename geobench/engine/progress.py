"""Progress on standard error: bars with the time left, and a word whenever a command has been silent for long."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from tqdm.auto import tqdm

from geobench.api import Curves

if TYPE_CHECKING:
    _Tqdm = tqdm[Any]
else:
    _Tqdm = tqdm

LONGEST_SILENCE = 7.0
_activities: list["str | _Bar | None"] = []
_last_word = 0.0
_listening = threading.Lock()


def is_helper_process() -> bool:
    """Under torchrun, only the first process speaks."""
    return "MASTER_ADDR" in os.environ and os.environ.get("RANK", "0") != "0"


def note_output(*_: object) -> bool:
    """As a logging filter, it lets everything pass."""
    global _last_word
    _last_word = time.monotonic()
    return True


class _Bar(_Tqdm):
    def display(self, *arguments: Any, **options: Any) -> Any:
        note_output()
        return super().display(*arguments, **options)


@contextmanager
def activity(name: "str | _Bar | None") -> Iterator[None]:
    """Says what a silent command is doing meanwhile. None is for waiting, which needs no word."""
    _activities.append(name)
    try:
        yield
    finally:
        _activities.pop(max(index for index, own in enumerate(_activities) if own is name))


@contextmanager
def progress_bar(description: str, total: int, unit: str, done: int = 0) -> Iterator[_Tqdm]:
    """A bar that appears once the work has taken a moment, and writes seldom to a log file."""
    interval = 0.2 if sys.stderr.isatty() else LONGEST_SILENCE
    options: dict[str, Any] = {"mininterval": interval, "maxinterval": 60, "delay": 1, "dynamic_ncols": True}
    with (
        _Bar(desc=description, total=total, initial=done, unit=unit, disable=is_helper_process(), **options) as bar,
        activity(bar),
    ):
        yield bar


@contextmanager
def never_silent() -> Iterator[None]:
    """A thread keeps the user informed, so that no stage needs to, however long it takes."""
    if is_helper_process() or not _listening.acquire(blocking=False):
        yield
        return
    ended, started = threading.Event(), time.monotonic()

    def listen() -> None:
        while not ended.wait(LONGEST_SILENCE / 14):
            current = ["Working", *_activities][-1]
            if current is None or time.monotonic() - max(_last_word, started) < LONGEST_SILENCE:
                continue
            with suppress(OSError, ValueError):  # the stream may have been closed
                if isinstance(current, str):
                    tqdm.write(f"{current}... ({tqdm.format_interval(time.monotonic() - started)} so far)", sys.stderr)
                else:
                    current.delay = 0  # or it would not end its line
                    current.refresh()
            note_output()

    thread = threading.Thread(target=listen, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        _listening.release()


_curve_listener: ContextVar[Callable[[Curves], None] | None] = ContextVar("curve_listener", default=None)


def report_curves(curves: Curves) -> None:
    """Show the curves so far in MLflow. Call it after each epoch, with what `fit` would return if it ended now."""
    if listener := _curve_listener.get():
        listener(curves)


@contextmanager
def curves_going_to(listener: Callable[[Curves], None]) -> Iterator[None]:
    token = _curve_listener.set(listener)
    try:
        yield
    finally:
        _curve_listener.reset(token)
