"""Which axis of an array is which."""

import numpy as np

from capsnet.data.wording import dimensions
from capsnet.errors import CapsnetError

_MEANINGS = {
    "F": "feature vectors",
    "L": "signals of one channel",
    "CL": "signals",
    "HW": "grey images",
    "CHW": "images",
    "DHW": "volumes of one channel",
    "CDHW": "volumes",
}
_ORDER = "FCDHWL"
_SIGNAL_RATIO = 8
_COLOUR_CHANNELS = 4


def choose_layout(shape: tuple[int, ...], given: str | None = None) -> str:
    """The axes of one sample of this `shape`: those `given`, or else the only likely ones."""
    if given is not None:
        return _parse(given, shape)
    if len(shape) <= 1:
        return "F"
    if len(shape) == 2:
        if max(shape) <= _SIGNAL_RATIO * min(shape):
            return "HW"
        return "CL" if shape[0] < shape[1] else "LC"
    if len(shape) > 4:
        raise CapsnetError(
            f"Expected samples of at most 4 axes, got {dimensions(shape)}. Reshape the array."
        )
    spatial = "DHW"[1 - len(shape) :]
    square = len(set(shape[1:])) == 1, len(set(shape[:-1])) == 1
    few = shape[0] <= _COLOUR_CHANNELS, shape[-1] <= _COLOUR_CHANNELS
    for first, last in (square, few):
        if first != last:
            return f"C{spatial}" if first else f"{spatial}C"
    volume = ", or --layout DHW for volumes" if len(shape) == 3 else ""
    raise CapsnetError(
        f"Samples of shape {dimensions(shape)} could have their channels first or last. "
        f"Pass --layout C{spatial} or --layout {spatial}C{volume}."
    )


def describe_layout(shape: tuple[int, ...], layout: str) -> str:
    """How samples of this `shape` were read, in words."""
    channels = {0: ", channels first", len(layout) - 1: ", channels last"}.get(layout.find("C"), "")
    return (
        f"Read samples of shape {dimensions(shape)} as {layout}: "
        f"{_MEANINGS[_sorted(layout)]}{channels}. --layout overrides this."
    )


def arrange(x: np.ndarray, layout: str) -> np.ndarray:
    """A view of the batch `x` [N, *layout] as [N, C, *spatial] or [N, F]."""
    if x.ndim == 1:
        return x[:, None]
    x = x.transpose(axis_order(layout))
    return x if {"C", "F"} & set(layout) else x[:, None]


def axis_order(layout: str) -> tuple[int, ...]:
    """The permutation that puts a batch [N, *layout] in the standard order."""
    return (0, *(1 + layout.index(axis) for axis in _sorted(layout)))


def disarrange(x: np.ndarray, layout: str) -> np.ndarray:
    """The inverse of `arrange`."""
    x = x if x.ndim == 1 + len(layout) else x[:, 0]
    return x.transpose(np.argsort(axis_order(layout)))


def arranged_shape(shape: tuple[int, ...], layout: str) -> tuple[int, ...]:
    """The shape that `arrange` gives one sample."""
    return arrange(np.broadcast_to(0, (1, *shape)), layout).shape[1:]


def standard_layout(shape: tuple[int, ...]) -> str:
    """The layout of a sample that is already arranged."""
    return ("F", "CL", "CHW", "CDHW")[len(shape) - 1]


def _sorted(layout: str) -> str:
    return "".join(sorted(layout, key=_ORDER.find))


def _parse(given: str, shape: tuple[int, ...]) -> str:
    layout = given.strip().upper().removeprefix("N")
    if _sorted(layout) not in _MEANINGS:
        raise CapsnetError(
            f"Expected --layout to be one of {', '.join(_MEANINGS)}, with its letters in any "
            f"order, got {given!r}."
        )
    if len(layout) != max(len(shape), 1):
        raise CapsnetError(
            f"--layout {layout} names {len(layout)} axes, but one sample has shape "
            f"{dimensions(shape)}. Give one letter for each axis of a sample."
        )
    return layout
