"""The kernels of EM routing's E step. `cpu.py` describes their arrays and plans their tasks."""

import numpy as np

from capsnet.kernels.jit import claim, kernel, piece
from capsnet.kernels.matrices import copy, fill
from capsnet.kernels.simd import (
    LANES,
    Pointer,
    Vector,
    at,
    broadcast,
    exp,
    fma,
    largest,
    load,
    maximum,
    registers,
    store,
    sum_each,
    total,
)


@kernel
def add_moments(
    queue: int,
    moments: np.ndarray,
    poses: np.ndarray,
    activations: np.ndarray,
    weight: np.ndarray,
    gaussians: np.ndarray,
    views: np.ndarray,
    view_counts: np.ndarray,
    spare_lanes: np.ndarray,
    uniform: bool,
    R: int,
    D: int,
    K: int,
    E: int,
    G: int,
    offsets: np.ndarray,
    shares: np.ndarray,
) -> None:
    chunks, types, Q = len(moments), poses.shape[1] // len(views), len(gaussians) // len(poses)
    spare = at(spare_lanes, 0)
    for task in claim(queue):
        sample, chunk = divmod(task, chunks)
        low, high = chunk * types // chunks, (chunk + 1) * types // chunks
        fill(at(moments, chunk, sample * Q), Q * (2 * E + 1) * G, 0.0)
        for position, rank in np.ndindex(len(views), high - low):
            child, seen = position * types + low + rank, view_counts[position]
            pose = at(poses, sample, child)
            for view in range(seen):
                parent = at(gaussians, sample * Q + views[position, view, 0])
                matrices = at(weight, views[position, view, 1] * types + low + rank)
                out = (at(offsets, view), at(shares, 0, view))
                _fit(out, pose, matrices, parent, spare, uniform, R, D, K, E, G)
            scale = _exponentiate(at(shares, 0), seen * G) * activations[sample, child]
            for view in range(seen):
                sums = at(moments, chunk, sample * Q + views[position, view, 0])
                _accumulate(sums, at(offsets, view), at(shares, 0, view), scale, E, G)


