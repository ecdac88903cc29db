"""Capsules with their own recognition and generation units (Hinton, Krizhevsky and Wang 2011).

N counts capsules. Each has its own weights, and all run at once as batched products.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnet.kernels.backend import full_precision
from capsnet.nn.poses import PoseSpace

INPUT_GAIN = 2.0
"""Brings a centred image in 0..1 near unit variance."""


class Encoding(NamedTuple):
    """What capsules see in an image."""

    presence: Tensor
    """[B, N], from 0 to 1."""
    poses: Tensor
    """[B, N, *PoseSpace.shape]"""


class CapsuleLinear(nn.Module):
    """A linear layer for each capsule: [N, B, inputs] -> [N, B, outputs]."""

    def __init__(self, capsules: int, inputs: int, outputs: int, gain: float = 1.4) -> None:
        super().__init__()
        weight = torch.empty(capsules, inputs, outputs).normal_(std=gain / math.sqrt(inputs))
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(capsules, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


class RecognitionUnits(nn.Module):
    """Images [B, C, H, W] -> an `Encoding`. The units' fields have the shape `field` [C, h, w]."""

    def __init__(
        self, space: PoseSpace, field: tuple[int, ...], capsules: int, units: int, layers: int = 1
    ) -> None:
        super().__init__()
        self.space, self.field, self.capsules = space, field, capsules
        # Every capsule reads the same pixels, so their first layers are one product.
        self.fields = nn.Linear(math.prod(field), capsules * units)
        self.brightness = nn.Linear(1, capsules * units, bias=False) if space.lighting else None
        self.hidden = nn.ModuleList(CapsuleLinear(capsules, units, units) for _ in range(1, layers))
        self.head = CapsuleLinear(capsules, units, 1 + space.freedom, gain=0.1)

    def forward(self, x: Tensor) -> Encoding:
        pixels = resample(x, self.field[1:]).flatten(1)
        mean = pixels.mean(1, keepdim=True)
        units = self.fields((pixels - mean) * INPUT_GAIN)
        if self.brightness is not None:
            units = units + self.brightness(mean * INPUT_GAIN)
        units = F.silu(units).unflatten(1, (self.capsules, -1)).transpose(0, 1)
        for layer in self.hidden:
            units = F.silu(layer(units))
        out = full_precision(self.head(units)).transpose(0, 1)
        return Encoding(out[..., 0].sigmoid(), self.space.from_offsets(out[..., 1:]))


class GenerationUnits(nn.Module):
    """An `Encoding` -> the sum of the capsules' drawings [B, *shape], weighted by presence."""

    def __init__(
        self,
        space: PoseSpace,
        field: tuple[int, ...],
        shape: tuple[int, ...],
        capsules: int,
        units: int,
        layers: int = 1,
    ) -> None:
        super().__init__()
        self.space, self.field, self.shape, self.capsules = space, field, shape, capsules
        self.hidden = nn.ModuleList(
            CapsuleLinear(capsules, units if layer else space.freedom, units)
            for layer in range(layers)
        )
        self.fields = nn.Linear(capsules * units, math.prod(field))
        with torch.no_grad():
            self.hidden[0].bias.normal_()  # type: ignore[operator]
            self.fields.weight.mul_(0.1)
            self.fields.bias.zero_()

    def forward(self, presence: Tensor, poses: Tensor) -> Tensor:
        units = self.space.to_offsets(poses).transpose(0, 1)
        for layer in self.hidden:
            # Moving a picture turns the phase of its waves, so sines fit a pose's effect best.
            units = layer(units).sin()
        units = (units * presence.T[..., None].to(units.dtype)).transpose(0, 1).flatten(1)
        return full_precision(resample(self.fields(units).unflatten(1, self.field), self.shape[1:]))

    def generative_fields(self) -> Tensor:
        """[N, units, C, H, W]: what each unit of the last layer adds to the image."""
        fields = self.fields.weight.T.unflatten(1, self.field)
        return resample(fields, self.shape[1:]).unflatten(0, (self.capsules, -1))


class WholeCapsules(nn.Module):
    """Wholes from parts: each part votes with its pose times a learned part-to-whole pose.

    A whole's pose is the mean of its votes, weighted by each part's presence and a learned tie.
    """

    def __init__(self, space: PoseSpace, parts: int, wholes: int) -> None:
        super().__init__()
        self.space = space
        self.relations = nn.Parameter(torch.empty(parts, wholes, space.freedom).normal_(std=0.1))
        self.ties = nn.Parameter(torch.empty(parts, wholes).normal_(std=3))
        self.presence = nn.Linear(parts, wholes)

    def shares(self, presence: Tensor) -> Tensor:
        """[B, parts, wholes]: how much each part's vote counts in each whole's pose."""
        return (self.ties + presence.clamp(min=1e-12).log()[..., None]).softmax(1)

    def forward(self, presence: Tensor, poses: Tensor) -> Encoding:
        space = self.space
        votes = space.compose(poses[:, :, None], space.from_offsets(self.relations))
        weights = self.shares(presence)
        wholes = (votes.flatten(3) * weights[..., None]).sum(1).unflatten(2, space.shape)
        return Encoding(full_precision(self.presence(presence)).sigmoid(), wholes)


def resample(x: Tensor, size: tuple[int, ...]) -> Tensor:
    """Images [..., H, W] at another `size`: enlarged linearly, or shrunk by weighted means."""
    (height, width), (new_height, new_width) = x.shape[-2:], size
    if width != new_width:
        x = x @ _mixing(width, new_width, x)
    return x if height == new_height else _mixing(height, new_height, x).T @ x


def _mixing(old: int, new: int, like: Tensor) -> Tensor:
    """[old, new]: how much of each pixel along an axis goes into each new one."""
    few, many = sorted((old, new))
    edge = (few / many - 1) / 2
    places = torch.linspace(edge, few - 1 - edge, many, device=like.device).clamp(0, few - 1)
    weights = (1 - (places - torch.arange(few, device=like.device)[:, None]).abs()).relu()
    return (weights if new > old else weights.T / weights.sum(1)).to(like.dtype)
