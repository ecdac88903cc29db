"""The losses of transforming capsules. None needs a label, and only the first is the paper's."""

import torch
from torch import Tensor

from capsnet.nn.poses import PoseSpace, shares

CLOSE_ENOUGH = 0.01
"""A clipped pixel this near its target has no error, since few backgrounds are exactly black."""
SMOOTHING = 0.015
"""Gaps between poses count by their length, and by their square below this."""


def drawing_loss(drawing: Tensor, target: Tensor, clipped: bool) -> Tensor:
    """The mean squared error. A drawing that will be `clipped` may overshoot black and white."""
    error = drawing - target
    if clipped:
        error = error * drawing.detach().clamp(0, 1).sub_(target).abs_().gt_(CLOSE_ENOUGH)
    return error.square().mean()


def capsule_drift(space: PoseSpace, presence: Tensor, moved: Tensor, seen: Tensor) -> Tensor:
    """How far each capsule's pose `seen` in the second image is from its `moved` first pose."""
    gaps = space.to_offsets(seen) - space.to_offsets(moved)
    if space.has_axes:
        # Against a capsule's usual size, or it would shrink its axes and never be far off.
        size = space.split(seen).axes.square().sum(2).mean((0, 2)).sqrt()[:, None]
        entries = space.dimensions**2
        gaps = torch.cat([gaps[..., :entries] / (size + 1e-6), gaps[..., entries:]], -1)
    # Nor may a capsule escape by being absent.
    return (shares(presence.detach()) * _length(gaps)).sum(1).mean()


def read_back_loss(
    space: PoseSpace, presence: Tensor, before: Tensor, after: Tensor, change: Tensor
) -> Tensor:
    """How far the transformation read back from two images' poses is from the true `change`."""
    found = space.read_back(presence, before, after)
    return _length(space.to_offsets(found) - space.to_offsets(change)).mean()


def _length(gaps: Tensor) -> Tensor:
    return (gaps.square().sum(-1) + SMOOTHING**2).sqrt()
