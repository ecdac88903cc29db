"""Writing a file so that a crash leaves the old one or the new one, never a part."""

import os
import secrets
from pathlib import Path

from capsnet.errors import CapsnetError


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replace `path` with `content`. Text is written as UTF-8."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as file:
            file.write(
                content.encode(errors="backslashreplace") if isinstance(content, str) else content
            )
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_file(path: Path, content: bytes | str) -> None:
    """`write_atomically` for a result, with a message that says what to do if it fails."""
    try:
        write_atomically(path, content)
    except OSError as error:
        raise CapsnetError(
            f"Could not write {path}: {error.strerror}. What was saved before is intact. "
            "Make room or fix the folder's permissions, then run the same command again."
        ) from error
