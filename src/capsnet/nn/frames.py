"""Capsules whose poses are coordinate frames, and how they are read from a feature map."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnet.kernels.backend import full_precision
from capsnet.nn.steerable import OrientationNorm, SteerableConv2d
from capsnet.routing.algorithm import without_autocast

FAINTEST_CONTRAST = 0.003
_LOUDEST, _SILENCE = 30.0, 1e-4


class Frames(NamedTuple):
    """R capsules of each of T types. x points right and y down."""

    logits: Tensor
    """[B, T, R]: the log-odds that each is present."""
    position: Tensor
    """[B, T, R, 2], in cells of the feature map, from its centre."""
    direction: Tensor
    """[B, T, R, 2]: the frame's x axis, of length 1 unless the capsule has no angle."""
    scale: Tensor
    """[B, T, R]"""

    @property
    def presence(self) -> Tensor:
        return self.logits.sigmoid()

    @property
    def angle(self) -> Tensor:
        """[B, T, R]: degrees counter-clockwise as seen, from -180 to 180."""
        return torch.atan2(-self.direction[..., 1], self.direction[..., 0]) * (180 / math.pi)


def turns(count: int, like: Tensor) -> Tensor:
    """[count, 2]: directions at equal steps, counter-clockwise from the x axis."""
    angles = torch.arange(count, dtype=like.dtype, device=like.device) * (2 * math.pi / count)
    return torch.stack([angles.cos(), -angles.sin()], 1)


def halve(maps: Tensor) -> Tensor:
    """Means over 2x2 cells. Along an odd side they are over 3, which keeps the grid's centre."""
    odd = [side % 2 for side in maps.shape[2:]]
    return F.avg_pool2d(maps, [2 + each for each in odd], 2, odd)


def local_contrast(images: Tensor, halvings: int) -> Tensor:
    """[B, 1, h, w]: the energy of edges in each cell, as a share of the image's highest."""
    padded = F.pad(images, (1, 1, 1, 1), mode="replicate")
    across = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    down = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    energy = (across.square() + down.square()).sum(1, keepdim=True)
    for _ in range(halvings):
        energy = halve(energy)
    return energy / energy.amax((2, 3), keepdim=True).clamp_min(1e-12) + FAINTEST_CONTRAST


def extent(contrast: Tensor, position: Tensor, reach: Tensor) -> Tensor:
    """[B, T, R]: the root mean square radius of the edges within about `reach` of `position`."""
    powers = []
    for side, centre in zip(contrast.shape[:1:-1], position.flatten(1, 2).unbind(2), strict=True):
        offsets = _centred(side, contrast).T - centre[..., None]
        window = (-(offsets / reach.flatten(1)[..., None]).square() / 2).clamp_min(-30).exp()
        powers.append((window, window * offsets, window * offsets * offsets))
    (across, down), edges = powers, contrast[:, 0] - FAINTEST_CONTRAST + 1e-6
    rows = [each @ edges for each in down]
    total, x, xx, y, yy = (
        (rows[i] * across[j]).sum(2) for i, j in ((0, 0), (0, 1), (0, 2), (1, 0), (2, 0))
    )
    variance = (xx + yy) / total - (x / total).square() - (y / total).square()
    return variance.clamp_min(0.01).sqrt().view_as(reach)


class PartCapsules(nn.Module):
    """A steerable feature map to `Frames`, with one part of each type in each region of 2x2 cells.

    A part's frame is a soft arg-max over the positions and orientations of its region. The parts
    of a type share a presence of at most 1, and one whose angle is unclear loses most of its own.
    """

    def __init__(self, in_fields: int, types: int, *, orientations: int = 8) -> None:
        super().__init__()
        self.detect = SteerableConv2d(in_fields, types, 1, orientations=orientations)
        self.norm = OrientationNorm(types)
        # Most parts are absent from most places.
        nn.init.constant_(self.norm.weight, 2.0)
        nn.init.constant_(self.norm.bias, -6.0)

    def forward(self, maps: Tensor, contrast: Tensor | None = None) -> Frames:
        """`contrast` [B, 1, h, w] multiplies the odds. It holds parts on the edges of objects."""
        logits = self.norm(self.detect(maps)).permute(0, 2, 3, 1)
        odds = F.hardtanh(logits, -_LOUDEST, _LOUDEST).exp()
        # One large product is faster than a small one for each cell, for all its zeros.
        identity = self.norm.weight.new_ones(self.norm.num_features).diag()
        weights = F.pad(turns(self.detect.orientations, identity), (1, 0), value=1.0)
        weights = (weights[:, None, :, None] * identity[:, None]).flatten(2).flatten(0, 1)
        harmonics = full_precision(odds @ weights).permute(0, 3, 1, 2)
        with without_autocast(harmonics):
            harmonics = harmonics if contrast is None else harmonics * contrast
            mass = harmonics[:, : len(identity)]
            y, x = (_centred(side, mass) for side in mass.shape[2:])
            sums = 4 * torch.cat([halve(each) for each in (harmonics, mass * x.T, mass * y)], 1)
            return _parts(sums.flatten(2).unflatten(1, (5, -1)).permute(0, 2, 3, 1))


def _centred(side: int, like: Tensor) -> Tensor:
    return torch.arange(side, dtype=like.dtype, device=like.device)[:, None] - (side - 1) / 2


def _parts(sums: Tensor) -> Frames:
    mass = sums[..., 0] + _SILENCE
    resultant, position = (sums[..., 1:] / mass[..., None]).split(2, 3)
    clarity = (resultant.square().sum(3) + 1e-4).sqrt()
    oriented = mass * clarity / (1 + mass * (1 - clarity).clamp_min(0))
    rivals = (oriented.sum(2, keepdim=True) - oriented).clamp_min(0)
    logits = oriented.log() - rivals.log1p()
    return Frames(logits, position, resultant / clarity[..., None], torch.ones_like(mass))
