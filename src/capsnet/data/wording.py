"""Pieces of messages."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike, fspath

from capsnet.errors import CapsnetError


def quoted(path: str | PathLike[str]) -> str:
    """A path in quotes, with any control code in it escaped."""
    return repr(fspath(path))


def some(items: Sequence[object], limit: int = 5) -> str:
    """The first few of `items`, and how many more there are."""
    shown = ", ".join(repr(item) for item in items[:limit])
    return f"{shown} and {len(items) - limit:,} more" if len(items) > limit else shown


def dimensions(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape)) or "a single number"


@contextmanager
def reading(name: str, expected: str, remedy: str = "Replace or remove it.") -> Iterator[None]:
    """Blame the file for whatever its decoder raises: damaged files cause errors of every type."""
    try:
        yield
    except (CapsnetError, MemoryError):
        raise
    except Exception as error:
        cause = str(error) or type(error).__name__
        raise CapsnetError(f"Cannot read {name} as {expected} ({cause}). {remedy}") from error
