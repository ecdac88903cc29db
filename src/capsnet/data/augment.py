"""Random changes that keep a label, applied to a whole batch at once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnet.data.warping import resample, similarity
from capsnet.errors import CapsnetError, unknown_name
from capsnet.options.data import TaskName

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

    def changed(self, changes: Mapping[str, Any], shape: Sequence[int]) -> "Augmentation":
        """With a user's `changes` to its fields, checked for samples of `shape`."""
        side = max(shape[1:], default=0)
        limits = {"shift": (0, side), "rotate": (0, 180), "zoom": (1, 4), "erase": (0, side)}
        checked = {}
        for name, value in changes.items():
            if name not in vars(self):
                raise unknown_name("augmentation", name, vars(self))
            kind, (low, high) = type(getattr(Augmentation, name)), limits.get(name, (0, 1))
            if not (isinstance(value, Real) and low <= value <= high and kind(value) == value):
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
        uniform += len(spatial) * bool(augmentation.erase)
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
        x = _erase(x, augmentation.erase, columns)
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


def _erase(x: Tensor, side: int, columns: Iterator[Tensor]) -> Tensor:
    inside = x.new_ones(len(x), 1, dtype=torch.bool)
    for size in x.shape[2:]:
        start = (next(columns) * size).long() - side // 2
        offset = torch.arange(size, device=x.device) - start[:, None]
        along = (offset >= 0) & (offset < side)
        inside = inside[..., None] & along.view(len(x), *[1] * (inside.ndim - 1), size)
    return torch.where(inside, x.mean(tuple(range(2, x.ndim)), keepdim=True), x)
