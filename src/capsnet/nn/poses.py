"""The poses of transforming capsules, and the transformations that act on them.

A transformation is laid out like one pose: it is the pose that it gives to a capsule at the origin.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnet.errors import unknown_name

TRANSFORMS = ("translation", "affine", "3d")
LIGHT_ENTRIES = ("brightness", "log_contrast")
LIGHT_UNIT = 0.5
"""A change of light that counts as much as a move by `PoseSpace.reach`."""
RIDGE = 1e-5


class Frame(NamedTuple):
    """A pose taken apart, in A dimensions."""

    axes: Tensor
    """[..., A, A] with an axis in each column, or [..., A, 0] for a pose that is only a place."""
    place: Tensor
    """[..., A]"""
    light: Tensor
    """[..., 2], or [..., 0] without lighting."""


@dataclass(frozen=True)
class PoseSpace:
    """Poses [..., 2], [..., 3, 3] or [..., 4, 4]. Lighting flattens them and adds two entries."""

    transform: str = "translation"
    lighting: bool = False
    reach: float = 1.0
    """The size of a typical part, in the units of places. It weighs turns against moves."""

    def __post_init__(self) -> None:
        if self.transform not in TRANSFORMS:
            raise unknown_name("transform", self.transform, TRANSFORMS)

    @property
    def dimensions(self) -> int:
        return 3 if self.transform == "3d" else 2

    @property
    def has_axes(self) -> bool:
        return self.transform != "translation"

    @property
    def names(self) -> list[str]:
        """Of the entries of a flattened pose."""
        sides = range(self.dimensions + 1)
        matrix = [f"m{row}{column}" for row in sides for column in sides]
        return [*(matrix if self.has_axes else "xy"), *LIGHT_ENTRIES * self.lighting]

    @property
    def shape(self) -> tuple[int, ...]:
        is_matrix = self.has_axes and not self.lighting
        return (self.dimensions + 1,) * 2 if is_matrix else (len(self.names),)

    @property
    def freedom(self) -> int:
        """How many entries can vary. A matrix's last row cannot."""
        return len(self.names) - self.has_axes * (self.dimensions + 1)

    def split(self, poses: Tensor) -> Frame:
        flat, size = poses.flatten(-len(self.shape)), self.dimensions
        geometry, light = flat.split([flat.shape[-1] - 2 * self.lighting, 2 * self.lighting], -1)
        if not self.has_axes:
            return Frame(geometry[..., None][..., :0], geometry, light)
        rows = geometry.unflatten(-1, (size + 1, size + 1))[..., :size, :]
        return Frame(rows[..., :size], rows[..., size], light)

    def join(self, axes: Tensor, place: Tensor, light: Tensor) -> Tensor:
        flat = torch.cat([axes, place[..., None]], -1).flatten(-2)
        if self.has_axes:
            flat = F.pad(F.pad(flat, (0, self.dimensions)), (0, 1), value=1)
        return torch.cat([flat, light], -1).unflatten(-1, self.shape)

    def from_offsets(self, offsets: Tensor) -> Tensor:
        """Poses from [..., freedom] numbers of about unit size. Zeros give the identity."""
        entries, size = offsets * self._units(offsets), self.dimensions
        if not self.has_axes:
            return entries
        axes, place, light = entries.split([size**2, size, 2 * self.lighting], -1)
        axes = axes.unflatten(-1, (size, size))
        return self.join(axes + self._upright(axes), place, light)

    def to_offsets(self, poses: Tensor) -> Tensor:
        if self.has_axes:
            axes, place, light = self.split(poses)
            poses = torch.cat([(axes - self._upright(axes)).flatten(-2), place, light], -1)
        return poses / self._units(poses)

    def compose(self, outer: Tensor, inner: Tensor) -> Tensor:
        """`outer` applied to `inner`: matrices multiply, while shifts and light add. Broadcasts."""
        if not self.has_axes:
            return outer + inner
        a, b = self.split(outer), self.split(inner)
        place = (a.axes * b.place[..., None, :]).sum(-1) + a.place
        return self.join(_product(a.axes, b.axes), place, a.light + b.light)

    def invert(self, poses: Tensor) -> Tensor:
        if not self.has_axes:
            return -poses
        axes, place, light = self.split(poses)
        inverse = torch.linalg.inv(axes)
        return self.join(inverse, -(inverse * place[..., None, :]).sum(-1), -light)

    def read_back(self, presence: Tensor, before: Tensor, after: Tensor) -> Tensor:
        """The transformation [B, ...] that best takes the poses `before` [B, N, ...] to `after`.

        Shifts and light are the mean change, weighted by `presence` [B, N]. A matrix is fitted by
        weighted least squares to all capsules' axes and places at once, so that no single
        capsule's matrix is inverted.
        """
        weights = shares(presence)[..., None]
        if not self.has_axes:
            return (weights * (after - before)).sum(1)
        old, new = self.split(before), self.split(after)
        old_centre, new_centre = ((weights * each.place).sum(1) for each in (old, new))
        light = (weights * (new.light - old.light)).sum(1)
        source, target = (
            torch.cat([each.axes, (each.place - centre[:, None])[..., None] / self.reach], -1)
            for each, centre in ((old, old_centre), (new, new_centre))
        )
        weighted, ridge = source * weights[..., None], RIDGE * self._upright(old.axes)
        spread, match = (_product(weighted, each.mT).sum(1) + ridge for each in (source, target))
        axes = torch.linalg.solve(spread, match).mT
        return self.join(axes, new_centre - (axes * old_centre[:, None]).sum(-1), light)

    def _units(self, like: Tensor) -> Tensor:
        size = self.dimensions
        runs = (size**2 * self.has_axes, 1.0), (size, self.reach), (2 * self.lighting, LIGHT_UNIT)
        # Filled in place: a tensor from a list would be copied from the host in every step.
        return torch.cat([like.new_full((count,), unit) for count, unit in runs])

    def _upright(self, axes: Tensor) -> Tensor:
        return torch.eye(*axes.shape[-2:], dtype=axes.dtype, device=axes.device)


def shares(presence: Tensor) -> Tensor:
    """Each capsule's share of an image's presence [B, N]. Equal where none is present."""
    lifted = presence + 1e-12
    return lifted / lifted.sum(1, keepdim=True)


def _product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for tiny matrices, at a precision that autocast does not narrow."""
    return (a[..., None] * b[..., None, :, :]).sum(-2)
