"""A direct convolution on the CPU for a few images [B, H, W, C] of many channels.

With so little data, transforming or repacking the weights [O, KH, KW, C] would cost more than the
convolution. So each output is a dot product along memory, which reads the weights once as they lie.
"""

import math

import numpy as np
from torch import Tensor

from capsnet.kernels.jit import claim, kernel, launch
from capsnet.kernels.matrices import copy, fill
from capsnet.kernels.memory import empty
from capsnet.kernels.simd import LANES, at, fma, load, registers, store, stride, sum_each

_SIDE = math.isqrt(LANES)


def forward(x: Tensor, weight: Tensor, bias: Tensor, step: int) -> Tensor:
    batch, height, width, channels = x.shape
    rows, columns = np.ogrid[
        : height - weight.shape[1] + 1 : step, : width - weight.shape[2] + 1 : step
    ]
    corners = ((np.arange(batch)[:, None, None] * height + rows) * width + columns) * channels
    out = empty(corners.size, len(weight))
    launch(_convolve, len(weight) // _SIDE, x, corners.ravel(), weight, out)
    return out.add_(bias).view(*corners.shape, -1)


@kernel
def _convolve(
    queue: int, x: np.ndarray, corners: np.ndarray, weight: np.ndarray, out: np.ndarray
) -> None:
    """Sums 4 windows by 4 output channels at a time."""
    totals, windows, room = registers(LANES), registers(_SIDE), registers(LANES)
    last, run = len(corners) - 1, weight.shape[2] * weight.shape[3] // LANES
    for task in claim(queue):
        first_output = task * _SIDE
        for first in range(0, len(corners), _SIDE):
            starts = (
                corners[first],
                corners[min(first + 1, last)],
                corners[min(first + 2, last)],
                corners[min(first + 3, last)],
            )
            fill(totals, LANES, 0.0)
            for row in range(weight.shape[1]):
                pixels, taps = at(x, 0, row), at(weight, first_output, row)
                for k in range(run):
                    for m in range(_SIDE):
                        store(windows, m, load(pixels + starts[m], k))
                    for n in range(_SIDE):
                        tap = load(taps + n * stride(weight, 0), k)
                        for m in range(_SIDE):
                            slot = m * _SIDE + n
                            store(totals, slot, fma(tap, load(windows, m), load(totals, slot)))
            copy(room, totals, LANES)
            store(room, 0, sum_each(room))
            for m in range(min(_SIDE, len(corners) - first)):
                for n in range(_SIDE):
                    out[first + m, first_output + n] = room[m * _SIDE + n]
