"""The kernels of dynamic routing. `cpu.py` describes their arrays and plans their tasks."""

import numpy as np

from capsnet.kernels.jit import claim, kernel, piece
from capsnet.kernels.matrices import copy, fill
from capsnet.kernels.simd import (
    LANES,
    Pointer,
    at,
    broadcast,
    exp,
    fma,
    load,
    maximum,
    registers,
    store,
    sum_each,
)

# What each vote is multiplied by in a sum over the children.
UNIFORM, COUPLINGS, LOGIT_GRADIENTS = range(3)
# Gradients of this many votes are added lane by lane before the costly sum across lanes.
GRADIENT_BLOCK = 8


@kernel
def weighted_votes(
    queue: int,
    children: np.ndarray,
    weight: np.ndarray,
    consensus: np.ndarray,
    grad_sums: np.ndarray,
    partial: np.ndarray,
    mode: int,
    leaky: bool,
    R: int,
    D: int,
    K: int,
    vote_room: np.ndarray,
    factor_room: np.ndarray,
) -> None:
    chunks, count, (types, J) = len(partial), children.shape[1], weight.shape[:2]
    votes, total = at(vote_room, 0), at(vote_room, 1)
    couplings, grad_logits = at(factor_room, 0), at(factor_room, 1)
    factors = grad_logits if mode == LOGIT_GRADIENTS else couplings
    fill(couplings, J, 1 / (J + leaky))
    for task in claim(queue):
        chunk, group = divmod(task, len(children))
        fill(total, R * J * D, 0.0)
        for child in range(chunk * count // chunks, (chunk + 1) * count // chunks):
            _vote(votes, at(children, group, child), at(weight, child % types), R, J, D, K)
            if mode != UNIFORM:
                _agree(couplings, votes, at(consensus, group), R, J, D)
                _softmax(couplings, J, leaky)
            if mode == LOGIT_GRADIENTS:
                _agree(grad_logits, votes, at(grad_sums, group), R, J, D)
                _softmax_backward(grad_logits, couplings, J)
            for row in range(R):
                for j in range(J):
                    start = (row * J + j) * D * LANES
                    _add_scaled(total + start, factors + j * LANES, votes + start, D)
        copy(at(partial, chunk, group), total, R * J * D)


@kernel
def vote_gradients(
    queue: int,
    children: np.ndarray,
    weight: np.ndarray,
    consensus: np.ndarray,
    grad_sums: np.ndarray,
    grad_children: np.ndarray,
    grad_weight: np.ndarray,
    leaky: bool,
    R: int,
    D: int,
    K: int,
    vote_room: np.ndarray,
    factors: np.ndarray,
    grad_votes: np.ndarray,
    held_poses: np.ndarray,
    product_room: np.ndarray,
) -> None:
    """A task is one set of matrices, so that no two threads add to the same gradient."""
    rounds, (types, J), votes = len(consensus), weight.shape[:2], at(vote_room, 0)
    uses = len(children) * (children.shape[1] // types)
    fill(at(factors, 0, 0), J, 1 / (J + leaky))
    for kind in claim(queue):
        matrices = at(weight, kind)
        for use in range(uses):
            group, position = divmod(use, children.shape[1] // types)
            child, held = position * types + kind, use % GRADIENT_BLOCK
            pose = at(held_poses, held)
            copy(pose, at(children, group, child), R * K)
            if rounds > 1:
                _vote(votes, pose, matrices, R, J, D, K)
            for step in range(1, rounds):
                couplings, grad_logits = at(factors, step, 0), at(factors, step, 1)
                _agree(couplings, votes, at(consensus, step, group), R, J, D)
                _softmax(couplings, J, leaky)
                _agree(grad_logits, votes, at(grad_sums, step, group), R, J, D)
                _softmax_backward(grad_logits, couplings, J)
            for row in range(R):
                grad_vote, grad_pose = registers(D), registers(K)
                fill(grad_pose, K, 0.0)
                for j in range(J):
                    fill(grad_vote, D, 0.0)
                    for step in range(rounds):
                        _add_scaled(
                            grad_vote,
                            at(factors, step, 0, j),
                            at(grad_sums, step, group, row, j),
                            D,
                        )
                        if step > 0:
                            _add_scaled(
                                grad_vote,
                                at(factors, step, 1, j),
                                at(consensus, step, group, row, j),
                                D,
                            )
                    copy(at(grad_votes, held, row, j), grad_vote, D)
                _unvote(grad_pose, at(grad_votes, held, row), matrices, J * D, K)
                copy(at(grad_children, group, child, row), grad_pose, K)
            if held == GRADIENT_BLOCK - 1 or use == uses - 1:
                lefts, rights, terms = at(grad_votes, 0), at(held_poses, 0), (held + 1) * R
                out, room = at(grad_weight, kind), at(product_room, 0)
                _add_outer_products(out, lefts, rights, terms, J * D, K, room)


@piece
def _vote(votes: Pointer, pose: Pointer, matrices: Pointer, R: int, J: int, D: int, K: int) -> None:
    """vote_j = W_j u"""
    vote = registers(D)
    for row in range(R):
        for j in range(J):
            fill(vote, D, 0.0)
            for k in range(K):
                entry = load(pose, row * K + k)
                for n in range(D):
                    store(vote, n, fma(entry, matrices[(j * D + n) * K + k], load(vote, n)))
            copy(votes + (row * J + j) * D * LANES, vote, D)


@piece
def _unvote(
    grad_pose: Pointer, grad_votes: Pointer, matrices: Pointer, outputs: int, K: int
) -> None:
    """grad_u += Wᵀ grad_vote, for all parents."""
    for n in range(outputs):
        grad = load(grad_votes, n)
        for k in range(K):
            store(grad_pose, k, fma(grad, matrices[n * K + k], load(grad_pose, k)))


@piece
def _agree(out: Pointer, votes: Pointer, vectors: Pointer, R: int, J: int, D: int) -> None:
    """out_j = vote_j · vector_j"""
    for j in range(J):
        total, other = broadcast(0.0), broadcast(0.0)  # Two chains hide the latency of one.
        for row in range(R):
            start = (row * J + j) * D
            for n in range(D):
                total, other = other, fma(load(votes, start + n), load(vectors, start + n), total)
        store(out, j, total + other)


@piece
def _softmax(logits: Pointer, J: int, leaky: bool) -> None:
    peak = broadcast(0.0) if leaky else load(logits, 0)
    for j in range(J):
        peak = maximum(load(logits, j), peak)
    total = exp(0.0 - peak) if leaky else broadcast(0.0)
    for j in range(J):
        store(logits, j, exp(load(logits, j) - peak))
        total += load(logits, j)
    scale = 1.0 / total
    for j in range(J):
        store(logits, j, load(logits, j) * scale)


@piece
def _softmax_backward(grad: Pointer, couplings: Pointer, J: int) -> None:
    mean = broadcast(0.0)
    for j in range(J):
        mean = fma(load(couplings, j), load(grad, j), mean)
    for j in range(J):
        store(grad, j, load(couplings, j) * (load(grad, j) - mean))


@piece
def _add_scaled(out: Pointer, factor: Pointer, vectors: Pointer, count: int) -> None:
    scale = load(factor, 0)
    for n in range(count):
        store(out, n, fma(scale, load(vectors, n), load(out, n)))


@piece
def _add_outer_products(
    out: Pointer, lefts: Pointer, rights: Pointer, terms: int, outputs: int, K: int, room: Pointer
) -> None:
    """out[n, k] += the sum of lefts[term, n] rights[term, k] over terms and lanes."""
    totals = registers(K)
    for start in range(0, outputs, LANES):
        count = min(LANES, outputs - start)
        for n in range(count):
            fill(totals, K, 0.0)
            for term in range(terms):
                _add_scaled(
                    totals,
                    lefts + (term * outputs + start + n) * LANES,
                    rights + term * K * LANES,
                    K,
                )
            copy(room + n * K * LANES, totals, K)
        target = out + start * K
        for block in range(K):
            sums = sum_each(room + block * LANES * LANES)
            if count == LANES:
                store(target, block, load(target, block) + sums)
            else:
                store(room, block, sums)
        if count < LANES:
            for n in range(count * K):
                target[n] += room[n]
