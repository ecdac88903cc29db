"""Convolutions whose output turns with their input.

A feature map is [B, orientations * fields, H, W], orientation by orientation. When the image turns
counter-clockwise by one step, the map turns too, and each field moves on to the next orientation.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnet.errors import CapsnetError, require_positive
from capsnet.kernels.tied_norm import tied_affine, tied_batch_norm
from capsnet.nn.normalisation import BatchNorm

RING_WIDTH = 0.55


class SteerableConv2d(nn.Module):
    """A convolution with each filter at every orientation, made of rings times harmonics.

    `lifts` says that the input is a plain image of `in_fields` channels, whose edges are then
    repeated. A `stride` of 1 takes an odd `size`, and 2 an even one. Either way the output's
    grid shares its centre with the input's, at any size of input.
    """

    basis: Tensor

    def __init__(
        self,
        in_fields: int,
        out_fields: int,
        size: int,
        *,
        stride: int = 1,
        orientations: int = 8,
        lifts: bool = False,
    ) -> None:
        super().__init__()
        require_positive(in_fields=in_fields, out_fields=out_fields, size=size)
        check_orientations(orientations=orientations)
        if stride not in (1, 2) or size % 2 != stride % 2 or size > 16:
            raise CapsnetError(
                "Expected stride 1 with an odd size or stride 2 with an even one, up to 16, got "
                f"stride {stride} and size {size}."
            )
        self.stride, self.orientations, self.lifts = stride, orientations, lifts
        basis = torch.tensor(_basis(size, orientations), dtype=torch.get_default_dtype())
        self.register_buffer("basis", basis, persistent=False)
        shape = (out_fields, 1 if lifts else orientations, in_fields, len(basis))
        self.weight = nn.Parameter(torch.empty(shape))
        nn.init.normal_(self.weight, std=math.prod(shape[1:]) ** -0.5)

    def forward(self, x: Tensor) -> Tensor:
        channels = self.weight.shape[1] * self.weight.shape[2]
        if x.ndim != 4 or x.shape[1] != channels:
            raise CapsnetError(f"Expected maps [B, {channels}, H, W], got {list(x.shape)}.")
        # Striding over an odd number of pixels lands on them, and over an even number between them.
        row, column = (side % self.stride for side in x.shape[2:])
        basis = self.basis[..., row::2, column::2]
        turned = torch.stack([self.weight.roll(step, 1) for step in range(self.orientations)])
        filters = torch.einsum("ronib,brhw->rohwni", turned, basis)
        filters = filters.flatten(4).flatten(0, 1).permute(0, 3, 1, 2)
        rows, columns = ((side - 1) // 2 for side in basis.shape[2:])
        if self.lifts:
            x, rows, columns = F.pad(x, (columns, columns, rows, rows), mode="replicate"), 0, 0
        x = x.contiguous(memory_format=torch.channels_last)
        return F.conv2d(x, filters, None, self.stride, (rows, columns))


class OrientationNorm(BatchNorm):
    """Batch normalisation of `num_features` fields, each alike at all of its orientations."""

    def _by_known(self, x: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        return tied_affine(x, mean, variance, self.weight, self.bias, self.eps)

    def _by_batch(self, x: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        return tied_batch_norm(x, mean, variance, self.weight, self.bias, self.eps)


def check_orientations(**counts: int) -> None:
    """Quarter turns are exact only if they are whole steps."""
    for name, count in counts.items():
        if count not in range(4, 33, 4):
            raise CapsnetError(f"Expected {name} to be a multiple of 4 up to 32, got {count!r}.")


def _basis(size: int, orientations: int) -> np.ndarray:
    """[functions, orientations, 2 size - 1, 2 size - 1], sampled every half pixel."""
    if size == 1:
        return np.ones((1, orientations, 1, 1))
    steps = np.arange(1 - size, size) / 2
    points = steps - 1j * steps[:, None]
    radius = np.abs(points)
    angle = np.angle(points) - 2 * np.pi * np.arange(orientations)[:, None, None] / orientations
    rings = (size + 1) // 2
    outermost = rings - 1 + (0.2 if size % 2 == 0 else 0)
    functions = []
    for number, middle in enumerate(np.linspace(0, outermost, rings)):
        ring = np.exp(-(((radius - middle) / RING_WIDTH) ** 2) / 2)
        functions.append(np.broadcast_to(ring / np.linalg.norm(ring[::2, ::2]), angle.shape))
        # A small ring has too few pixels for fast harmonics, and its centre has no angle.
        ring = ring * (radius > 0)
        ring *= math.sqrt(2) / np.linalg.norm(ring[::2, ::2])
        for harmonic in range(1, min(number + (size > 3 and number > 0), 3) + 1):
            functions += [ring * np.cos(harmonic * angle), ring * np.sin(harmonic * angle)]
    return np.stack(functions)
