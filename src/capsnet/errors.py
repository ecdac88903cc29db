"""The error for a user's mistake."""

from collections.abc import Iterable
from difflib import get_close_matches


class CapsnetError(ValueError):
    """Says what was expected, what came and how to fix it. The command line shows no traceback."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> CapsnetError:
    """The error for a name that is not among `known`."""
    choices = sorted(known)
    close = get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    listed = f"Choose from: {', '.join(choices)}." if choices else "There are none."
    return CapsnetError(f"Unknown {kind} {name!r}.{hint} {listed}")


def require_positive(**counts: int) -> None:
    """Refuse any of the named values that is not a whole number from 1 up."""
    for name, count in counts.items():
        if isinstance(count, bool) or not hasattr(count, "__index__") or count < 1:
            raise CapsnetError(f"Expected {name} to be a whole number from 1 up, got {count!r}.")
