"""Changes to test images, to see how a model copes with what it was not trained on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from capsnet.data.warping import warp
from capsnet.models.transformations import DRAWS, Ranges, transformation
from capsnet.nn.poses import PoseSpace

UNCHANGED = "unchanged"
ANGLES = (-90, -45, -20, 0, 20, 45, 90, 135, 180)
GOLDEN_ANGLE = 137.508
SCALES = (0.5, 0.75, 1, 1.25, 1.5)
SHIFTS = (0, 0.07, 0.14, 0.21, 0.28)
"""As shares of the width."""
BRIGHTNESS = (0.1, 0.25, 0.5, 0.75, 1)

Change = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Sweep:
    """One kind of change at several amounts, of which `neutral` changes nothing."""

    name: str
    title: str
    axis: str
    amounts: tuple[float, ...]
    neutral: float
    change: Callable[[float, Tensor], Tensor]

    def conditions(self) -> dict[str, Change]:
        names = (UNCHANGED if x == self.neutral else f"{self.name} {x:g}" for x in self.amounts)
        return {name: partial(self.change, x) for name, x in zip(names, self.amounts, strict=True)}


def image_sweeps(width: int, black: float) -> list[Sweep]:
    # Whole pixels, so that a shift brings no blur with it.
    pixels = tuple(sorted({round(share * width) for share in SHIFTS}))

    def darken(brightness: float, x: Tensor) -> Tensor:
        return black + brightness * (x - black)

    return [
        Sweep("rotate", "Rotated", "Degrees counter-clockwise", ANGLES, 0, rotate),
        Sweep("scale", "Scaled", "Size, times the original", SCALES, 1, scale),
        Sweep("shift", "Shifted", "Pixels to the right", pixels, 0, shift),
        Sweep("brightness", "Darkened", "Brightness, times the original", BRIGHTNESS, 1, darken),
    ]


def rotate(degrees: float | Tensor, x: Tensor) -> Tensor:
    """About the centre, counter-clockwise as seen."""
    return _moved(x, rotate=degrees)


def turn_evenly(x: Tensor) -> Tensor:
    """Each image by its own angle. Golden-angle steps cover the circle at any size of batch."""
    return rotate(GOLDEN_ANGLE * torch.arange(1, len(x) + 1) % 360, x)


def scale(factor: float, x: Tensor) -> Tensor:
    return _moved(x, scale=factor)


def shift(pixels: float, x: Tensor) -> Tensor:
    return _moved(x, shift=(pixels, 0))


def affine(generator: torch.Generator, x: Tensor) -> Tensor:
    """Affine MNIST: each image turned, sheared, stretched and moved by its own draw."""
    space, draws = PoseSpace("affine"), torch.rand(len(x), DRAWS, generator=generator)
    axes = space.split(Ranges(shift=0).draw(space, draws))[0]
    return warp(x, axes, place_inside(x, axes, draws[:, :2]))


def place_inside(x: Tensor, axes: Tensor, draws: Tensor) -> Tensor:
    """Shifts [B, 2] that keep the ink in the square images after `axes`, from `draws` in 0..1."""
    line = torch.arange(x.shape[-1]) - (x.shape[-1] - 1) / 2
    points = torch.stack(torch.meshgrid(line, line, indexing="xy")).flatten(1)
    moved, blank = axes @ points, x.flatten(2) <= 0
    low = line[0] - moved.masked_fill(blank, torch.inf).amin(2)
    high = line[-1] - moved.masked_fill(blank, -torch.inf).amax(2)
    return low.lerp(high, draws)


def swap_quadrants(side: int, x: Tensor) -> Tensor:
    """In the central square of `side` pixels, each quadrant trades places with its opposite."""
    down, across = (slice((size - side) // 2, (size + side) // 2) for size in x.shape[2:])
    swapped = x.clone()
    swapped[..., down, across] = x[..., down, across].roll((side // 2, side // 2), (2, 3))
    return swapped


def _moved(x: Tensor, **amounts: Any) -> Tensor:
    space = PoseSpace("affine")
    axes, place, _ = space.split(transformation(space, **amounts).expand(len(x), *space.shape))
    return warp(x, axes, place)
