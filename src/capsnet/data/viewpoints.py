"""What is known of how each image of an object was taken."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from capsnet.errors import unknown_name

Angle = Literal["azimuth", "elevation"]
ANGLES: tuple[Angle, ...] = ("azimuth", "elevation")


@dataclass(frozen=True, kw_only=True)
class Viewpoints:
    """One row for each sample."""

    instance: np.ndarray
    """int64 [N]: which object. No two categories share a number."""
    azimuth: np.ndarray
    """[N], in degrees from 0 up to 360."""
    elevation: np.ndarray
    """[N], in degrees above the horizontal."""
    lighting: np.ndarray
    """solids: [N, 3] lamps, as `render_solids` takes them. smallNORB: [N] conditions, 0 to 5."""
    pose: np.ndarray
    """float32 [N, 4, 4], as `viewpoint_pose` gives."""

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(**{name: values[rows] for name, values in vars(self).items()})

    def familiar(self, angle: Angle) -> np.ndarray:
        """[N]: which samples lie in the third of an angle's range that its split trains on."""
        if angle not in ANGLES:
            raise unknown_name("angle", angle, ANGLES)
        if angle == "azimuth":
            return (self.azimuth >= 300) | (self.azimuth <= 40)
        return self.elevation <= 40


@dataclass(frozen=True, kw_only=True)
class StereoPairs:
    """A set with known viewpoints, before its images are read or drawn."""

    y: np.ndarray
    given_split: np.ndarray
    viewpoints: Viewpoints
    shape: tuple[int, ...]
    chunks: Callable[[], Iterator[np.ndarray]]
    """The images in order, as uint8 [n, *shape]."""
    files: Sequence[Path]
    """What the images depend on."""


def viewpoint_pose(
    azimuth: ArrayLike, elevation: ArrayLike, shift: ArrayLike = (0, 0, 0)
) -> np.ndarray:
    """float32 [..., 4, 4] that takes an object's points, as columns, to the viewer's frame.

    That frame has x to the right, y up and z towards the viewer, with its origin at the point
    looked at. The object is turned about y by `azimuth`, its top is tipped towards the viewer by
    `elevation` (both in degrees), and it is moved by `shift` [..., 3].
    """
    return (translation(shift) @ rotation(0, elevation) @ rotation(1, azimuth)).astype(np.float32)


def rotation(axis: int, degrees: ArrayLike) -> np.ndarray:
    """[..., 4, 4] right-handed turns about x, y or z."""
    angle, one, other = np.radians(degrees), (axis + 1) % 3, (axis + 2) % 3
    matrix = np.tile(np.eye(4), (*angle.shape, 1, 1))
    matrix[..., one, one] = matrix[..., other, other] = np.cos(angle)
    matrix[..., other, one], matrix[..., one, other] = np.sin(angle), -np.sin(angle)
    return matrix


def translation(shift: ArrayLike) -> np.ndarray:
    """[..., 4, 4] moves by `shift` [..., 3]."""
    matrix = np.tile(np.eye(4), (*np.shape(shift)[:-1], 1, 1))
    matrix[..., :3, 3] = shift
    return matrix
