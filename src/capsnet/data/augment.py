"""Random changes that keep a label, applied to a whole batch at once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from capsnet.data.warping import resample, similarity
from capsnet.errors import CapsnetError, unknown_name
from capsnet.options.data import TaskName

SCRAPS = 2
MOST_COLOURS = 4
"""An image with more channels is taken for a many-band patch, labelled by its centre."""


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """What may change in a training sample."""

    shift: int = 0
    """The largest shift along the longest spatial axis, in samples. Edges are repeated.

    An axis under half as long shifts in proportion, so that a thin volume keeps its slices.
    """
    mirror: bool = False
    """Flip half of the samples along the last axis."""
    rotate: float = 0.0
    """The largest turn of an image either way, in degrees."""
    zoom: float = 1.0
    """The largest factor by which an image grows or shrinks."""
    erase: int = 0
    """The side of a patch that is set to the sample's mean, anywhere in it."""
    clutter: int = 0
    """The side of two patches from the middle of other samples, which are pasted anywhere."""

    def changed(self, changes: Mapping[str, Any], shape: Sequence[int]) -> "Augmentation":
        """With a user's `changes` to its fields, checked for samples of `shape`."""
        side = max(shape[1:], default=0)
        limits = {"rotate": (0, 180), "zoom": (1, 4)}
        limits |= dict.fromkeys(("shift", "erase", "clutter"), (0, side))
        checked = {}
        for name, value in changes.items():
            if name not in vars(self):
                raise unknown_name("augmentation", name, vars(self))
            kind, (low, high) = type(getattr(Augmentation, name)), limits.get(name, (0, 1))
            if not (
                isinstance(value, int | float | np.number)
                and low <= value <= high
                and kind(value) == value
            ):
                wanted = f"a {'whole ' * (kind is int)}number from {low} to {high}"
                wanted = "true or false" if kind is bool else wanted
                raise CapsnetError(f"Expected {name} to be {wanted}, got {value!r}.")
            checked[name] = kind(value)
        result = replace(self, **checked)
        if result.warps and len(shape) != 3:
            raise CapsnetError(
                f"rotate and zoom take images [C, H, W], got samples of shape {list(shape)}."
            )
        return result

    @property
    def warps(self) -> bool:
        return self.rotate > 0 or self.zoom > 1


def default_augmentation(shape: Sequence[int], task: TaskName, mirror_safe: bool) -> Augmentation:
    """The changes that keep a label's meaning, for samples of `shape`.

    A regression target may be a position, and so may the class of a spectrum or of a many-band
    patch, so those are left as they are.
    """
    long_axes = sum(size > 1 for size in shape[1:])
    if task == "regression" or long_axes < 2 or shape[0] > MOST_COLOURS:
        return Augmentation()
    return Augmentation(shift=max(shape[1:]) // 14, mirror=mirror_safe)


def augment(x: Tensor, augmentation: Augmentation, generator: torch.Generator) -> Tensor:
    """Change each sample of the float batch `x` [B, C, *spatial] by its own draw.

    Feature vectors [B, F] have no spatial axis, and come back as they are.
    """
    draws = draw_changes(x.shape, augmentation, generator)
    return apply_changes(x, augmentation, draws.to(x.device))


def draw_changes(
    shape: Sequence[int], augmentation: Augmentation, generator: torch.Generator
) -> Tensor:
    """[B, K] on the CPU: all that is random about the changes to a batch of `shape`."""
    count, _, *spatial = shape
    columns = [torch.empty(count, 0)]
    if spatial:
        for reach in _reaches(spatial, augmentation.shift):
            columns.append(torch.randint(2 * reach + 1, (count, 1), generator=generator).float())
        uniform = augmentation.mirror + 2 * augmentation.warps
        uniform += len(spatial) * (
            bool(augmentation.erase) + 2 * SCRAPS * bool(augmentation.clutter)
        )
        columns.append(torch.rand(count, uniform, generator=generator))
    return torch.cat(columns, 1)


def apply_changes(x: Tensor, augmentation: Augmentation, draws: Tensor) -> Tensor:
    """Change `x` by `draws` that are on its device. Nothing here waits for that device."""
    if x.ndim < 3:
        return x
    columns = iter(draws.unbind(1))
    if augmentation.shift:
        x = _shift(x, augmentation.shift, columns)
    if augmentation.mirror:
        x = torch.where(next(columns).view(-1, *[1] * (x.ndim - 1)) < 0.5, x.flip(-1), x)
    if augmentation.warps:
        degrees = augmentation.rotate * (2 * next(columns) - 1)
        axes = similarity(degrees, augmentation.zoom ** (2 * next(columns) - 1))
        x = resample(x, axes, x.new_zeros(len(x), 2))
    if augmentation.erase:
        inside = _patch(x, augmentation.erase, _corners(x, augmentation.erase, columns))
        x = torch.where(inside, x.mean(tuple(range(2, x.ndim)), keepdim=True), x)
    if augmentation.clutter:
        x = _clutter(x, augmentation.clutter, columns)
    return x


def _reaches(spatial: Sequence[int], shift: int) -> list[int]:
    return [min(shift, 2 * shift * size // max(spatial)) for size in spatial if shift]


def _shift(x: Tensor, shift: int, columns: Iterator[Tensor]) -> Tensor:
    spatial = x.shape[2:]
    reaches = _reaches(spatial, shift)
    # Every shifted copy is a view of the padded batch, so picking one a sample is a single copy.
    windows = F.pad(x, [reach for reach in reversed(reaches) for _ in range(2)], mode="replicate")
    for axis, size in enumerate(spatial, start=2):
        windows = windows.unfold(axis, size, 1)
    offsets = [next(columns).long() for _ in reaches]
    return windows.movedim(1, 1 + len(spatial))[torch.arange(len(x), device=x.device), *offsets]


def _clutter(x: Tensor, side: int, columns: Iterator[Tensor]) -> Tensor:
    cluttered = x
    for step in range(1, SCRAPS + 1):
        corners, scrap = _corners(x, side, columns), x.roll(step, 0)
        for axis, corner in enumerate(corners, start=2):
            size = x.shape[axis]
            source = ((0.25 + next(columns) / 2) * size).long() - side // 2
            index = (_offsets(x, axis, corner - source)).clamp(0, size - 1)
            scrap = scrap.gather(axis, index.expand_as(x))
        cluttered = torch.where(_patch(x, side, corners), scrap, cluttered)
    return cluttered


def _corners(x: Tensor, side: int, columns: Iterator[Tensor]) -> list[Tensor]:
    return [(next(columns) * size).long() - side // 2 for size in x.shape[2:]]


def _patch(x: Tensor, side: int, corners: list[Tensor]) -> Tensor:
    offsets = [_offsets(x, axis, corner) for axis, corner in enumerate(corners, start=2)]
    return reduce(torch.logical_and, [(each >= 0) & (each < side) for each in offsets])


def _offsets(x: Tensor, axis: int, origin: Tensor) -> Tensor:
    """Each sample's positions along `axis` from its `origin`, shaped to broadcast with `x`."""
    offsets = torch.arange(x.shape[axis], device=x.device) - origin[:, None]
    return offsets.view(len(x), *(-1 if each == axis else 1 for each in range(1, x.ndim)))
