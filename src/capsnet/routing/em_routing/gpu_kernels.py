"""The GPU kernels of EM routing's E step. `gpu.py` plans their programs.

`gaussians` is None in the first round, whose assignments are uniform.
"""

import triton
import triton.language as tl

from capsnet.kernels.gpu import share_of, store_lanes
from capsnet.routing.em_routing.gpu_votes import (
    add_products,
    differentiate,
    fit,
    lanes,
    locate_child,
    parent_entries,
    read_matrix,
    read_parent,
    read_pose,
    vote_gradients,
    weigh,
)

_kernel = triton.jit(do_not_specialize=["B", "N", "uses", "length"])


@triton.jit
def _own_children(B: tl.tensor, S: tl.constexpr) -> tuple[tl.tensor, ...]:
    """A program's children are at one position, so that the same windows see them all."""
    position = tl.program_id(0) % S.P
    lane, real = lanes(tl.program_id(0) // S.P, B.to(tl.int64) * S.T, S)
    sample, kind = lane // S.T, lane % S.T
    return position, sample, kind, (sample * S.P + position) * S.T + kind, real


@_kernel
def normalise(
    log_totals: tl.tensor,
    poses: tl.tensor,
    weight: tl.tensor,
    gaussians: tl.tensor,
    viewers: tl.tensor,
    B: tl.tensor,
    S: tl.constexpr,
) -> None:
    """A lane is a child. It finds the log of the sum of its densities under all its parents."""
    position, sample, kind, child, real = _own_children(B, S)
    pose = read_pose(poses, child, S)
    peak = tl.full((1, 1, S.LANES), 0.0 if gaussians is None else -float("inf"), tl.float32)
    total = tl.zeros((1, 1, S.LANES), tl.float32)
    for view in range(S.OFFSETS):
        window = tl.load(viewers + position * S.OFFSETS + view)
        if window >= 0:
            if gaussians is None:
                total += S.J
            else:
                for j in range(S.J):
                    matrices = weight + tl.cast(view * S.J + j, tl.int64) * (S.D * S.K * S.T)
                    gaussian = read_parent(gaussians, sample * S.Q + window, j, S)
                    logit = fit(pose, read_matrix(matrices + kind, S.T, S), gaussian)[2]
                    new_peak = tl.maximum(peak, logit)
                    peak, total = (
                        new_peak,
                        total * tl.exp(peak - new_peak) + tl.exp(logit - new_peak),
                    )
    seen = total != 0
    tl.store(
        log_totals + child, tl.where(seen, peak + tl.log(tl.where(seen, total, 1.0)), 0.0), real
    )


@_kernel
def sum_for_parents(
    partial: tl.tensor,
    children: tl.tuple,
    weight: tl.tensor,
    gaussians: tl.tensor,
    grad_moments: tl.tensor,
    members: tl.tensor,
    N: tl.tensor,
    length: tl.tensor,
    S: tl.constexpr,
) -> None:
    """A lane is a parent. Over `length` of its children, it sums their moments or, given
    `grad_moments`, the gradient of its Gaussian.
    """
    lane, real = lanes(tl.program_id(0), N.to(tl.int64) * S.J, S)
    n, j, part = lane // S.J, lane % S.J, tl.program_id(1)
    gaussian, grad = read_parent(gaussians, n, j, S), read_parent(grad_moments, n, j, S)
    first = tl.zeros((S.RB, S.DB, S.LANES), tl.float32)
    second, mass = first, tl.zeros((1, 1, S.LANES), tl.float32)
    slots = members + n % S.Q * S.SLOTS
    for seen in range(part * length, tl.minimum((part + 1) * length, S.SLOTS * S.T)):
        matrices = weight + tl.cast(seen % (S.OFFSETS * S.T), tl.int64) * (S.D * S.K * S.J)
        matrix, position = read_matrix(matrices + j, S.J, S), tl.load(slots + seen // S.T)
        child = locate_child(n, position, seen % S.T, S)
        offset, pull, logit = fit(read_pose(children.poses, child, S), matrix, gaussian)
        r = weigh(children, child, position, logit)
        if grad_moments is None:
            first, second, mass = first + r * offset, second + r * offset * offset, mass + r
        else:
            grad_vote, grad_logit = vote_gradients(children, child, r, offset, pull, gaussian, grad)
            first, mass = first - grad_vote, mass + grad_logit
            second += -0.5 * grad_logit * offset * offset
    size: tl.constexpr = S.R * S.D * S.J
    start = partial + ((part.to(tl.int64) * N + n) * (2 * size + S.J) + j)
    entries, mask = parent_entries(start, S)
    store_lanes(entries, first, mask & real)
    store_lanes(entries + size, second, mask & real)
    tl.store(start + 2 * size, mass, real)


@_kernel
def child_gradients(
    grad_poses: tl.tensor,
    grad_activations: tl.tensor,
    poses: tl.tensor,
    activations: tl.tensor,
    log_totals: tl.tensor,
    weight: tl.tensor,
    gaussians: tl.tensor,
    grad_moments: tl.tensor,
    viewers: tl.tensor,
    B: tl.tensor,
    S: tl.constexpr,
) -> None:
    """A lane is a child. With assignments p, its activation's gradient is g = Σ p grad_r.

    Its pose's gradient needs g, which is known only at the end, and is linear in it:
    a (Σ p Wᵀ (slope - grad_r pull) + g Σ p Wᵀ pull). One walk finds both sums.
    """
    position, sample, kind, child, real = _own_children(B, S)
    pose, log_total = read_pose(poses, child, S), tl.load(log_totals + child)
    direct, pulls = [tl.zeros_like(each) for each in pose], [tl.zeros_like(each) for each in pose]
    grad_activation = tl.zeros_like(log_total)
    for view in range(S.OFFSETS):
        window = tl.load(viewers + position * S.OFFSETS + view)
        if window >= 0:
            n = sample * S.Q + window
            for j in range(S.J):
                matrices = weight + tl.cast(view * S.J + j, tl.int64) * (S.D * S.K * S.T)
                matrix = read_matrix(matrices + kind, S.T, S)
                offset, pull, logit = fit(pose, matrix, read_parent(gaussians, n, j, S))
                grad_r, slope = differentiate(offset, read_parent(grad_moments, n, j, S))
                p = share_of(logit, log_total)
                grad_activation += p * grad_r
                if gaussians is not None:
                    slope -= grad_r * pull
                    pulls = add_products(pulls, p * pull, matrix, 1)
                direct = add_products(direct, p * slope, matrix, 1)
    tl.store(grad_activations + child, grad_activation, real)
    row, activation = tl.arange(0, S.RB)[:, None, None], tl.load(activations + child)
    rows = grad_poses + child * (S.R * S.K) + row * S.K
    for k in tl.static_range(S.K):
        store_lanes(
            rows + k, activation * (direct[k] + grad_activation * pulls[k]), real & (row < S.R)
        )


@_kernel
def weight_gradients(
    partial: tl.tensor,
    children: tl.tuple,
    weight: tl.tensor,
    gaussians: tl.tensor,
    grad_moments: tl.tensor,
    members: tl.tensor,
    uses: tl.tensor,
    length: tl.tensor,
    S: tl.constexpr,
) -> None:
    """A lane is a matrix, and sums its gradient over `length` of its uses.

    A program has few parent types and many child types, which share the parents that they read.
    """
    across: tl.constexpr = (S.J + S.JB - 1) // S.JB
    repeats: tl.constexpr = S.SLOTS // S.OFFSETS
    size: tl.constexpr = S.D * S.K * S.J
    lane, real = lanes(tl.program_id(0) // across, S.OFFSETS * S.T * S.JB, S)
    m, j, part = lane // S.JB, tl.program_id(0) % across * S.JB + lane % S.JB, tl.program_id(1)
    real, j = real & (j < S.J), tl.minimum(j, S.J - 1)
    matrix = read_matrix(weight + (m * size + j), S.J, S)
    totals = [tl.zeros_like(each) for each in matrix]
    for use in range(part * length, tl.minimum((part + 1) * length, uses)):
        n = tl.cast(use // repeats, tl.int64)
        slots = members + (use // repeats % S.Q * S.SLOTS + use % repeats * S.OFFSETS)
        gaussian, grad = read_parent(gaussians, n, j, S), read_parent(grad_moments, n, j, S)
        position = tl.load(slots + m // S.T)
        child = locate_child(n, position, m % S.T, S)
        pose = read_pose(children.poses, child, S)
        offset, pull, logit = fit(pose, matrix, gaussian)
        r = weigh(children, child, position, logit)
        grad_vote, _ = vote_gradients(children, child, r, offset, pull, gaussian, grad)
        totals = add_products(totals, grad_vote, pose, 0)
    d = tl.arange(0, S.DB)[None, :, None]
    own = partial + ((part.to(tl.int64) * (S.OFFSETS * S.T) + m) * size + j) + d * (S.K * S.J)
    for k in tl.static_range(S.K):
        store_lanes(own + k * S.J, totals[k], real & (d < S.D))
