"""Each command's options, shared by the command line and Python. Imports no heavy library."""

from collections.abc import Callable, Mapping
from inspect import signature
from typing import Any, TypeVar

from capsnet.errors import unknown_name

_Options = TypeVar("_Options")


def parse_options(kind: Callable[..., _Options], keywords: Mapping[str, Any]) -> _Options:
    """The options dataclass `kind` from a function's keywords, none of which is swallowed."""
    known = signature(kind).parameters
    for name in keywords.keys() - known.keys():
        raise unknown_name("option", name, known)
    return kind(**keywords)
