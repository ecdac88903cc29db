"""Unlabelled inputs for prediction, decoded as they are needed."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from capsnet.data.archives import Member, open_npy, open_npz
from capsnet.data.array_files import sample_arrays
from capsnet.data.arrays import (
    as_array,
    decode_array,
    exact_layout,
    indexed,
    matching_layout,
    require_samples,
)
from capsnet.data.decoding import Decoding
from capsnet.data.folders import walk
from capsnet.data.images import pixels_of
from capsnet.data.manifest import MANIFEST_SUFFIXES, manifest_files
from capsnet.data.sample_files import conform_picture, decode_file
from capsnet.data.wording import quoted, reading
from capsnet.errors import CapsnetError, require_positive

Original = Path | Image.Image | tuple[int, ...]
"""Where a sample came from: a file, an image in memory, or a raw array of this shape."""
Samples = Iterator[tuple[str, np.ndarray, Original]]


class InputBatch(NamedTuple):
    names: list[str]
    x: Tensor
    """float32, before `Scaling`."""
    originals: list[Original]


def read_batches(decoding: Decoding, inputs: Any, batch_size: int) -> Iterator[InputBatch]:
    """Stream samples from paths, folders, manifests, images or raw arrays."""
    require_positive(batch_size=batch_size)
    samples = decode_inputs(inputs, decoding)
    while batch := list(islice(samples, batch_size)):
        names, stored, originals = zip(*batch, strict=True)
        x = decoding.crop(decoding.to_tensor(np.stack(stored)))
        yield InputBatch(list(names), x, list(originals))


def decode_inputs(inputs: Any, decoding: Decoding, name: str = "input") -> Samples:
    """Each sample's name, stored form and original, from paths, images or arrays."""
    if isinstance(inputs, str | os.PathLike):
        yield from _from_path(os.fspath(inputs), decoding)
    elif isinstance(inputs, Image.Image):
        with reading(name, "an image"):
            picture = pixels_of(inputs)
        yield name, conform_picture(*picture, decoding, name), inputs
    elif _is_collection(inputs):
        index = -1
        for index, item in enumerate(inputs):
            yield from decode_inputs(item, decoding, indexed(name, index))
        if index < 0:
            raise CapsnetError("Expected at least one input, got none.")
    else:
        yield from _from_array(as_array(inputs, name), decoding, name)


def _is_collection(inputs: Any) -> bool:
    """Whether `inputs` holds several inputs, and is not one array of numbers."""
    if hasattr(inputs, "__array__"):
        column = getattr(inputs, "ndim", 0) == 1 and len(inputs)
        return bool(column) and isinstance(next(iter(inputs)), str | os.PathLike)
    if isinstance(inputs, list | tuple) and inputs:
        return not isinstance(inputs[0], list | tuple | int | float | np.number)
    return isinstance(inputs, Iterable) and not isinstance(inputs, bytes | Mapping)


def _from_path(name: str, decoding: Decoding) -> Samples:
    path = Path(name).expanduser()
    suffix = path.suffix.lower()
    if not os.path.exists(path):  # noqa: PTH110 (which raises on a name that is too long)
        raise CapsnetError(f"There is no file or folder {quoted(path)}.")
    if path.is_dir():
        file = None
        for file in walk(path, []):
            yield from _from_path(file, decoding)
        if file is None:
            raise CapsnetError(f"Expected images, NIfTI volumes or .npy files in {quoted(path)}.")
    elif suffix in MANIFEST_SUFFIXES:
        _, ids, paths = manifest_files(path)
        for sample, listed in zip(ids, paths, strict=True):
            yield sample, decode_file(Path(listed), decoding), Path(listed)
    elif suffix == ".npy":
        yield from _from_array(open_npy(path), decoding, name)
    elif suffix == ".npz":
        with open_npz(path) as arrays:
            for key in sample_arrays(arrays, path):
                yield from _from_array(arrays[key], decoding, f"{name}:{key}")
    else:
        yield name, decode_file(path, decoding), path


def _from_array(x: np.ndarray | Member, decoding: Decoding, name: str) -> Samples:
    single = _is_single(x.shape, decoding)
    x = np.asarray(x)[None] if single else x
    require_samples(x, name)
    sample_name = (lambda _: name) if single else partial(indexed, name)
    layout = matching_layout(x.shape[1:], decoding, name)
    samples = chain.from_iterable(decode_array(x, decoding, layout, name, sample_name))
    return ((sample_name(index), sample, x.shape[1:]) for index, sample in enumerate(samples))


def _is_single(shape: tuple[int, ...], decoding: Decoding) -> bool:
    """Whether an array is one sample, with no batch axis."""
    if shape and exact_layout(shape[1:], decoding):
        return False
    if exact_layout(shape, decoding):
        return True
    if len(shape) == 2 and shape[1] == math.prod(decoding.shape):
        return False  # flattened samples, which resizing must not take for one picture
    if decoding.resizes and decoding.is_picture and len(shape) == 3:
        return shape[2] <= 4 or shape[0] == decoding.shape[0]
    return len(shape) <= len(decoding.layout)