@kernel
def add_gradients(
    queue: int,
    grad: np.ndarray,
    grad_poses: np.ndarray,
    grad_activations: np.ndarray,
    grad_weight: np.ndarray,
    grad_gaussians: np.ndarray,
    poses: np.ndarray,
    activations: np.ndarray,
    weight: np.ndarray,
    gaussians: np.ndarray,
    views: np.ndarray,
    view_counts: np.ndarray,
    spare_lanes: np.ndarray,
    uniform: bool,
    R: int,
    D: int,
    K: int,
    E: int,
    G: int,
    POSE: int,
    offsets: np.ndarray,
    shares: np.ndarray,
    pose_room: np.ndarray,
) -> None:
    """A task is some samples and some child types, and adds into its own part of each result."""
    copies, chunks, samples = len(grad_weight), len(grad_gaussians), len(poses)
    types, Q = poses.shape[1] // len(views), len(grad) // samples
    grad_pose, spare = at(pose_room, 0), at(spare_lanes, 0)
    for task in claim(queue):
        own, chunk = divmod(task, chunks)
        low, high = chunk * types // chunks, (chunk + 1) * types // chunks
        for first in range(low, len(weight), types):
            fill(at(grad_weight, own, first), (high - low) * D * K * G, 0.0)
        for sample in range(own * samples // copies, (own + 1) * samples // copies):
            if not uniform:
                fill(at(grad_gaussians, chunk, sample * Q), Q * (2 * E + 1) * G, 0.0)
            for position, rank in np.ndindex(len(views), high - low):
                child, seen = position * types + low + rank, view_counts[position]
                pose = at(poses, sample, child)
                for view in range(seen):
                    n = sample * Q + views[position, view, 0]
                    matrices = at(weight, views[position, view, 1] * types + low + rank)
                    out = (at(offsets, view), at(shares, 0, view))
                    _fit(out, pose, matrices, at(gaussians, n), spare, uniform, R, D, K, E, G)
                    _grad_of_r(at(shares, 1, view), at(offsets, view), at(grad, n), E, G)
                scale = _exponentiate(at(shares, 0), seen * G)
                grad_activation = _dot(at(shares, 0), at(shares, 1), seen * G) * scale
                grad_activations[sample, child] = grad_activation

                fill(grad_pose, POSE, 0.0)
                for view, g in np.ndindex(seen, G):
                    n, lane = sample * Q + views[position, view, 0], g * LANES
                    m = views[position, view, 1] * types + low + rank
                    r = load(at(shares, 0, view), g) * (scale * activations[sample, child])
                    grad_logit = r * (load(at(shares, 1, view), g) - grad_activation)
                    offset, grad_sums = at(offsets, view, E * lane), at(grad, n, 0, lane)
                    parent = (at(gaussians, n, 0, lane), at(grad_gaussians, chunk, n, 0, lane))
                    _grad_of_offsets(offset, r, grad_logit, grad_sums, parent, uniform, E, G)
                    matrix = (at(weight, m, 0, 0, lane), at(grad_weight, own, m, 0, 0, lane))
                    _unvote(grad_pose, offset, pose, matrix, R, D, K, G, POSE)
                _sum_lanes(at(grad_poses, sample, child), grad_pose, POSE)


@piece
def _add(out: Pointer, index: int, value: Vector) -> None:
    store(out, index, load(out, index) + value)


@piece
def _dot(a: Pointer, b: Pointer, vectors: int) -> np.float32:
    sums = broadcast(0.0)
    for n in range(vectors):
        sums = fma(load(a, n), load(b, n), sums)
    return total(sums)


@piece
def _sum_lanes(out: Pointer, vectors: Pointer, count: int) -> None:
    for start in range(0, count, LANES):
        store(vectors, start, sum_each(vectors + start * LANES))
        for n in range(min(LANES, count - start)):
            out[start + n] = vectors[start * LANES + n]


@piece
def _accumulate(
    sums: Pointer, offsets: Pointer, shares: Pointer, scale: float, E: int, G: int
) -> None:
    """Add r, r * offset and r * offset² to a parent's moments."""
    for g in range(G):
        r = load(shares, g) * scale
        _add(sums, 2 * E * G + g, r)
        for e in range(E):
            offset, second = load(offsets, g * E + e), (E + e) * G + g
            _add(sums, e * G + g, r * offset)
            store(sums, second, fma(r * offset, offset, load(sums, second)))


@piece
def _fit(
    out: tuple[Pointer, Pointer],
    pose: Pointer,
    matrices: Pointer,
    parent: Pointer,
    spare_lanes: Pointer,
    uniform: bool,
    R: int,
    D: int,
    K: int,
    E: int,
    G: int,
) -> None:
    """Each vote's offset from its parent's mean, and its log density under that parent."""
    (offsets, logits), vote = out, registers(E)
    for g in range(G):
        fill(vote, E, 0.0)
        for k in range(K):
            for d in range(D):
                entry = load(matrices, (d * K + k) * G + g)
                for row in range(R):
                    store(vote, row * D + d, fma(entry, pose[row * K + k], load(vote, row * D + d)))
        logit = load(spare_lanes, g)
        if not uniform:
            distance, other = broadcast(0.0), broadcast(0.0)  # Two chains hide the latency of one.
            for e in range(E):
                offset = load(vote, e) - load(parent, e * G + g)
                store(vote, e, offset)
                distance, other = (
                    other,
                    fma(offset * offset, load(parent, (E + e) * G + g), distance),
                )
            logit += fma(distance + other, -0.5, load(parent, 2 * E * G + g))
        copy(offsets + g * E * LANES, vote, E)
        store(logits, g, logit)


@piece
def _exponentiate(logits: Pointer, vectors: int) -> np.float32:
    """A softmax over all lanes of all vectors, but for the factor that it returns."""
    if vectors == 0:
        return np.float32(0)
    peaks, sums = load(logits, 0), broadcast(0.0)
    for n in range(1, vectors):
        peaks = maximum(load(logits, n), peaks)
    peak = largest(peaks)
    for n in range(vectors):
        store(logits, n, exp(load(logits, n) - peak))
        sums += load(logits, n)
    return np.float32(1) / total(sums)


@piece
def _grad_of_r(out: Pointer, offsets: Pointer, grad: Pointer, E: int, G: int) -> None:
    for g in range(G):
        result, other = load(grad, 2 * E * G + g), broadcast(0.0)
        for e in range(E):
            offset = load(offsets, g * E + e)
            slope = fma(offset, load(grad, (E + e) * G + g), load(grad, e * G + g))
            result, other = other, fma(offset, slope, result)
        store(out, g, result + other)


@piece
def _grad_of_offsets(
    offsets: Pointer,
    r: Vector,
    grad_logit: Vector,
    grad: Pointer,
    parent_and_grad: tuple[Pointer, Pointer],
    uniform: bool,
    E: int,
    G: int,
) -> None:
    """Replace `offsets` with their gradient, and add to the gradient of the parent's Gaussian."""
    parent, grad_parent = parent_and_grad
    if uniform:
        for e in range(E):
            doubled = load(offsets, e) * 2.0
            store(offsets, e, r * fma(doubled, load(grad, (E + e) * G), load(grad, e * G)))
        return
    _add(grad_parent, 2 * E * G, grad_logit)
    for e in range(E):
        offset = load(offsets, e)
        pull = offset * (0.0 - grad_logit)
        result = r * fma(offset + offset, load(grad, (E + e) * G), load(grad, e * G))
        result = fma(pull, load(parent, (E + e) * G), result)
        store(offsets, e, result)
        store(grad_parent, e * G, load(grad_parent, e * G) - result)
        store(grad_parent, (E + e) * G, fma(pull, offset * 0.5, load(grad_parent, (E + e) * G)))


@piece
def _unvote(
    grad_pose: Pointer,
    grad_vote: Pointer,
    pose: Pointer,
    matrices_and_grad: tuple[Pointer, Pointer],
    R: int,
    D: int,
    K: int,
    G: int,
    POSE: int,
) -> None:
    """Add a vote's gradient to those of its pose, still lane by lane, and its matrices."""
    (matrices, grad_matrices), totals, column = matrices_and_grad, registers(POSE), registers(R)
    copy(totals, grad_pose, POSE)
    for d in range(D):
        for row in range(R):
            store(column, row, load(grad_vote, row * D + d))
        for k in range(K):
            entry, grad_entry = (
                load(matrices, (d * K + k) * G),
                load(grad_matrices, (d * K + k) * G),
            )
            for row in range(R):
                store(totals, row * K + k, fma(load(column, row), entry, load(totals, row * K + k)))
                grad_entry = fma(load(column, row), pose[row * K + k], grad_entry)
            store(grad_matrices, (d * K + k) * G, grad_entry)
    copy(grad_pose, totals, POSE)
