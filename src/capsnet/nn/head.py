"""Class capsules on top of any backbone."""

import math
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from capsnet.errors import CapsnetError, require_positive
from capsnet.nn.dense import DenseCapsules
from capsnet.nn.normalisation import BatchNorm
from capsnet.routing.algorithm import Capsules, find_algorithm
from capsnet.routing.squash import lengths, squash

VOTE_GAIN = 8.0
"""Scales the votes, and so how far routing moves the couplings."""
SUM_GAIN = 2.0
"""Scales a parent's sum of votes once routing is done."""


class RegionCapsules(nn.Module):
    """Normalised primary capsules, with poses [B, *regions, types, dim], from any feature maps."""

    def __init__(self, in_channels: int, types: int, dim: int, regions: int) -> None:
        super().__init__()
        require_positive(in_channels=in_channels, types=types, primary_dim=dim, regions=regions)
        self.in_channels, self.dim, self.regions = in_channels, dim, regions
        self.project = nn.Linear(in_channels, types * dim, bias=False)
        self.norm = BatchNorm(types * dim)
        # A vector is as long as its opposite, so poses centred on zero would give opposite
        # features the same class scores.
        nn.init.ones_(self.norm.bias)

    def forward(self, maps: Tensor) -> Capsules:
        if not 2 <= maps.ndim <= 5 or maps.shape[1] != self.in_channels:
            raise CapsnetError(
                f"Expected feature maps [B, {self.in_channels}, *grid] with up to 3 grid axes, "
                f"got {list(maps.shape)}. Channels belong on the second axis."
            )
        grid = _coarse_grid(tuple(maps.shape[2:]), self.regions)
        if grid != maps.shape[2:]:
            maps = F.interpolate(maps.to(self.project.weight.dtype), grid, mode="area")
        features = self.project(maps.movedim(1, -1))
        normalised = self.norm(features.flatten(0, -2)).view_as(features)
        # Vectors of about unit length sit where the squash responds most.
        poses = squash(normalised.unflatten(-1, (-1, self.dim)) / math.sqrt(self.dim))
        return Capsules(poses, lengths(poses))


class CapsuleHead(nn.Module):
    """Takes the place of a backbone's global pooling and linear classifier.

    Feature maps [B, in_channels, *grid], with up to three grid axes or none, are averaged down to
    at most `regions` positions. Each position holds `types` primary capsules of `primary_dim`,
    which are routed to `out_capsules` capsules of `out_dim` through matrices that all positions
    share. Further options, such as `iterations`, go to the routing algorithm.
    """

    def __init__(
        self,
        in_channels: int,
        out_capsules: int,
        *,
        types: int = 8,
        primary_dim: int = 16,
        out_dim: int = 8,
        regions: int = 9,
        routing: str = "dynamic",
        **routing_options: Any,
    ) -> None:
        super().__init__()
        self.primary = RegionCapsules(in_channels, types, primary_dim, regions)
        self.sums_votes = not find_algorithm(routing).uses_activations
        self.classes = DenseCapsules(
            types,
            primary_dim,
            out_capsules,
            out_dim,
            shared=True,
            init_std=0.025 if self.sums_votes else None,
            routing=routing,
            **routing_options,
        )

    def forward(self, maps: Tensor, return_couplings: bool = False) -> Capsules:
        """Poses [B, out_capsules, out_dim] and their activations."""
        poses, activations, _ = self.primary(maps)
        if not self.sums_votes:
            return self.classes(Capsules(poses, activations), return_couplings)
        # A parent sums a share of 1 / parents from each child. Unless that is undone, capsules
        # saturate on a large grid and die among many classes. Undoing it all in the votes would
        # let one of many classes take every child, so half is undone before routing, half after.
        balance = math.sqrt(self.classes.weight.shape[1] / math.prod(poses.shape[1:-1]))
        routed = self.classes(poses * (VOTE_GAIN * balance), return_couplings)
        return _amplify(routed, SUM_GAIN * balance)


def _amplify(capsules: Capsules, gain: float) -> Capsules:
    """From `squash(s)` to `squash(gain * s)`."""
    poses, length, couplings = capsules
    factor = gain**2 / (1 - length + gain**2 * length)
    return Capsules(poses * factor.unsqueeze(-1), length * factor, couplings)


def _coarse_grid(grid: tuple[int, ...], regions: int) -> tuple[int, ...]:
    """Shrink the longest axes of `grid` until it has at most `regions` positions."""
    longest = min(max(grid, default=1), regions)
    while math.prod(min(size, longest) for size in grid) > regions:
        longest -= 1
    return tuple(min(size, longest) for size in grid)
