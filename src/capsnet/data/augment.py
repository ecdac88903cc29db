"""Random changes that keep a label, applied to a whole batch at once."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """What may change in a training sample."""

    shift: int = 0
    """The largest shift along each spatial axis, in samples."""
    mirror: bool = False
    """Flip half of the samples along the last axis."""


def augment(x: Tensor, augmentation: Augmentation, generator: torch.Generator) -> Tensor:
    """Change each sample of the float batch `x` [B, C, *spatial] by its own draw."""
    for axis in range(2, x.ndim):
        size, reach = x.shape[axis], augmentation.shift
        offsets = torch.randint(-reach, reach + 1, (len(x), 1), generator=generator)
        source = (torch.arange(size) + offsets).clamp(0, size - 1)
        if augmentation.mirror and axis == x.ndim - 1:
            flipped = torch.rand(len(x), 1, generator=generator) < 0.5
            source = torch.where(flipped, source.flip(1), source)
        shape = [len(x)] + [size if other == axis else 1 for other in range(1, x.ndim)]
        x = x.gather(axis, source.to(x.device).view(shape).expand_as(x))
    return x
