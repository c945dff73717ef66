"""The Python API: one function for each command."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from geobench.engine.progress import is_helper_process
from geobench.registry import helpers_importable


@contextmanager
def hosted() -> Iterator[None]:
    """Runs methods within another's process, and leaves that as it was. Messages are shown unless it takes them."""
    from geobench.engine.devices import own_random_state  # torch is slow to import

    with helpers_importable(), own_random_state(), ExitStack() as undo:
        if not (logger := logging.getLogger("geobench")).hasHandlers() and not is_helper_process():
            logger.addHandler(handler := logging.StreamHandler())
            undo.callback(logger.removeHandler, handler)
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logger.level or logging.INFO)
        yield
