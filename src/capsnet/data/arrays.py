"""Decoding samples that come as arrays."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from capsnet.data import limits
from capsnet.data.decoding import Decoding, require_finite
from capsnet.data.layout import (
    arrange,
    arranged_shape,
    choose_layout,
    describe_layout,
    standard_layout,
)
from capsnet.data.pixels import scaled_shape, white_level
from capsnet.data.storage import MEMORY_BYTES, Cache, gather, read_rows, spans
from capsnet.data.wording import dimensions
from capsnet.errors import CapsnetError
from capsnet.options.data import DataOptions


@dataclass(frozen=True)
class Decoded:
    """Samples as they are stored, and how they came to be."""

    x: np.ndarray
    decoding: Decoding
    notes: list[str]


def as_array(value: Any, name: str) -> np.ndarray:
    """A tensor, table or nested list as an array."""
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    if np.ma.is_masked(value):
        raise CapsnetError(f"{name} has masked values. Fill them in or remove those samples.")
    try:
        array = value if isinstance(value, np.memmap) else np.asarray(value)
        if array.dtype.kind == "S":
            return np.char.decode(array, "utf-8")
        if array.dtype.kind not in "OT":
            return array
        items = array.ravel().tolist()
        if any(isinstance(item, str) for item in items):
            # A table marks missing text with None or NaN, which must not become a class.
            return np.array([i if isinstance(i, str | int) else "" for i in items]).reshape(
                array.shape
            )
        return np.array([np.nan if i is None else i for i in items]).reshape(
            *array.shape, *np.shape(items[0])
        )
    except (IndexError, ValueError) as error:
        raise CapsnetError(
            f"Expected {name} to be an array whose samples have one shape ({error})."
        ) from error


def require_samples(x: Any, name: str) -> None:
    """Refuse an array that is empty, past a limit or not made of real numbers."""
    if x.dtype.kind not in "biuf" or not x.shape or 0 in x.shape:
        raise CapsnetError(
            f"Expected {name} to hold samples of real numbers, got an array of shape {x.shape} "
            f"and type {x.dtype}."
        )
    size, remedy = math.prod(x.shape) * x.dtype.itemsize, "Use a part of it."
    limits.require_within(len(x), limits.MAX_SAMPLES, "samples", name, remedy)
    limits.require_within(size, limits.MAX_ARRAY_BYTES, "bytes", name, remedy)
    limits.require_within(
        math.prod(x.shape[1:]), limits.MAX_FILE_VALUES, "values a sample", name, "Make it smaller."
    )


def plan_decoding(shape: tuple[int, ...], options: DataOptions) -> Decoding:
    """The decoding for raw samples of this shape."""
    layout = choose_layout(shape, options.layout)
    channels, *spatial = arranged_shape(shape, layout)
    if options.size is None:
        return Decoding(shape=(channels, *spatial), layout=layout)
    if not spatial:
        raise CapsnetError("Feature vectors cannot be resized. Leave out --size, or pass --layout.")
    resized = scaled_shape(tuple(spatial), options.size)
    return Decoding(shape=(channels, *resized), layout=layout, resizes=True)


def exact_layout(shape: tuple[int, ...], decoding: Decoding) -> str | None:
    """A layout under which one raw sample has the model's shape, that of training if it fits."""
    standard = standard_layout(decoding.shape)
    spatial = standard.removeprefix("C")
    for layout in (decoding.layout, standard, spatial, f"{spatial}C".replace("FC", "F")):
        if len(layout) == max(len(shape), 1) and arranged_shape(shape, layout) == decoding.shape:
            return layout
    return None


def matching_layout(shape: tuple[int, ...], decoding: Decoding, name: str) -> str:
    """The layout of a raw sample that is to be decoded as a model's were."""
    if decoding.resizes:
        pictures = decoding.is_picture and decoding.white is not None
        channels = (1, 3) if pictures else decoding.shape[:1]
        for layout in (decoding.layout, *(("HW", "HWC", "CHW") if pictures else ())):
            if len(layout) == len(shape) and arranged_shape(shape, layout)[0] in channels:
                return layout
    if exact := exact_layout(shape, decoding):
        return exact
    raise CapsnetError(
        f"Expected samples of shape {dimensions(decoding.shape)} ({standard_layout(decoding.shape)}"
        f"; in training, arrays were {decoding.layout}), but {name} has samples of shape "
        f"{dimensions(shape)}. Lay them out as in training."
    )


