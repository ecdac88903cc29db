"""Pictures that show predicted frames."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from capsnet.errors import CapsnetError
from capsnet.inference.picture_files import file_stem, refuse_existing, write_picture

SHORTEST_DRAWN_SIDE = 240
BOX = 0.3
"""Half the side of the box at scale 1, as a share of the image's shorter side."""
COLOUR = "#ff7a00"


def draw_frame(image: Image.Image, frame: Sequence[float]) -> Image.Image:
    """`image`, enlarged if it is small, with a box on the object and an arrow to its top."""
    x, y, angle, scale = frame
    zoom = math.ceil(SHORTEST_DRAWN_SIDE / max(image.size))
    size = (image.width * zoom, image.height * zoom)
    image = image.convert("RGB").resize(size, Image.Resampling.NEAREST)
    centre = complex(x + 0.5, y + 0.5) * zoom
    axis = BOX * min(size) * scale * np.exp(-1j * math.radians(angle))
    pen = ImageDraw.Draw(image)
    box, arrow = (1 + 1j, 1 - 1j, -1 - 1j, -1 + 1j, 1 + 1j), (-0.2 - 0.7j, -1j, 0.2 - 0.7j)
    for line in (box, (0, -1j), arrow):
        points = [centre + axis * point for point in line]
        pen.line([(p.real, p.imag) for p in points], COLOUR, max(size) // 120, "curve")
    return image


def straighten(image: Image.Image, frame: Sequence[float]) -> Image.Image:
    """`image` turned about the object until that is upright. Corners take the border's colour."""
    x, y, angle, _ = frame
    pixels = np.atleast_3d(np.asarray(image))
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    fill = tuple(int(level) for level in np.median(border, axis=0))
    return image.rotate(-angle, Image.Resampling.BICUBIC, center=(x + 0.5, y + 0.5), fillcolor=fill)


class FramePictures:
    """Writes each input with its frame drawn on it, or straightened, or both, as it comes."""

    def __init__(self, drawn: Path | None, upright: Path | None, overwrite: bool) -> None:
        kinds = ((drawn, "frame", draw_frame), (upright, "upright", straighten))
        self.kinds: list[tuple[Path, str, Callable[..., Image.Image]]] = [
            (Path(folder), suffix, make) for folder, suffix, make in kinds if folder is not None
        ]
        self.overwrite = overwrite
        self.stems: set[str] = set()

    def check(self, inputs: Any) -> None:
        """Refuse folders that cannot take pictures, or whose pictures would be read as inputs."""
        listed: Iterable[Any] = inputs if isinstance(inputs, list | tuple) else [inputs]
        paths = [Path(each).resolve() for each in listed if isinstance(each, str | os.PathLike)]
        for folder, _, _ in self.kinds:
            if folder.is_file() or folder.suffix.lower() == ".png":
                raise CapsnetError(f"Expected a folder for the pictures, got the file {folder}.")
            if any(folder.resolve().is_relative_to(path) for path in paths):
                raise CapsnetError(
                    f"The pictures in {folder} would be read as inputs. Choose a folder that is "
                    "outside the inputs."
                )

    def add(self, name: str, image: Image.Image, frame: Sequence[float]) -> None:
        stem = file_stem(name)
        if stem.casefold() in self.stems:
            stem = f"{file_stem(Path(name).parent.name)}-{stem}".lstrip("-")
        while stem.casefold() in self.stems:
            stem = f"{stem}-{len(self.stems) + 1}"
        self.stems.add(stem.casefold())
        for folder, suffix, make in self.kinds:
            path = folder / f"{stem}-{suffix}.png"
            refuse_existing([path], self.overwrite)
            write_picture(path, make(image, frame))
