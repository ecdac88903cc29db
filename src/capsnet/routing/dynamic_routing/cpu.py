"""Dynamic routing on the CPU, with one child's votes at a time recomputed in cache.

Each lane holds one sample. A round's logit is the vote dotted with the sum of the earlier rounds'
parents, here called the consensus, so all that the backward pass needs is each round's sums.
Poses are matrices of R rows, with R = 1 for vectors. Parent-sized arrays are [groups, R, J, D, 16].
"""

import math

import torch
from torch import Tensor

from capsnet.kernels.backend import LANES
from capsnet.kernels.jit import Constant, launch
from capsnet.kernels.lanes import from_lanes, to_lanes
from capsnet.kernels.memory import empty
from capsnet.routing.dynamic_routing.cpu_kernels import (
    COUPLINGS,
    GRADIENT_BLOCK,
    LOGIT_GRADIENTS,
    UNIFORM,
    vote_gradients,
    weighted_votes,
)
from capsnet.routing.squash import squash, squash_backward

_POSE_AXES = (1, 3)
_TASKS = 32


def forward(
    poses: Tensor, weight: Tensor, bias: Tensor, iterations: int, leaky: bool
) -> tuple[Tensor, Tensor]:
    """Parent poses [B, J, R * D], and each round's sums from before the squash."""
    children, weight = _children(poses, weight), weight.contiguous()
    offset = bias.unflatten(1, (-1, weight.shape[2])).transpose(0, 1).unsqueeze(3)
    sums = empty(iterations, len(children), *offset.shape[:3], LANES)
    consensus = torch.zeros_like(sums[0])
    for step in range(iterations):
        mode = UNIFORM if step == 0 else COUPLINGS
        torch.add(
            _sum_votes(children, weight, consensus, consensus, mode, leaky), offset, out=sums[step]
        )
        parents = squash(sums[step], _POSE_AXES)
        consensus += parents
    return from_lanes(parents.transpose(1, 2), len(poses)).flatten(2), sums


def backward(
    grad: Tensor, poses: Tensor, weight: Tensor, sums: Tensor, leaky: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of poses, weight and bias."""
    children, weight = _children(poses, weight), weight.contiguous()
    types, parents, dim, columns = weight.shape
    rows = children.shape[2]
    consensus, grad_sums = empty(*sums.shape).zero_(), empty(*sums.shape)
    for step in range(1, len(sums)):
        consensus[step] = consensus[step - 1] + squash(sums[step - 1], _POSE_AXES)

    grad_parents = to_lanes(grad.unflatten(2, (rows, dim)).transpose(1, 2))
    grad_consensus = torch.zeros_like(grad_parents)
    for step in reversed(range(len(sums))):
        grad_sums[step] = squash_backward(sums[step], grad_parents, _POSE_AXES)
        if step > 0:
            state = (consensus[step], grad_sums[step])
            grad_consensus += _sum_votes(children, weight, *state, LOGIT_GRADIENTS, leaky)
            grad_parents = grad_consensus

    grad_children, grad_weight = empty(*children.shape), empty(*weight.shape).zero_()
    launch(
        vote_gradients,
        types,
        *(children, weight, consensus, grad_sums, grad_children, grad_weight, leaky),
        *(Constant(rows), Constant(dim), Constant(columns)),
        scratch=[
            (rows, parents, dim, LANES),
            (len(sums), 2, parents, LANES),
            (GRADIENT_BLOCK, rows, parents, dim, LANES),
            (GRADIENT_BLOCK, rows, columns, LANES),
            (LANES * columns, LANES),
        ],
    )
    grad_bias = grad_sums.sum((0, 1, 5)).transpose(0, 1).flatten(1).contiguous()
    return from_lanes(grad_children, len(poses)).flatten(2), grad_weight, grad_bias


def _children(poses: Tensor, weight: Tensor) -> Tensor:
    return to_lanes(poses.unflatten(2, (-1, weight.shape[3])))


def _sum_votes(
    children: Tensor, weight: Tensor, consensus: Tensor, grad_sums: Tensor, mode: int, leaky: bool
) -> Tensor:
    groups, count, rows, columns, _ = children.shape
    _, parents, dim, _ = weight.shape
    chunks = min(math.ceil(_TASKS / groups), math.ceil(count / 64))
    partial = empty(chunks, *consensus.shape)
    launch(
        weighted_votes,
        chunks * groups,
        *(children, weight, consensus, grad_sums, partial, mode, leaky),
        *(Constant(rows), Constant(dim), Constant(columns)),
        scratch=[(2, rows, parents, dim, LANES), (2, parents, LANES)],
    )
    return partial.sum(0)
