"""Where decoded samples live: in memory if they are few, else in a mapped file."""

import hashlib
import json
import math
import mmap
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np

from capsnet.data.wording import quoted
from capsnet.errors import CapsnetError
from capsnet.files import write_atomically

MEMORY_BYTES = 2**28
"""Sets that decode to more than this are kept on disk."""
_CHUNK_VALUES = 2**21
_CACHE_FORMAT = 1


def home(variable: str, default: str) -> Path:
    """The folder that an environment variable names, or else one in the user's cache folder."""
    from platformdirs import user_cache_path

    return Path(os.environ.get(variable) or user_cache_path("capsnet") / default).expanduser()


def spans(count: int, sample_shape: Sequence[int]) -> Iterator[slice]:
    """Slices that cover `count` samples, a few megabytes at a time."""
    step = max(1, _CHUNK_VALUES // max(1, math.prod(sample_shape)))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def read_rows(x: Any, rows: Any) -> np.ndarray:
    """A contiguous copy of `x[rows]`. A mapped file's pages do not pile up in this process."""
    copy = np.array(x[rows], order="C")
    if isinstance(x, np.memmap) and x.mode == "r" and hasattr(mmap, "MADV_DONTNEED"):
        while isinstance(x, np.ndarray):
            x = x.base
        if isinstance(x, mmap.mmap):
            x.madvise(mmap.MADV_DONTNEED)
    return copy


def chunks_of(x: Any) -> Iterator[np.ndarray]:
    """All of `x`, a few megabytes at a time."""
    return (read_rows(x, span) for span in spans(len(x), x.shape[1:]))


def gather(chunks: Iterable[np.ndarray]) -> np.ndarray:
    """Join `chunks`: in memory if they fit, else in a file that goes when the array does."""
    held, size = [], 0
    chunks = iter(chunks)
    for chunk in chunks:
        held.append(chunk)
        size += chunk.nbytes
        if size > MEMORY_BYTES:
            with _cache_folder() as folder, tempfile.TemporaryFile(dir=folder) as file:
                return np.memmap(file, mode="r", **_write(file, chain(held, chunks)))
    return np.concatenate(held)


class Cache:
    """The decoded samples of one source under one set of settings, valid until a file changes."""

    def __init__(self, source: Path, files: Iterable[Path | str], settings: object) -> None:
        state = hashlib.sha256()
        self.source_bytes = 0
        for file in map(Path, files):
            stat = file.stat()
            self.source_bytes += stat.st_size
            # The change time also moves when a copy keeps the modification time.
            state.update(
                ascii(
                    (str(file.absolute()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
                ).encode()
            )
        slot = hashlib.sha256(ascii((_CACHE_FORMAT, source.resolve(), settings)).encode())
        self._slot = slot.hexdigest()[:24]
        self._entry = f"{self._slot}-{state.hexdigest()[:24]}"

    def read(self) -> tuple[np.ndarray, Any] | None:
        """The samples and the details stored with them, unless missing, stale or cut short."""
        entry = home("CAPSNET_CACHE", "decoded") / self._entry
        try:
            header = json.loads(entry.with_suffix(".json").read_bytes())
            x = np.memmap(entry.with_suffix(".bin"), mode="r", **header["array"])
        except (OSError, ValueError):
            return None
        return x, header["details"]

    def write(self, chunks: Callable[[], Iterable[np.ndarray]], details: object) -> np.ndarray:
        """Store the samples in place of any older ones. The header, written last, commits them."""
        from filelock import FileLock

        with _cache_folder() as folder, FileLock(folder / f"{self._slot}.lock"):
            if found := self.read():
                return found[0]
            for stale in list(folder.glob(f"{self._slot}-*")):
                stale.unlink()
            samples = folder / f"{self._entry}.bin"
            try:
                with samples.open("wb") as file:
                    array = _write(file, chunks())
                    os.fsync(file.fileno())
                header = json.dumps({"array": array, "details": details})
                write_atomically(samples.with_suffix(".json"), header)
            except BaseException:
                samples.unlink(missing_ok=True)
                raise
            return np.memmap(samples, mode="r", **array)


@contextmanager
def _cache_folder() -> Iterator[Path]:
    folder = home("CAPSNET_CACHE", "decoded")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        yield folder
    except OSError as error:
        raise CapsnetError(
            f"Cannot write decoded samples to {quoted(folder)} ({error.strerror}). Make room "
            "there, set CAPSNET_CACHE to another folder, or pass a smaller --size."
        ) from error


def _write(file: IO[bytes], chunks: Iterable[np.ndarray]) -> dict[str, Any]:
    """Write `chunks` end to end, and return what `np.memmap` needs to read them."""
    count = 0
    for chunk in chunks:
        file.write(np.ascontiguousarray(chunk).data)
        count += len(chunk)
    file.flush()
    return {"dtype": chunk.dtype.str, "shape": (count, *chunk.shape[1:])}
