"""The errors that users are meant to read."""

import difflib
import functools
import logging
from collections.abc import Iterable, Sequence

_MOST_LISTED = 60


class ShiftuneError(Exception):
    """A failure whose message is all the user needs. The command line exits with status 1."""


class InputError(ShiftuneError):
    """Bad input. The message names the cause and the cure; the command line exits with status 2."""


@functools.lru_cache
def warn_once(message: str) -> None:
    """For what each page or file of one input would repeat."""
    logging.getLogger(__name__).warning("%s", message)


def first_words(error: BaseException) -> str:
    """Of a library's error, to quote within one of ours."""
    return " ".join(str(error).split())[:240] or type(error).__name__


def unknown_name(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a misspelt key, method or option, naming the nearest known one."""
    names = sorted(known)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listing = f" Known: {', '.join(names) or 'none'}." if len(names) <= _MOST_LISTED else ""
    return InputError(f"Unknown {kind} {name!r}.{hint}{listing}")


def listed(names: Sequence[object], most: int = 10) -> str:
    return ", ".join(map(repr, names[:most])) + f" and {len(names) - most} more" * (len(names) > most)


class Unavailable(InputError):
    """A network's files are neither here nor to be downloaded."""
