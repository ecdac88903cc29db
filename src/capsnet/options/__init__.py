"""Each command's options, shared by the command line and Python. Imports no heavy library."""

from collections.abc import Callable, Mapping
from inspect import signature
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin

from capsnet.errors import CapsnetError, unknown_name

_Options = TypeVar("_Options")
_KINDS: dict[Any, tuple[type, str]] = {
    bool: (bool, "true or false"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "text"),
    dict: (Mapping, "a table of options"),
    NoneType: (NoneType, "unset"),
}


def parse_options(kind: Callable[..., _Options], keywords: Mapping[str, Any]) -> _Options:
    """The options dataclass `kind` from a function's keywords, none of which is swallowed."""
    known = signature(kind).parameters
    for name in keywords.keys() - known.keys():
        raise unknown_name("option", name, known)
    return kind(**keywords)


def check_types(owner: str, constructor: Callable[..., Any], options: Mapping[str, Any]) -> None:
    """Refuse options that defy their plain annotations: the text "no" would count as true."""
    for name, parameter in signature(constructor).parameters.items():
        hint = parameter.annotation
        members = get_args(hint) if isinstance(hint, UnionType) else (hint,)
        kinds = [get_origin(member) or member for member in members]
        if name not in options or not all(kind in _KINDS for kind in kinds):
            continue
        value, (accepted, words) = options[name], zip(*(_KINDS[k] for k in kinds), strict=True)
        if not isinstance(value, accepted) or (isinstance(value, bool) and bool not in kinds):
            raise CapsnetError(
                f"Expected the option {name} of {owner} to be {words[0]}, got {value!r}."
            )
