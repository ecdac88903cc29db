"""Resampling images under affine maps."""

import torch
import torch.nn.functional as F
from torch import Tensor


def warp(x: Tensor, axes: Tensor, place: Tensor) -> Tensor:
    """Move each point p of the images `x`, in pixels from the centre, to `axes p + place`."""
    count = len(x)
    inverse = torch.linalg.inv(axes) if axes.shape[2] else torch.eye(2).expand(count, 2, 2)
    return resample(x, inverse, (-inverse @ place[..., None])[..., 0])


def resample(x: Tensor, axes: Tensor, place: Tensor) -> Tensor:
    """Images whose point p, in pixels from the centre, shows the point `axes p + place` of `x`.

    Values are interpolated linearly, and edges are repeated.
    """
    count, _, height, width = x.shape
    across, down = torch.cat([axes, place[..., None]], 2).to(x).unbind(1)
    back = torch.stack([across / (width / 2), down / (height / 2)], 1)
    rows, columns = (
        torch.arange(side, dtype=x.dtype, device=x.device) - (side - 1) / 2
        for side in (height, width)
    )
    points = torch.stack([*torch.meshgrid(columns, rows, indexing="xy"), x.new_ones(height, width)])
    grid = (back.flatten(0, 1) @ points.flatten(1)).view(count, 2, height, width)
    return F.grid_sample(x, grid.permute(0, 2, 3, 1), padding_mode="border", align_corners=False)


def similarity(degrees: Tensor, scale: Tensor | float = 1.0) -> Tensor:
    """[B, 2, 2]: the axes that turn counter-clockwise as seen, with y down, and enlarge."""
    cos, sin = scale * degrees.deg2rad().cos(), scale * degrees.deg2rad().sin()
    return torch.stack([cos, sin, -sin, cos], -1).unflatten(-1, (2, 2))
