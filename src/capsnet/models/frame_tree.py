"""Reading a frame-capsnet's tree of parts and wholes, in pixels."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from capsnet.nn.frames import Frames
from capsnet.nn.wholes import FrameCapsules


class Grid(NamedTuple):
    """How the cells of a feature map lie on an image."""

    left: float
    top: float
    """The centre of both, in pixels."""
    cell: int

    def to_pixels(self, frames: Frames) -> Tensor:
        """[..., 4]: x, y, angle and scale."""
        x, y = (frames.position * self.cell).unbind(-1)
        return torch.stack([self.left + x, self.top + y, frames.angle, frames.scale], -1)

    def from_pixels(self, frames: Tensor) -> Frames:
        x, y, angle, scale = frames.unbind(-1)
        position = torch.stack([x - self.left, y - self.top], -1) / self.cell
        direction = torch.stack([angle.deg2rad().cos(), -angle.deg2rad().sin()], -1)
        return Frames(torch.zeros_like(scale), position, direction, scale)


class Level(NamedTuple):
    """One layer of routing, with P parts and J wholes. Frames are as in `Output.frames`."""

    parts: Tensor
    """[B, P, 4]"""
    presence: Tensor
    """[B, P]"""
    types: Tensor
    """[P]"""
    guesses: Tensor
    """[B, rounds, J, 4]: the best guess at each whole, round by round."""
    votes: Tensor
    """[B, rounds, J, P, 4]: the frame of each whole according to each part."""
    weights: Tensor
    """[B, rounds, J, P]: how much each vote counts. They sum to 1 over the parts."""


def read_level(
    layer: FrameCapsules,
    parts: Frames,
    logits: Tensor,
    grid: Grid,
    restate: Callable[[Frames], Frames] = lambda frames: frames,
) -> Level:
    """Follow the guesses with the highest `logits`, and `restate` the frames of their wholes."""
    guesses, votes = layer.trace(parts, logits.argmax(2))
    guesses = Frames(*(each.unsqueeze(3) for each in guesses))
    types, regions = parts.logits.shape[1:]
    return Level(
        grid.to_pixels(parts).flatten(1, 2),
        parts.presence.flatten(1),
        torch.arange(types, device=logits.device).repeat_interleave(regions),
        grid.to_pixels(restate(guesses))[..., 0, :],
        grid.to_pixels(restate(votes)),
        votes.presence,
    )
