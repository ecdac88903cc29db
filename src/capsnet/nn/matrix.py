"""Matrix capsules: a 4x4 pose, stored as 16 numbers row by row, and an activation.

The vote `M W` uses `layer.weight[i, j].T` as W.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnet.errors import CapsnetError, require_positive
from capsnet.nn.dense import DenseCapsules
from capsnet.nn.windowed import ConvCapsules, Size
from capsnet.routing.algorithm import Capsules

SIDE = 4
POSE = SIDE * SIDE


class PrimaryMatrixCapsules(nn.Module):
    """At each position of [B, in_channels, *grid], `types` poses and their activations."""

    def __init__(self, in_channels: int, types: int = 32) -> None:
        super().__init__()
        require_positive(in_channels=in_channels, types=types)
        self.poses = nn.Linear(in_channels, types * POSE)
        self.activations = nn.Linear(in_channels, types)
        nn.init.kaiming_normal_(self.poses.weight)
        nn.init.kaiming_normal_(self.activations.weight)

    def forward(self, maps: Tensor) -> Capsules:
        features = maps.movedim(1, -1)
        poses = self.poses(features).unflatten(-1, (-1, POSE))
        return Capsules(poses, self.activations(features).sigmoid())


class ConvMatrixCapsules(ConvCapsules):
    """`ConvCapsules` of 4x4 poses, with EM routing by default."""

    def __init__(
        self,
        in_types: int,
        out_types: int,
        kernel_size: Size = 3,
        stride: Size = 1,
        padding: Size = 0,
        *,
        routing: str = "em",
        **options: Any,
    ) -> None:
        window = (kernel_size, stride, padding)
        super().__init__(
            in_types, POSE, out_types, POSE, *window, rows=SIDE, routing=routing, **options
        )


class ClassMatrixCapsules(DenseCapsules):
    """One matrix capsule for each class, through matrices that all positions share.

    Shared matrices lose where a child is. Coordinate addition restores it, by adding the child's
    position on each grid axis, from -0.5 to 0.5, to the last column of its votes.
    """

    def __init__(
        self,
        in_types: int,
        classes: int,
        *,
        coordinate_addition: bool = True,
        routing: str = "em",
        **options: Any,
    ) -> None:
        super().__init__(
            in_types, POSE, classes, POSE, shared=True, rows=SIDE, routing=routing, **options
        )
        self.coordinate_addition = coordinate_addition

    def forward(self, children: Capsules | Tensor, return_couplings: bool = False) -> Capsules:
        poses, activations, grid = self.unpack(children, self.in_types)
        weight: Tensor = self.weight
        if self.coordinate_addition and grid:
            # A fifth column of the pose meets a fixed fifth row of W, so no vote is ever touched.
            column = _coordinates(grid, poses).repeat_interleave(len(weight), 0)
            rows = (
                poses.unflatten(2, (SIDE, SIDE)),
                column[:, :, None].expand(poses.shape[0], -1, -1, -1),
            )
            poses = torch.cat(rows, 3).flatten(2)
            fixed_row = F.pad(weight.new_ones(1, 1), (0, 0, SIDE - 1, 0))
            weight = torch.cat([weight, fixed_row.expand(*weight.shape[:2], -1, -1)], 3)
        return self.routing(poses, activations, weight, self.connectivity, return_couplings)


def _coordinates(grid: tuple[int, ...], like: Tensor) -> Tensor:
    """[positions, 4]: each position's centre along each axis, then zeros."""
    if len(grid) > SIDE:
        raise CapsnetError(f"Expected a grid of at most {SIDE} axes, got {grid}.")
    axes = [(torch.arange(size, device=like.device).to(like) + 0.5) / size - 0.5 for size in grid]
    centres = torch.stack(torch.meshgrid(axes, indexing="ij"), -1).flatten(0, -2)
    return F.pad(centres, (0, SIDE - len(grid)))
