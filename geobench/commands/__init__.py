"""The Python API: one function for each command."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from geobench.api.errors import forget_warnings
from geobench.engine.progress import activity, is_helper_process, never_silent, note_output
from geobench.registry import helpers_importable


@contextmanager
def command() -> Iterator[None]:
    """Works within another's process, and leaves that as it was. Messages are shown unless it takes them."""
    forget_warnings()
    with helpers_importable(), never_silent(), ExitStack() as undo:
        if not (logger := logging.getLogger("geobench")).hasHandlers() and not is_helper_process():
            logger.addHandler(handler := logging.StreamHandler())
            handler.addFilter(note_output)
            undo.callback(logger.removeHandler, handler)
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logger.level or logging.INFO)
        yield


@contextmanager
def running_methods() -> Iterator[None]:
    """They seed torch's generators, which are the caller's, and may exhaust a device's memory."""
    with activity("Loading PyTorch"):
        from geobench.engine.devices import out_of_memory_explained, own_random_state

    with own_random_state(), out_of_memory_explained():
        yield
