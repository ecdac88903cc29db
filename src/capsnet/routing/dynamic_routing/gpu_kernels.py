"""The GPU kernels of dynamic routing. `gpu.py` describes their arrays and plans their programs."""

import triton
import triton.language as tl

from capsnet.kernels.gpu import share_of
from capsnet.routing.dynamic_routing.gpu_tiles import (
    children_last,
    factor_tile,
    locate,
    matrix_tile,
    parent_tile,
    pose_tile,
    product,
    read,
    weigh,
    write,
)

_kernel = triton.jit(do_not_specialize=["B", "length", "terms"])


@_kernel
def weighted_votes(
    partial: tl.tensor,
    poses: tl.tensor,
    weight: tl.tensor,
    factors: tl.tensor,
    B: tl.tensor,
    length: tl.tensor,
    S: tl.constexpr,
) -> None:
    """A program sums the votes for one parent over `length` tiles of children."""
    samples, real, j = locate(B, S, S.J)
    part = tl.program_id(1)
    total = tl.zeros((S.BB, S.DB), tl.float32)
    for tile in range(part * length, tl.minimum((part + 1) * length, (S.I + S.IB - 1) // S.IB)):
        first = tile * S.IB
        pose = read(pose_tile(poses, samples, real, first, S.I, S))
        matrices = read(matrix_tile(weight, j, first, S.I, S))
        total += product(weigh(pose, factors, samples, real, j, first, S.I, S), tl.trans(matrices))
    write(parent_tile(partial, samples + part.to(tl.int64) * B, real, j, S), total)


@_kernel
def couple(
    couplings: tl.tensor,
    grad_logits: tl.tensor,
    poses: tl.tensor,
    weight: tl.tensor,
    consensus: tl.tensor,
    grad_sums: tl.tensor,
    B: tl.tensor,
    S: tl.constexpr,
) -> None:
    """A softmax over any number of parents and, given `grad_sums`, its backward pass.

    A program walks its children's parents twice: to find the softmax's sums, then to divide.
    """
    samples, real, tile = locate(B, S, (S.I + S.IB - 1) // S.IB)
    first = tile * S.IB
    pose = children_last(read(pose_tile(poses, samples, real, first, S.I, S)), S)
    # The leak is one more parent, whose logit is 0.
    peak = tl.full((S.BB, S.IB), 0.0 if S.LEAK else -float("inf"), tl.float32)
    total = tl.full((S.BB, S.IB), S.LEAK, tl.float32)
    total_grad = tl.zeros((S.BB, S.IB), tl.float32)
    for j in range(S.J):
        matrices = children_last(read(matrix_tile(weight, j, first, S.I, S)), S)
        logit = _agree(pose, matrices, read(parent_tile(consensus, samples, real, j, S)), S)
        new_peak = tl.maximum(peak, logit)
        shrink, share = tl.exp(peak - new_peak), tl.exp(logit - new_peak)
        peak, total = new_peak, total * shrink + share
        if grad_sums is not None:
            grad = _agree(pose, matrices, read(parent_tile(grad_sums, samples, real, j, S)), S)
            total_grad = total_grad * shrink + share * grad
    for j in range(S.J):
        matrices = children_last(read(matrix_tile(weight, j, first, S.I, S)), S)
        logit = _agree(pose, matrices, read(parent_tile(consensus, samples, real, j, S)), S)
        coupling = share_of(logit, peak) / total
        write(factor_tile(couplings, samples, real, j, first, S.I, S), coupling)
        if grad_sums is not None:
            grad = _agree(pose, matrices, read(parent_tile(grad_sums, samples, real, j, S)), S)
            grad_logit = coupling * (grad - total_grad / total)
            write(factor_tile(grad_logits, samples, real, j, first, S.I, S), grad_logit)


@triton.jit
def _agree(pose: tl.tensor, matrices: tl.tensor, vector: tl.tensor, S: tl.constexpr) -> tl.tensor:
    """vote · vector = pose · Wᵀ vector"""
    return tl.sum(tl.reshape(pose * product(vector, matrices), (S.BB, S.KB, S.IB)), 1)


@_kernel
def pose_gradients(
    grad_poses: tl.tensor,
    weight: tl.tensor,
    factors: tl.tensor,
    vectors: tl.tensor,
    terms: tl.tensor,
    B: tl.tensor,
    S: tl.constexpr,
) -> None:
    """grad_pose = Σ factor Wᵀ vector, over parents and terms. The first has no stored factor."""
    samples, real, tile = locate(B, S, (S.I + S.IB - 1) // S.IB)
    first = tile * S.IB
    total = tl.zeros((S.BB, S.IB * S.KB), tl.float32)
    for j in range(S.J):
        matrices = read(matrix_tile(weight, j, first, S.I, S))
        pulled = product(read(parent_tile(vectors, samples, real, j, S)), matrices)
        total += weigh(pulled, None, samples, real, j, first, S.I, S)
        for term in range(1, terms):
            own = samples + tl.cast(term, tl.int64) * B
            pulled = product(read(parent_tile(vectors, own, real, j, S)), matrices)
            total += weigh(pulled, factors, own - B, real, j, first, S.I, S)
    write(pose_tile(grad_poses, samples, real, first, S.I, S), total)


@_kernel
def weight_gradients(
    partial: tl.tensor,
    poses: tl.tensor,
    factors: tl.tensor,
    vectors: tl.tensor,
    terms: tl.tensor,
    B: tl.tensor,
    length: tl.tensor,
    S: tl.constexpr,
) -> None:
    """grad_W = Σ vector (factor pose)ᵀ, over terms and `length` uses of one tile of matrices."""
    kind, j, part = tl.program_id(0) // S.J * S.IB, tl.program_id(0) % S.J, tl.program_id(1)
    positions: tl.constexpr = S.I // S.T
    total = tl.zeros((S.IB * S.KB, S.DB), tl.float32)
    for use in range(part * length, tl.minimum((part + 1) * length, tl.cdiv(B, S.BB) * positions)):
        samples = tl.cast(use // positions, tl.int64) * S.BB + tl.arange(0, S.BB)[:, None]
        real, first, end = samples < B, use % positions * S.T + kind, (use % positions + 1) * S.T
        pose = read(pose_tile(poses, samples, real, first, end, S))
        weighted = weigh(pose, None, samples, real, j, first, end, S)
        total += product(tl.trans(weighted), read(parent_tile(vectors, samples, real, j, S)))
        for term in range(1, terms):
            own = samples + tl.cast(term, tl.int64) * B
            weighted = weigh(pose, factors, own - B, real, j, first, end, S)
            total += product(tl.trans(weighted), read(parent_tile(vectors, own, real, j, S)))
    start = partial + part.to(tl.int64) * (S.T * S.J * S.D * S.K)
    write(matrix_tile(start, j, kind, S.T, S), tl.trans(total))


@_kernel
def squash(out: tl.tensor, sums: tl.tensor, grad: tl.tensor, B: tl.tensor, S: tl.constexpr) -> None:
    """`squash(sums)` or, given `grad`, `squash_backward(sums, grad)`."""
    samples, real, j = locate(B, S, S.J)
    vector = read(parent_tile(sums, samples, real, j, S))
    squared = tl.sum(vector * vector, 1, keep_dims=True)
    length = tl.sqrt(squared)
    if grad is not None:
        direction = vector / tl.where(length > 0, length, 1.0)
        vector = read(parent_tile(grad, samples, real, j, S))
        along = tl.sum(direction * vector, 1, keep_dims=True)
        vector += (1 - squared) / (1 + squared) * along * direction
    write(parent_tile(out, samples, real, j, S), vector * (length / (1 + squared)))
