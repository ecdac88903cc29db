"""The tiles that dynamic routing's GPU kernels read and write. What lies outside reads as zero."""

from typing import NamedTuple

import triton
import triton.language as tl


class Sizes(NamedTuple):
    """What is compiled into a kernel. The batch size is not."""

    I: int  # noqa: E741
    T: int
    J: int
    D: int
    K: int
    LEAK: int
    """1 if a child can go to no parent, else 0."""
    BB: int
    """A tile's samples. IB, DB and KB are its sizes along I, D and K."""
    IB: int
    DB: int
    KB: int


@triton.jit
def locate(B: tl.tensor, S: tl.constexpr, across: tl.constexpr) -> tuple[tl.tensor, ...]:
    """This program's samples, which of them exist, and which of their `across` programs it is."""
    samples = (tl.program_id(0) // across).to(tl.int64) * S.BB + tl.arange(0, S.BB)[:, None]
    return samples, samples < B, tl.program_id(0) % across


@triton.jit
def pose_tile(
    poses: tl.tensor,
    samples: tl.tensor,
    real: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    S: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Addresses and mask [BB, IB * KB] in [B, I, K], for the children from `first` to `end`."""
    column = tl.arange(0, S.IB * S.KB)[None, :]
    child, k = first + column // S.KB, column % S.KB
    return poses + (samples * S.I + child) * S.K + k, real & (child < end) & (k < S.K)


@triton.jit
def matrix_tile(
    weight: tl.tensor, j: tl.tensor, first: tl.tensor, end: tl.tensor, S: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Addresses and mask [DB, IB * KB] in [T, J, D, K]."""
    column, d = tl.arange(0, S.IB * S.KB)[None, :], tl.arange(0, S.DB)[:, None]
    child, k = first + column // S.KB, column % S.KB
    start = weight + (child % S.T).to(tl.int64) * (S.J * S.D * S.K) + d * S.K + k
    return start + j * (S.D * S.K), (d < S.D) & (child < end) & (k < S.K)


@triton.jit
def parent_tile(
    vectors: tl.tensor, samples: tl.tensor, real: tl.tensor, j: tl.tensor, S: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Addresses and mask [BB, DB] in [B, J, D]."""
    d = tl.arange(0, S.DB)[None, :]
    return vectors + (samples * S.J + j) * S.D + d, real & (d < S.D)


@triton.jit
def factor_tile(
    factors: tl.tensor,
    samples: tl.tensor,
    real: tl.tensor,
    j: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    S: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Addresses and mask [BB, IB] in [B, J, I]."""
    child = first + tl.arange(0, S.IB)[None, :]
    return factors + (samples * S.J + j) * S.I + child, real & (child < end)


@triton.jit
def read(tile: tl.tuple) -> tl.tensor:
    return tl.load(tile[0], tile[1], 0.0)


@triton.jit
def write(tile: tl.tuple, values: tl.tensor) -> None:
    tl.store(tile[0], values, tile[1])


@triton.jit
def weigh(
    entries: tl.tensor,
    factors: tl.tensor,
    samples: tl.tensor,
    real: tl.tensor,
    j: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    S: tl.constexpr,
) -> tl.tensor:
    """Each child's `entries` [BB, IB * KB] times its factor, or else its uniform coupling."""
    if factors is None:
        weighted = entries * (1 / (S.J + S.LEAK))
    else:
        factor = read(factor_tile(factors, samples, real, j, first, end, S))
        spread = tl.broadcast_to(factor[:, :, None], (S.BB, S.IB, S.KB))
        weighted = entries * tl.reshape(spread, (S.BB, S.IB * S.KB))
    return weighted


@triton.jit
def children_last(tile: tl.tensor, S: tl.constexpr) -> tl.tensor:
    """[rows, IB * KB] to [rows, KB * IB]: a product then has a child's entries in one thread."""
    by_child = tl.reshape(tile, (tile.shape[0], S.IB, S.KB))
    return tl.reshape(tl.permute(by_child, (0, 2, 1)), tile.shape)


@triton.jit
def product(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """Nearly as exact as float32, from three products on tensor cores, which read only 11 bits.

    Triton's own "tf32x3" also rounds and guards infinities, in twice as many instructions.
    """
    left_high, right_high = _high_bits(left), _high_bits(right)
    total = tl.dot(left - left_high, right_high, input_precision="tf32")
    total = tl.dot(left_high, right - right_high, total, input_precision="tf32")
    return tl.dot(left_high, right_high, total, input_precision="tf32")


@triton.jit
def _high_bits(values: tl.tensor) -> tl.tensor:
    return (values.to(tl.int32, bitcast=True) & -(1 << 13)).to(tl.float32, bitcast=True)
