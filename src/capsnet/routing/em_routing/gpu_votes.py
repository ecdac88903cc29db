"""One vote in each lane of a GPU kernel, and what EM routing computes from it.

Tensors are [R, D, lanes], or have size 1 on an axis that they do not vary along. Triton gives each
thread a lane, so the first two axes are that thread's registers. A pose or a matrix is a tuple of
its K columns. Entries beyond R and D read as zero, and so add nothing to any sum.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from capsnet.kernels.gpu import load_lanes, share_of


class Sizes(NamedTuple):
    """What is compiled into a kernel. The batch size is not."""

    P: int
    OFFSETS: int
    Q: int
    SLOTS: int
    """The child positions that a parent sees."""
    T: int
    J: int
    R: int
    D: int
    K: int
    RB: int
    """R as a power of two, as DB is D."""
    DB: int
    JB: int
    """The parent types in a program that owns matrices."""
    LANES: int


class Children(NamedTuple):
    poses: Tensor
    activations: Tensor
    log_totals: Tensor
    """The log of the denominator of each child's softmax."""
    grad_activations: Tensor | None


@triton.jit
def lanes(program: tl.tensor, count: tl.tensor, S: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """This program's share of `count` sums. Spare lanes repeat the last, and are not written."""
    lane = program.to(tl.int64) * S.LANES + tl.arange(0, S.LANES)[None, None, :]
    return tl.minimum(lane, count - 1), lane < count


@triton.jit
def read_pose(poses: tl.tensor, child: tl.tensor, S: tl.constexpr) -> tl.tuple:
    row = tl.arange(0, S.RB)[:, None, None]
    return _read_columns(poses + child * (S.R * S.K) + row * S.K, row < S.R, 1, S)


@triton.jit
def read_matrix(start: tl.tensor, stride: tl.constexpr, S: tl.constexpr) -> tl.tuple:
    d = tl.arange(0, S.DB)[None, :, None]
    return _read_columns(start + d * (S.K * stride), d < S.D, stride, S)


@triton.jit
def _read_columns(
    first: tl.tensor, mask: tl.tensor, stride: tl.constexpr, S: tl.constexpr
) -> tl.tuple:
    columns = ()
    for k in tl.static_range(S.K):
        columns += (load_lanes(first + k * stride, mask),)
    return columns


@triton.jit
def add_products(
    totals: tl.tuple, grad: tl.tensor, columns: tl.tuple, axis: tl.constexpr
) -> tl.tuple:
    """Take a vote's gradient back to its pose (`axis` 1) or its matrix (`axis` 0)."""
    updated = ()
    for k in tl.static_range(len(columns)):
        updated += (totals[k] + tl.sum(grad * columns[k], axis, keep_dims=True),)
    return updated


@triton.jit
def parent_entries(start: tl.tensor, S: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Addresses and mask of the first E rows of [2 E + 1, J], from its column's `start`."""
    row, d = tl.arange(0, S.RB)[:, None, None], tl.arange(0, S.DB)[None, :, None]
    return start + (row * S.D + d) * S.J, (row < S.R) & (d < S.D)


@triton.jit
def read_parent(packed: tl.tensor, n: tl.tensor, j: tl.tensor, S: tl.constexpr) -> tl.tuple:
    """The three parts of a Gaussian, or of the moments' gradient. Nothing, of `None`."""
    parts = ()
    if packed is not None:
        part: tl.constexpr = S.R * S.D * S.J
        start = packed + (n * (2 * part + S.J) + j)
        entries, mask = parent_entries(start, S)
        parts = load_lanes(entries, mask), load_lanes(entries + part, mask)
        parts += (tl.load(start + 2 * part),)
    return parts


@triton.jit
def total(entries: tl.tensor) -> tl.tensor:
    return tl.sum(tl.sum(entries, 0, keep_dims=True), 1, keep_dims=True)


@triton.jit
def fit(pose: tl.tuple, matrix: tl.tuple, gaussian: tl.tuple) -> tuple[tl.tensor, ...]:
    """The vote's offset from the mean, its pull (that times the precision) and its log density."""
    offset = pose[0] * matrix[0]
    if len(gaussian) > 0:
        offset -= gaussian[0]  # Taken first, it joins a fused multiply-add.
    for k in tl.static_range(1, len(pose)):
        offset += pose[k] * matrix[k]
    if len(gaussian) > 0:
        pull = offset * gaussian[1]
        logit = gaussian[2] - 0.5 * total(pull * offset)
    else:
        pull, logit = tl.zeros_like(offset), tl.zeros((1, 1, offset.shape[2]), tl.float32)
    return offset, pull, logit


@triton.jit
def differentiate(offset: tl.tensor, grad: tl.tuple) -> tuple[tl.tensor, tl.tensor]:
    """Through the moments: the gradient of r, and that of the offset divided by r."""
    slope = grad[0] + offset * grad[1]
    return grad[2] + total(offset * slope), slope + offset * grad[1]


@triton.jit
def locate_child(n: tl.tensor, position: tl.tensor, kind: tl.tensor, S: tl.constexpr) -> tl.tensor:
    """The child at `position` in the sample of window `n`. For padding, some other child."""
    return (n // S.Q * S.P + tl.maximum(position, 0)) * S.T + kind


@triton.jit
def weigh(children: tl.tuple, child: tl.tensor, position: tl.tensor, logit: tl.tensor) -> tl.tensor:
    """r: the vote's assignment times the child's activation, or 0 for padding."""
    r = share_of(logit, tl.load(children.log_totals + child))
    r *= tl.load(children.activations + child)
    return tl.where(position >= 0, r, 0.0)


@triton.jit
def vote_gradients(
    children: tl.tuple,
    child: tl.tensor,
    r: tl.tensor,
    offset: tl.tensor,
    pull: tl.tensor,
    gaussian: tl.tuple,
    grad: tl.tuple,
) -> tuple[tl.tensor, tl.tensor]:
    """The gradients of a vote and of its logit."""
    grad_r, slope = differentiate(offset, grad)
    grad_logit, grad_vote = r * (grad_r - tl.load(children.grad_activations + child)), r * slope
    if len(gaussian) > 0:
        grad_vote -= grad_logit * pull
    return grad_vote, grad_logit
