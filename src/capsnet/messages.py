"""Notes and warnings for the user, on stderr."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from capsnet.text import printable

_speaks = ContextVar("speaks", default=True)


@contextmanager
def speaking(aloud: bool) -> Iterator[None]:
    """Of processes that do the same work, one speaks for all."""
    token = _speaks.set(aloud)
    try:
        yield
    finally:
        _speaks.reset(token)


def say(text: str) -> None:
    if _speaks.get():
        # In one write, so that the lines of several processes do not mix.
        print(f"{printable(text)}\n", end="", file=sys.stderr, flush=True)


def warn(text: str) -> None:
    say(f"Warning: {text}")
