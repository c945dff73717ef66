"""Errors and warnings meant for the user."""

import logging
from collections.abc import Iterable
from difflib import get_close_matches

_MOST_NAMES_LISTED = 40
_warned: set[str] = set()


class GeobenchError(Exception):
    """A mistake that the user can fix. The message names the cause and the remedy."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> GeobenchError:
    """The error for a mistyped name, with the nearest right one."""
    names = sorted(known)
    message = f"Unknown {kind} {name!r}."
    if nearest := get_close_matches(name.lower(), names, n=1):
        message += f" Did you mean {nearest[0]!r}?"
    if len(names) <= _MOST_NAMES_LISTED:
        message += f" Available: {', '.join(names) or 'none'}."
    return GeobenchError(message)


def warn_once(message: str, key: str | None = None) -> None:
    """Of the messages with one `key`, a command shows the first."""
    if (key or message) not in _warned:
        _warned.add(key or message)
        logging.getLogger("geobench").warning("%s", message)


forget_warnings = _warned.clear


def first_line(error: BaseException) -> str:
    """What a library's exception says, short enough for a message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]
