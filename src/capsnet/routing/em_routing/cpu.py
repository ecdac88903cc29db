"""EM routing's E step on the CPU, with one child's votes at a time recomputed in cache.

Each lane holds one parent type, in G vectors. Walking child by child lets all the windows that
see a child compete for it, in the same pass that adds up their moments. Poses are
[B, P * T, R, K], weights [offsets * T, D, K, lanes], and E = R * D is the size of a vote.
Gaussians, moments and their gradients are [B * Q, 2 * E + 1, lanes]: mean or first moment, then
precision or second moment, then log scale or mass.
"""

import math

import numpy as np
import torch
from torch import Tensor

from capsnet.kernels.jit import Constant, claim, kernel, launch, piece
from capsnet.kernels.matrices import copy, fill
from capsnet.kernels.memory import empty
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

_TASKS = 16
_WEIGHT_COPIES = 8


def forward(
    poses: Tensor,
    activations: Tensor,
    weight: Tensor,
    gaussians: Tensor | None,
    viewers: Tensor,
    parent_positions: int,
    parents: int,
) -> Tensor:
    samples, size = len(poses), poses.shape[2] * weight.shape[1]
    chunks = min(math.ceil(_TASKS / samples), poses.shape[1] // len(viewers))
    moments = empty(chunks, samples * parent_positions, 2 * size + 1, weight.shape[3])
    shared, scratch = _operands(poses, activations, weight, gaussians, moments[0], viewers, parents)
    launch(_add_moments, chunks * samples, moments, *shared, scratch=scratch)
    return moments.sum(0) if chunks > 1 else moments[0]


def backward(
    grad: Tensor,
    poses: Tensor,
    activations: Tensor,
    weight: Tensor,
    gaussians: Tensor | None,
    viewers: Tensor,
    parents: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of poses, activations, weight and the Gaussians (empty if there are none)."""
    copies = min(len(poses), _WEIGHT_COPIES)
    chunks = min(math.ceil(_TASKS / copies), poses.shape[1] // len(viewers))
    grad_poses, grad_activations = empty(*poses.shape), empty(*activations.shape)
    grad_weight = empty(copies, *weight.shape)
    grad_gaussians = empty(chunks, 0 if gaussians is None else len(grad), *grad.shape[1:])
    shared, scratch = _operands(poses, activations, weight, gaussians, grad, viewers, parents)
    launch(
        _add_gradients,
        chunks * copies,
        *(grad, grad_poses, grad_activations, grad_weight, grad_gaussians, *shared),
        Constant(poses.shape[2] * poses.shape[3]),
        scratch=[*scratch, (poses.shape[2] * poses.shape[3] + LANES, LANES)],
    )
    summed = torch.empty(0) if gaussians is None else grad_gaussians.sum(0)
    return grad_poses, grad_activations, grad_weight.sum(0), summed


def _operands(
    poses: Tensor,
    activations: Tensor,
    weight: Tensor,
    gaussians: Tensor | None,
    stand_in: Tensor,
    viewers: Tensor,
    parents: int,
) -> tuple[tuple[object, ...], list[tuple[int, ...]]]:
    """What both kernels take."""
    (_, dim, columns, lanes), rows, offsets = weight.shape, poses.shape[2], viewers.shape[1]
    spare_lanes = torch.zeros(lanes)
    spare_lanes[parents:] = -math.inf
    uniform = gaussians is None
    tensors = (poses, activations, weight, stand_in if uniform else gaussians, viewers, spare_lanes)
    sizes = map(Constant, (rows, dim, columns, rows * dim, lanes // LANES))
    return (*tensors, uniform, *sizes), [(offsets, lanes * rows * dim), (2, offsets, lanes)]


@kernel
def _add_moments(
    queue: int,
    moments: np.ndarray,
    poses: np.ndarray,
    activations: np.ndarray,
    weight: np.ndarray,
    gaussians: np.ndarray,
    viewers: np.ndarray,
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
    chunks, types, Q = len(moments), poses.shape[1] // len(viewers), len(gaussians) // len(poses)
    for task in claim(queue):
        sample, chunk = divmod(task, chunks)
        fill(at(moments, chunk, sample * Q), Q * (2 * E + 1) * G, 0.0)
        for position in range(len(viewers)):
            for kind in range(chunk * types // chunks, (chunk + 1) * types // chunks):
                child, seen = position * types + kind, 0
                for slot in range(viewers.shape[1]):
                    if viewers[position, slot] < 0:
                        continue
                    parent = at(gaussians, sample * Q + viewers[position, slot])
                    pose, matrices = at(poses, sample, child), at(weight, slot * types + kind)
                    out = (at(offsets, seen), at(shares, 0, seen))
                    _fit(out, pose, matrices, parent, at(spare_lanes, 0), uniform, R, D, K, E, G)
                    seen += 1
                scale = _exponentiate(at(shares, 0), seen * G) * activations[sample, child]
                seen = 0
                for slot in range(viewers.shape[1]):
                    if viewers[position, slot] < 0:
                        continue
                    sums = at(moments, chunk, sample * Q + viewers[position, slot])
                    for g in range(G):
                        r, offset = load(at(shares, 0, seen), g) * scale, at(offsets, seen)
                        _add(sums, 2 * E * G + g, r)
                        for e in range(E):
                            value = load(offset, g * E + e)
                            _add(sums, e * G + g, r * value)
                            slot_of_second = (E + e) * G + g
                            store(
                                sums,
                                slot_of_second,
                                fma(r * value, value, load(sums, slot_of_second)),
                            )
                    seen += 1


@kernel
def _add_gradients(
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
    viewers: np.ndarray,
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
    types, Q, grad_pose = poses.shape[1] // len(viewers), len(grad) // samples, at(pose_room, 0)
    for task in claim(queue):
        own, chunk = divmod(task, chunks)
        low, high = chunk * types // chunks, (chunk + 1) * types // chunks
        for slot in range(viewers.shape[1]):
            fill(at(grad_weight, own, slot * types + low), (high - low) * D * K * G, 0.0)
        for sample in range(own * samples // copies, (own + 1) * samples // copies):
            if not uniform:
                fill(at(grad_gaussians, chunk, sample * Q), Q * (2 * E + 1) * G, 0.0)
            for position, rank in np.ndindex(len(viewers), high - low):
                kind, seen = low + rank, 0
                child = position * types + kind
                pose, activation = at(poses, sample, child), activations[sample, child]
                for slot in range(viewers.shape[1]):
                    if viewers[position, slot] < 0:
                        continue
                    n, matrices = (
                        sample * Q + viewers[position, slot],
                        at(weight, slot * types + kind),
                    )
                    out = (at(offsets, seen), at(shares, 0, seen))
                    _fit(
                        out,
                        pose,
                        matrices,
                        at(gaussians, n),
                        at(spare_lanes, 0),
                        uniform,
                        R,
                        D,
                        K,
                        E,
                        G,
                    )
                    _grad_of_r(at(shares, 1, seen), at(offsets, seen), at(grad, n), E, G)
                    seen += 1
                scale, mean_grad = _exponentiate(at(shares, 0), seen * G), broadcast(0.0)
                for g in range(seen * G):
                    mean_grad = fma(load(at(shares, 0), g), load(at(shares, 1), g), mean_grad)
                grad_activation = total(mean_grad) * scale
                grad_activations[sample, child] = grad_activation
                fill(grad_pose, POSE, 0.0)
                seen = 0
                for slot in range(viewers.shape[1]):
                    if viewers[position, slot] < 0:
                        continue
                    n, matrix = sample * Q + viewers[position, slot], slot * types + kind
                    for g in range(G):
                        r = load(at(shares, 0, seen), g) * (scale * activation)
                        grad_logit = r * (load(at(shares, 1, seen), g) - grad_activation)
                        offset, lane = at(offsets, seen, g * E * LANES), g * LANES
                        parent = (at(gaussians, n, 0, lane), at(grad_gaussians, chunk, n, 0, lane))
                        _grad_of_offsets(
                            offset, r, grad_logit, at(grad, n, 0, lane), parent, uniform, E, G
                        )
                        matrices = (
                            at(weight, matrix, 0, 0, lane),
                            at(grad_weight, own, matrix, 0, 0, lane),
                        )
                        _unvote(grad_pose, offset, pose, matrices, R, D, K, G, POSE)
                    seen += 1
                for start in range(0, POSE, LANES):
                    store(grad_pose, start, sum_each(grad_pose + start * LANES))
                    for entry in range(min(LANES, POSE - start)):
                        at(grad_poses, sample, child)[start + entry] = grad_pose[
                            start * LANES + entry
                        ]


@piece
def _add(out: Pointer, index: int, value: Vector) -> None:
    store(out, index, load(out, index) + value)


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
def _exponentiate(logits: Pointer, vectors: int) -> float:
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
