"""The file formats of the built-in sets. Files put in place by hand need only be well formed."""

import gzip
import math
import struct
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from capsnet.data import limits
from capsnet.data.storage import spans
from capsnet.data.wording import dimensions, quoted, reading
from capsnet.files import write_atomically

Pair = tuple[np.ndarray, np.ndarray]
_CLASSES = 10
_NORB_MAGIC = {"u1": 0x1E3D4C55, "<i4": 0x1E3D4C54}
_MOST_NORB_SAMPLES = 100_000
_CIFAR_RECORD = 1 + 3 * 32 * 32


def read_idx_pair(images: Path, labels: Path) -> Pair:
    """[N, 28, 28] images and their labels, from plain or gzipped idx files."""
    x, y = _read_idx(images, (28, 28)), _read_idx(labels, ())
    with _reading(labels, f"the labels of {images.name}"):
        return _checked(x, y)


def read_cifar(path: Path) -> Pair:
    """[N, 32, 32, 3] images and their labels, from one batch of the binary version."""
    with _reading(path, "a binary CIFAR-10 batch"):
        if (size := path.stat().st_size) % _CIFAR_RECORD or size > limits.MAX_FILE_VALUES:
            raise ValueError(f"expected records of {_CIFAR_RECORD} bytes, got {size:,} bytes")
        records = np.fromfile(path, np.uint8).reshape(-1, _CIFAR_RECORD)
        return _checked(records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, 0])


def read_svhn(path: Path) -> Pair:
    """[N, 32, 32, 3] images and their digits. The file calls the digit 0 "10"."""
    from scipy.io import loadmat, whosmat

    with _reading(path, "SVHN's cropped digits"):
        for name, shape, _ in whosmat(str(path)):
            if math.prod(shape) > limits.MAX_FILE_VALUES:
                raise ValueError(f"{name!r} is too large")
        arrays = loadmat(str(path), variable_names=("X", "y"))
        x, y = arrays["X"], arrays["y"].ravel()
        if x.ndim != 4 or x.shape[:3] != (32, 32, 3) or x.dtype != np.uint8:
            raise ValueError(f"expected 32x32x3xN bytes, got {dimensions(x.shape)} {x.dtype}")
        return _checked(x.transpose(3, 0, 1, 2), np.where(y == 10, 0, y))


def read_norb(
    path: Path, dtype: str, sample: tuple[int, ...], top: Sequence[int], count: int | None = None
) -> Iterator[np.ndarray]:
    """The samples of one of smallNORB's files, plain or gzipped, a few megabytes at a time.

    Values must lie from 0 to `top`, along the last axis, and there must be `count` samples.
    """
    fields = 2 + max(3, 1 + len(sample))
    with _reading(path, "a smallNORB file"), _open(path) as file:
        magic, axes, found, *sides = struct.unpack(f"<{fields}I", file.read(4 * fields))
        if (magic, axes, *sides[: len(sample)]) != (_NORB_MAGIC[dtype], 1 + len(sample), *sample):
            shape = dimensions((1, *sample)).replace("1", "N", 1)
            raise ValueError(f"its header is not that of {shape} {np.dtype(dtype)} values")
        if found != (count or found) or not 0 < found <= _MOST_NORB_SAMPLES:
            wanted = f"{count:,}, one for each label" if count else f"1 to {_MOST_NORB_SAMPLES:,}"
            raise ValueError(f"it has {found:,} samples, not {wanted}")
        for span in spans(found, sample):
            chunk = np.empty((span.stop - span.start, *sample), dtype)
            if file.readinto(chunk.data) != chunk.nbytes:
                raise ValueError("it is shorter than its header gives")
            if chunk.min() < 0 or (chunk.max(0) > top).any():
                raise ValueError(f"expected values from 0 to {', '.join(map(str, top))}")
            yield chunk
        if file.read(1):
            raise ValueError("it is longer than its header gives")


def unpack(archive: Path, names: Sequence[str]) -> None:
    """Write the named members of a tar file beside it. No path in the archive is trusted."""
    missing = set(names)
    with _reading(archive, "a tar archive"), tarfile.open(archive, "r|*") as tar:
        for member in tar:
            if member.size > limits.MAX_FILE_VALUES:
                raise ValueError(f"{member.name!r} is too large")
            if member.name in missing and member.isfile() and (file := tar.extractfile(member)):
                target = archive.parent / member.name
                target.parent.mkdir(exist_ok=True)
                write_atomically(target, file.read())
                missing.remove(member.name)
        if missing:
            raise ValueError(f"it lacks {min(missing)}")


def _read_idx(path: Path, sample: tuple[int, ...]) -> np.ndarray:
    axes = 1 + len(sample)
    with _reading(path, "an idx file"), _open(path) as file:
        magic, *shape = struct.unpack(f">{1 + axes}I", file.read(4 + 4 * axes))
        size = math.prod(shape)
        if magic != 0x800 + axes or tuple(shape[1:]) != sample or size > limits.MAX_FILE_VALUES:
            raise ValueError(f"its header is not that of {'28x28 images' if sample else 'labels'}")
        if len(content := file.read(size + 1)) != size:
            raise ValueError(f"its length is not the {size:,} bytes that its header gives")
        return np.frombuffer(content, np.uint8).reshape(shape)


def _open(path: Path) -> BufferedIOBase:
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")


def _checked(x: np.ndarray, y: np.ndarray) -> Pair:
    if len(x) != len(y) or not len(x):
        raise ValueError(f"there are {len(x):,} images and {len(y):,} labels")
    if not np.isin(y, range(_CLASSES)).all():
        raise ValueError(f"expected labels 0 to {_CLASSES - 1}, got {y.min()} to {y.max()}")
    return x, y.astype(np.int64)


def _reading(path: Path, expected: str) -> AbstractContextManager[None]:
    return reading(quoted(path), expected, "Replace it, or delete it to have it downloaded.")
