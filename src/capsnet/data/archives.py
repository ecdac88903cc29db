"""Opening .npy and .npz files without reading them whole, and without pickle."""

import io
import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from capsnet.data import limits
from capsnet.data.wording import quoted, reading
from capsnet.errors import CapsnetError

_LONGEST_HEADER = 2**14
_EXPECTED = "a NumPy array"
_REMEDY = "Save it again with numpy.save or numpy.savez."


def open_npy(path: Path) -> np.ndarray:
    """A read-only map of an .npy file."""
    with reading(quoted(path), _EXPECTED, _REMEDY), path.open("rb") as file:
        member = Member(file, quoted(path), path.stat().st_size)
        member.require_readable()
        return npy.open_memmap(path, "r")


@contextmanager
def open_npz(path: Path) -> Iterator[dict[str, "Member"]]:
    """The arrays of an .npz file by name."""
    with ExitStack() as stack:
        with reading(quoted(path), "an .npz archive", _REMEDY):
            archive = stack.enter_context(zipfile.ZipFile(path))
            entries = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
            limits.require_within(
                sum(entry.file_size for entry in entries),
                limits.MAX_ARCHIVE_BYTES,
                "bytes when unpacked",
                quoted(path),
                "Save the arrays as .npy files in one folder.",
            )
            limits.require_within(
                len(entries), limits.MAX_ARCHIVE_ARRAYS, "arrays", quoted(path), "Stack them."
            )
            members = {}
            for entry in entries:
                # zipfile unpacks the others in blocks of any size, whatever their entries say.
                if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise ValueError("it has a kind of compression that NumPy does not write")
                key, file = entry.filename[:-4], stack.enter_context(archive.open(entry))
                members[key] = Member(file, f"{key!r} in {quoted(path)}", entry.file_size)
        yield members


class Member:
    """An array in an open file, read by slices of its first axis."""

    def __init__(self, file: IO[bytes], name: str, size: int) -> None:
        self._file, self._name, self._size = file, name, size
        # NumPy would first read as much as the header claims, and only then refuse a long one.
        header = io.BytesIO(file.read(_LONGEST_HEADER))
        first_version = npy.read_magic(header) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        self.shape, self._fortran, self.dtype = read_header(header)
        self._start = header.tell()
        self._whole: np.ndarray | None = None

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        if self._fortran:  # whose samples do not lie end to end
            return np.asarray(self)[rows]
        start, stop, _ = rows.indices(len(self))
        row = math.prod(self.shape[1:])
        return self._read(start * row, (stop - start) * row).reshape(-1, *self.shape[1:])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self._whole is None:
            count = math.prod(self.shape)
            limits.require_within(
                count * self.dtype.itemsize,
                limits.MAX_WHOLE_BYTES,
                "bytes to be read at once",
                self._name,
                "Save it in C order, or as an .npy file.",
            )
            self._whole = self._read(0, count).reshape(
                self.shape, order="F" if self._fortran else "C"
            )
        return self._whole

    def require_readable(self) -> None:
        """Refuse an array that needs pickle, or whose header promises more than the file holds."""
        if self.dtype.hasobject:
            raise CapsnetError(
                f"{self._name} holds Python objects, and loading those could run code. Save "
                "samples as numbers of one shape, and text labels with .astype(str)."
            )
        promised = math.prod(self.shape) * self.dtype.itemsize
        if min(self.shape, default=0) < 0 or self._start + promised > self._size:
            raise CapsnetError(
                f"{self._name} is cut short: its header gives {promised:,} bytes, but it holds "
                f"{self._size - self._start:,}. {_REMEDY}"
            )

    def _read(self, start: int, count: int) -> np.ndarray:
        self.require_readable()
        with reading(self._name, _EXPECTED, _REMEDY):
            self._file.seek(self._start + start * self.dtype.itemsize)
            return np.frombuffer(self._file.read(count * self.dtype.itemsize), self.dtype, count)
