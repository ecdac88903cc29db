"""Who may write to a folder of results: one process, and never over another program's files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from capsnet.errors import CapsnetError


def refuse_foreign(folder: Path, marker: str) -> None:
    """Refuse a `folder` that has visible files, unless the file `marker` shows it to be ours."""
    if folder.exists() and not folder.is_dir():
        raise CapsnetError(f"Expected a folder for the results, but {folder} is a file.")
    # In this order, because another process may write the marker in between.
    if (foreign := next(folder.glob("[!.]*"), None)) and not (folder / marker).exists():
        raise CapsnetError(
            f"{folder} is not empty and has no {marker}, so it is not from this command (it holds "
            f"{foreign.name}). Choose a new or empty folder with --out."
        )


@contextmanager
def claim_folder(folder: Path, marker: str) -> Iterator[None]:
    """Make `folder` if need be, and keep other processes out of it."""
    refuse_foreign(folder, marker)
    lock = filelock.FileLock(folder / ".lock", blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise CapsnetError(
            f"Another process is working in {folder}. Wait for it, or choose another --out."
        ) from error
    except OSError as error:
        raise CapsnetError(
            f"Could not write to {folder}: {error.strerror}. Choose another folder with --out."
        ) from error
    try:
        # What a killed process left half written.
        for partial in folder.glob(f".*.{'[0-9a-f]' * 8}.partial"):
            partial.unlink()
        yield
    finally:
        lock.release()
