"""Files that hold one sample each: images, NIfTI volumes and .npy arrays."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch

from capsnet.data.archives import open_npy
from capsnet.data.arrays import (
    Decoded,
    array_white,
    matching_layout,
    plan_decoding,
    require_samples,
)
from capsnet.data.decoding import Decoding
from capsnet.data.images import probe_image, read_image
from capsnet.data.layout import arrange, arranged_shape, choose_layout, describe_layout
from capsnet.data.pixels import scaled_shape
from capsnet.data.storage import MEMORY_BYTES, Cache, gather, spans
from capsnet.data.volumes import probe_volume, read_volume, volume_layout
from capsnet.data.wording import dimensions, quoted, reading
from capsnet.errors import CapsnetError
from capsnet.options.data import DataOptions

IMAGE, VOLUME, ARRAY = "an image", "a NIfTI volume", "an .npy array"
_SUFFIXES = {
    IMAGE: (
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".gif", ".webp"),
        *(".pbm", ".pgm", ".ppm", ".pnm", ".jp2", ".tga"),
    ),
    VOLUME: (".nii", ".nii.gz"),
    ARRAY: (".npy",),
}
_DEFAULT_SIDE = {IMAGE: 96, VOLUME: 48}
_KEPT_VALUES = {IMAGE: 256**2, VOLUME: 64**3}
"""Files of one size are kept as they are up to this many pixels."""
_SLOW_SOURCE_BYTES = 2**26
"""Files of more than this in all are worth caching, however small they become."""
_THREADED_FILE_BYTES = 2**14
"""Smaller files spend their time in Python, where threads only get in each other's way."""


def kind_of(name: str) -> str | None:
    """What a file holds by its suffix, or None if it is no sample."""
    name = name.lower()
    return next((kind for kind, suffixes in _SUFFIXES.items() if name.endswith(suffixes)), None)


def decode_file(path: Path, decoding: Decoding) -> np.ndarray:
    """One file as a stored sample."""
    _probe(path)
    return _decode(path, decoding)


def decode_files(
    source: Path,
    paths: Sequence[str],
    options: DataOptions,
    decoding: Decoding | None,
    default_size: int | None,
) -> Decoded:
    """All the files of `source`, from the cache if none has changed."""
    cache = Cache(source, paths, (options.layout, options.size, default_size, decoding))
    if found := cache.read():
        return Decoded(found[0], Decoding.from_json(found[1]["decoding"]), found[1]["notes"])
    # Every header is checked first, so that most faults show before the slow part.
    headers = Counter(_probe(Path(path)) for path in paths)
    plan, notes = (decoding, []) if decoding else _plan(paths, headers, options, default_size)
    small = cache.source_bytes < _THREADED_FILE_BYTES * len(paths)

    def chunks() -> Iterator[np.ndarray]:
        decode = partial(_decode, decoding=plan)
        with ThreadPoolExecutor(min(torch.get_num_threads(), 8)) as pool:
            for span in spans(len(paths), plan.shape):
                yield np.stack(list((map if small else pool.map)(decode, map(Path, paths[span]))))

    size = len(paths) * math.prod(plan.shape) * np.dtype(plan.bit_depth or np.float32).itemsize
    if size <= MEMORY_BYTES and cache.source_bytes <= _SLOW_SOURCE_BYTES:
        return Decoded(gather(chunks()), plan, notes)
    return Decoded(cache.write(chunks, {"decoding": plan.to_json(), "notes": notes}), plan, notes)


def conform_picture(
    pixels: np.ndarray, white: float | None, decoding: Decoding, name: str
) -> np.ndarray:
    """A decoded image [C, H, W] as a stored sample."""
    if not decoding.is_picture or (white and not decoding.white):
        raise CapsnetError(
            f"{name} is an image, but the model takes {dimensions(decoding.shape)} values in the "
            "units of its training data. Pass inputs of that kind."
        )
    white = white or array_white(pixels, decoding, name)
    return decoding.conform(pixels[None], white, lambda _: name)[0]


def _probe(path: Path) -> tuple[str, tuple[int, ...], str | None]:
    kind = kind_of(path.name) or IMAGE
    with reading(quoted(path), kind):
        if kind == IMAGE:
            return kind, *probe_image(path)
        if kind == VOLUME:
            return kind, probe_volume(path), None
        require_samples(x := open_npy(path)[None], quoted(path))
        return kind, x.shape[1:], None


def _decode(path: Path, decoding: Decoding) -> np.ndarray:
    kind, name = kind_of(path.name) or IMAGE, quoted(path)
    with reading(name, kind):
        if kind == IMAGE:
            return conform_picture(*read_image(path, max(decoding.shape)), decoding, name)
        x = (read_volume(path) if kind == VOLUME else np.array(open_npy(path)))[None]
    x = arrange(x, matching_layout(x.shape[1:], decoding, name))
    return decoding.conform(x, array_white(x, decoding, name), lambda _: name)[0]


def _plan(
    paths: Sequence[str], headers: Counter, options: DataOptions, default_size: int | None
) -> tuple[Decoding, list[str]]:
    kinds = {kind_of(path) or IMAGE: path for path in paths}
    if len(kinds) > 1:
        found = " and ".join(f"{quoted(path)} is {kind}" for kind, path in kinds.items())
        raise CapsnetError(f"Expected files of one kind, but {found}. Remove one kind.")
    (kind,) = kinds
    commonest = headers.most_common(1)[0][0][1]
    if kind == ARRAY:
        plan = plan_decoding(commonest, options)
        return plan, [describe_layout(commonest, plan.layout)]
    if kind == IMAGE and options.layout:
        raise CapsnetError("--layout is for arrays: an image file gives its own. Leave it out.")

    if kind == IMAGE:
        shapes = np.array([shape for _, shape, _ in headers.elements()])
        depths = {depth for _, _, depth in headers}
        depth = None if depths == {None} else "uint8" if depths == {"uint8"} else "uint16"
        channels = int(shapes[:, 0].max())
        layout = "HWC" if channels == 3 else "HW"
        how = f"Read {'colour' if channels == 3 else 'grey'} images"
    else:
        layout = choose_layout(commonest, options.layout or volume_layout(commonest))
        alike = (shape for _, shape, _ in headers.elements() if len(shape) == len(commonest))
        shapes = np.array([arranged_shape(shape, layout) for shape in alike])
        depth, channels, default_size = None, arranged_shape(commonest, layout)[0], None
        how = f"Read volumes in RAS orientation, with their axes as {layout}"

    sizes = len(np.unique(shapes[:, 1:], axis=0))
    typical = tuple(int(side) for side in np.median(shapes[:, 1:], axis=0))
    if not default_size:
        kept = sizes == 1 and math.prod(typical) <= _KEPT_VALUES[kind]
        default_size = max(typical) if kept else _DEFAULT_SIDE[kind]
    spatial = scaled_shape(typical, options.size or min(default_size, max(typical)))
    if sizes > 1 or spatial != typical:
        before = (
            f"{sizes:,} sizes around {dimensions(typical)}" if sizes > 1 else dimensions(typical)
        )
        how += f", resized from {before} to {dimensions(spatial)} (--size overrides this)"
    plan = Decoding(
        shape=(channels, *spatial),
        layout=layout,
        resizes=True,
        bit_depth=depth,
        white=1.0 if depth else None,
    )
    return plan, [f"{how}."]
