"""Laying samples side by side, so that each lane of a vector works on its own sample."""

import math

import numpy as np
from torch import Tensor

from capsnet.kernels.jit import claim, kernel, launch
from capsnet.kernels.matrices import fill, transpose
from capsnet.kernels.memory import empty
from capsnet.kernels.simd import LANES, at


def to_lanes(samples: Tensor) -> Tensor:
    """[B, ...] to [groups, ..., 16]. The lanes left over in the last group hold zeros."""
    groups = math.ceil(len(samples) / LANES)
    lanes = empty(groups, *samples.shape[1:], LANES)
    launch(_regroup, groups, samples.contiguous().flatten(1), lanes.flatten(1), True)
    return lanes


def from_lanes(lanes: Tensor, count: int) -> Tensor:
    """[groups, ..., 16] to [count, ...]."""
    samples = empty(count, *lanes.shape[1:-1])
    launch(_regroup, len(lanes), samples.flatten(1), lanes.contiguous().flatten(1), False)
    return samples


@kernel
def _regroup(queue: int, samples: np.ndarray, lanes: np.ndarray, into_lanes: bool) -> None:
    count, size = samples.shape
    for group in claim(queue):
        present = min(LANES, count - group * LANES)
        rows, block = at(samples, group * LANES), at(lanes, group)
        if into_lanes:
            if present < LANES:
                fill(block, size, 0.0)
            transpose(block, LANES, rows, size, present, size)
        else:
            transpose(rows, size, block, LANES, size, present)
