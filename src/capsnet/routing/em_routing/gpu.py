"""EM routing on a GPU, with each vote recomputed in the registers of the thread that needs it.

Sums over the votes run three ways: for each child, for each parent and for each matrix. Each way
has a kernel in which a thread owns one such sum, so threads exchange nothing. Only one number for
each child passes between the kernels: the log of its softmax's denominator, and in the backward
pass the gradient of its activation. Arrays are as in `fused.py`.
"""

import math

import torch
from torch import Tensor

from capsnet.kernels.gpu import THREADS, add_parts, block, launch, split
from capsnet.routing.em_routing import gpu_kernels as kernels
from capsnet.routing.em_routing.fused import Operands
from capsnet.routing.em_routing.gpu_votes import Children, Sizes

_PROGRAMS = 2048
# What one thread's registers hold: a vote of this size, and a matrix of twice as many entries.
_VOTE = 16
# With more parent types in a program that owns matrices, their Gaussians would flood the cache.
_SHARED_PARENTS = 16


def forward(operands: Operands) -> tuple[Tensor, Tensor]:
    """The moments, and each child's log denominator."""
    poses, activations, weight, gaussians, members, viewers, _ = operands
    sizes, log_totals = _sizes(poses, weight, members, viewers), torch.empty_like(activations)
    by_type = None if gaussians is None else _types_last(weight, sizes)
    arguments = (log_totals, poses, by_type, gaussians, viewers, len(poses), sizes)
    launch(kernels.normalise, _child_grid(poses, sizes), *arguments)
    children = Children(poses, activations, log_totals, None)
    return _sum_for_parents(children, weight, gaussians, None, members, sizes), log_totals


def backward(
    grad: Tensor, log_totals: Tensor, operands: Operands
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of poses, activations, weight and the Gaussians (empty if there are none)."""
    poses, activations, weight, gaussians, members, viewers, parents = operands
    sizes = _sizes(poses, weight, members, viewers)
    grad_poses, grad_activations = torch.empty_like(poses), torch.empty_like(activations)
    launch(
        kernels.child_gradients,
        _child_grid(poses, sizes),
        *(grad_poses, grad_activations, poses, activations, log_totals),
        *(_types_last(weight, sizes), gaussians, grad, viewers, len(poses), sizes),
    )
    children = Children(poses, activations, log_totals, grad_activations)

    programs = math.ceil(len(weight) * sizes.JB / sizes.LANES) * math.ceil(parents / sizes.JB)
    uses = len(grad) * sizes.SLOTS // sizes.OFFSETS
    parts, length = split(uses, programs, _PROGRAMS, least=16)
    partial = weight.new_empty(parts, *weight.shape)
    arguments = (children, weight, gaussians, grad, members, uses, length, sizes)
    launch(kernels.weight_gradients, (programs, parts), partial, *arguments)

    grad_gaussians = grad.new_empty(0)
    if gaussians is not None:
        grad_gaussians = _sum_for_parents(children, weight, gaussians, grad, members, sizes)
    return grad_poses, grad_activations, add_parts(partial), grad_gaussians


def _sum_for_parents(
    children: Children,
    weight: Tensor,
    gaussians: Tensor | None,
    grad: Tensor | None,
    members: Tensor,
    sizes: Sizes,
) -> Tensor:
    windows = len(children.poses) * sizes.Q
    programs = math.ceil(windows * sizes.J / sizes.LANES)
    parts, length = split(sizes.SLOTS * sizes.T, programs, _PROGRAMS, least=16)
    partial = weight.new_empty(parts, windows, 2 * sizes.R * sizes.D + 1, sizes.J)
    arguments = (children, weight, gaussians, grad, members, windows, length, sizes)
    launch(kernels.sum_for_parents, (programs, parts), partial, *arguments)
    return add_parts(partial)


def _sizes(poses: Tensor, weight: Tensor, members: Tensor, viewers: Tensor) -> Sizes:
    (_, dim, columns, parents), rows = weight.shape, poses.shape[2]
    # With fewer lanes than threads, Triton spreads each lane's larger vote over several threads.
    threads_a_lane = block(math.ceil(block(dim) * max(block(rows), columns / 2) / _VOTE))
    lanes = THREADS // threads_a_lane
    (positions, offsets), (windows, slots) = viewers.shape, members.shape
    layer = (positions, offsets, windows, slots, poses.shape[1] // positions, parents)
    tiles = (block(rows), block(dim), min(block(parents), _SHARED_PARENTS, lanes), lanes)
    return Sizes(*layer, rows, dim, columns, *tiles)


def _child_grid(poses: Tensor, sizes: Sizes) -> tuple[int]:
    return (math.ceil(len(poses) * sizes.T / sizes.LANES) * sizes.P,)


def _types_last(weight: Tensor, sizes: Sizes) -> Tensor:
    """[offsets, J, D, K, T], so that neighbouring children read neighbouring numbers."""
    return weight.unflatten(0, (-1, sizes.T)).transpose(1, 4).contiguous()
