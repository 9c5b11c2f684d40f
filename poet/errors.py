"""Errors that the user can put right. Commands print them without a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class PoetError(Exception):
    """Bad input or settings; the message names the cause."""


class MediaError(PoetError):
    """One video or photo cannot be read."""


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Turn a PoetError or an OSError into one line on standard error and exit status 1."""
    try:
        yield
    except (PoetError, OSError) as error:
        sys.exit(f"error: {error}")
