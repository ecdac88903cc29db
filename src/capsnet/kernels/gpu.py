"""Sizing and launching Triton kernels. Only a GPU kernel's own files import this, and Triton.

Every kernel keeps one rule, which leaves no room for a race: it never reads an array that it
writes, and it writes each entry once. A sum that several programs share is written in parts, which
PyTorch adds. So the same arguments give the same bits.
"""

import math
from functools import lru_cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

THREADS = 128
"""The threads of one program."""


def block(size: int, least: int = 1) -> int:
    """The power of two that a tile's axis needs to hold `size` entries."""
    return max(1 << (size - 1).bit_length(), least)


def split(steps: int, programs: int, wanted: int, least: int) -> tuple[int, int]:
    """Cut a loop into parts of `least` steps or more, until `programs` have become `wanted`.

    Returns the number of parts and their length.
    """
    length = max(math.ceil(steps / math.ceil(wanted / programs)), least)
    return math.ceil(steps / length), length


def add_parts(parts: Tensor) -> Tensor:
    return parts.sum(0) if len(parts) > 1 else parts[0]


@triton.jit
def share_of(logit: tl.tensor, ceiling: tl.tensor) -> tl.tensor:
    """exp(logit - ceiling). A huge logit, recomputed a little larger, must not overflow."""
    return tl.exp(tl.minimum(logit - ceiling, 0.0, propagate_nan=tl.PropagateNan.ALL))


@triton.jit
def load_lanes(addresses: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Read a tensor so that threads lie along its last axis. What is masked reads as zero.

    Triton's releases disagree on the threads' axis, unless there is only one.
    """
    mask = tl.broadcast_to(mask, addresses.shape).reshape(addresses.numel)
    return tl.load(addresses.reshape(addresses.numel), mask, 0.0).reshape(addresses.shape)


@triton.jit
def store_lanes(addresses: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    mask = tl.broadcast_to(mask, addresses.shape).reshape(addresses.numel)
    tl.store(addresses.reshape(addresses.numel), values.reshape(addresses.numel), mask)


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any) -> None:
    """Queue `kernel` on the current stream of its first argument's device.

    The last argument is a named tuple of the sizes that are compiled into it.
    """
    *operands, sizes = arguments
    with torch.cuda.device_of(operands[0]):
        kernel[grid](*operands, _constants(sizes), num_warps=THREADS // 32)


@lru_cache(maxsize=None, typed=True)
def _constants(sizes: Any) -> tuple[Any, ...]:
    # The compiler needs each size marked, and the interpreter lacks operators for marked ones.
    return sizes if triton.knobs.runtime.interpret else sizes._make(map(tl.constexpr, sizes))
