"""Random changes that keep a label, applied to a whole batch at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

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
    if x.ndim < 3:
        return x
    if augmentation.shift:
        x = _shift(x, augmentation.shift, generator)
    if augmentation.mirror:
        flipped = torch.rand(len(x), *[1] * (x.ndim - 1), generator=generator) < 0.5
        x = torch.where(flipped.to(x.device), x.flip(-1), x)
    return x


def _shift(x: Tensor, shift: int, generator: torch.Generator) -> Tensor:
    spatial = x.shape[2:]
    reaches = [min(shift, 2 * shift * size // max(spatial)) for size in spatial]
    # Every shifted copy is a view of the padded batch, so picking one a sample is a single copy.
    windows = F.pad(x, [reach for reach in reversed(reaches) for _ in range(2)], mode="replicate")
    for axis, size in enumerate(spatial, start=2):
        windows = windows.unfold(axis, size, 1)
    offsets = [torch.randint(2 * reach + 1, (len(x),), generator=generator) for reach in reaches]
    return windows.movedim(1, 1 + len(spatial))[torch.arange(len(x)), *offsets]
