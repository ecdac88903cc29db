"""Naming and writing the pictures that are made from users' inputs."""

import io
import re
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from capsnet.errors import CapsnetError
from capsnet.files import write_file


def file_stem(name: str) -> str:
    """An input's name, without its folder and suffix, as any file system takes it."""
    stem = re.sub(r"\.\w+$", "", Path(name).name)
    return re.sub(r"[^\w.-]+", "-", stem).strip(".-")[:50]


def refuse_existing(paths: Iterable[Path], overwrite: bool) -> None:
    for path in paths:
        if path.exists() and not overwrite:
            raise CapsnetError(f"{path} exists. Choose another folder, or pass --overwrite.")


def write_picture(path: Path, image: Image.Image) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    write_file(path, buffer.getvalue())