def array_white(x: Any, decoding: Decoding, name: str) -> float | None:
    """The white of a raw array for `Decoding.conform`."""
    if decoding.bit_depth is None:
        return None
    white = white_level(x)
    # Beside 16-bit files, values up to 255 could as well be a dark 16-bit picture.
    if white is None or (white == 255 and decoding.bit_depth == "uint16" and x.dtype != np.uint8):
        raise CapsnetError(
            f"Expected {name} to hold pictures as uint8, uint16 or 0..1, but its range is "
            "another or not finite. Pass the raw pixels: the model scales them itself."
        )
    return white


def decode_array(
    x: Any, decoding: Decoding, layout: str, name: str, sample_name: Callable[[int], str]
) -> Iterator[np.ndarray]:
    """The raw samples `x` as they are stored, a few megabytes at a time."""
    white = array_white(x, decoding, name)
    for span in spans(len(x), max(x.shape[1:], decoding.shape, key=math.prod)):
        chunk = arrange(read_rows(x, span), layout)
        yield decoding.conform(chunk, white, partial(_from, sample_name, span.start))


def decode_arrays(
    parts: Mapping[str, Any],
    options: DataOptions,
    decoding: Decoding | None,
    cache: Cache | None = None,
) -> Decoded:
    """Join the named arrays. They set the decoding, unless a model's is given."""
    for name, x in parts.items():
        require_samples(x, name)
    first = next(iter(parts.values()))
    plan = decoding or plan_decoding(first.shape[1:], options)
    layouts = {
        name: choose_layout(x.shape[1:], options.layout)
        if options.layout and decoding and _fits(x.shape[1:], options.layout, plan)
        else matching_layout(x.shape[1:], plan, name)
        for name, x in parts.items()
    }
    notes = [describe_layout(first.shape[1:], next(iter(layouts.values())))]
    dtypes = {x.dtype for x in parts.values()}
    # Arrays that need no more than a new order of axes keep their compact type.
    untouched = not plan.resizes and (
        plan.bit_depth is None or dtypes == {np.dtype(plan.bit_depth)}
    )
    dtype = np.result_type(*dtypes) if untouched else np.dtype(plan.bit_depth or np.float32)

    def chunks() -> Iterator[np.ndarray]:
        for name, x in parts.items():
            sample_name = partial(indexed, name)
            if not untouched:
                yield from decode_array(x, plan, layouts[name], name, sample_name)
                continue
            for span in spans(len(x), x.shape[1:]):
                chunk = read_rows(x, span)
                require_finite(chunk, partial(_from, sample_name, span.start))
                yield np.ascontiguousarray(arrange(chunk, layouts[name]), dtype)

    size = sum(map(len, parts.values())) * math.prod(plan.shape) * dtype.itemsize
    if untouched and len(parts) == 1 and isinstance(first, np.ndarray):
        for _ in chunks():  # only checks, since a view will do
            pass
        x = arrange(first, *layouts.values())
    elif cache and size > MEMORY_BYTES:
        x = (cache.read() or (cache.write(chunks, None),))[0]
    else:
        x = gather(chunks())
    if decoding is None and plan.is_picture:
        plan = replace(plan, white=white_level(first))
    return Decoded(x, plan, notes)


def indexed(name: str, index: int) -> str:
    """What to call one sample of an array."""
    return f"{name}[{index}]"


def _from(name: Callable[[int], str], start: int, index: int) -> str:
    return name(start + index)


def _fits(shape: tuple[int, ...], layout: str, decoding: Decoding) -> bool:
    return arranged_shape(shape, choose_layout(shape, layout)) == decoding.shape
