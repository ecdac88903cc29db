"""EM routing's E step on the CPU, with one child's votes at a time recomputed in cache.

Each lane holds one parent type, in G vectors. Walking child by child lets all the windows that
see a child compete for it, in the same pass that adds up their moments. Arrays are as in
`fused.py`, with J padded to whole vectors.
"""

import math

import torch
from torch import Tensor

from capsnet.kernels.jit import Constant, launch
from capsnet.kernels.memory import empty
from capsnet.kernels.simd import (
    LANES,
)
from capsnet.routing.em_routing.cpu_kernels import add_gradients, add_moments
from capsnet.routing.em_routing.fused import Operands

_TASKS = 16
_WEIGHT_COPIES = 8


def forward(operands: Operands) -> tuple[Tensor, Tensor]:
    """The moments. The backward pass needs no denominators."""
    poses, _, weight, _, members, viewers, _ = operands
    samples, size = len(poses), poses.shape[2] * weight.shape[1]
    chunks = min(math.ceil(_TASKS / samples), poses.shape[1] // len(viewers))
    moments = empty(chunks, samples * len(members), 2 * size + 1, weight.shape[3])
    shared, scratch = _arguments(operands, moments[0])
    launch(add_moments, chunks * samples, moments, *shared, scratch=scratch)
    return moments.sum(0) if chunks > 1 else moments[0], torch.empty(0)


def backward(
    grad: Tensor, log_totals: Tensor, operands: Operands
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of poses, activations, weight and the Gaussians (empty if there are none)."""
    poses, activations, weight, gaussians, _, viewers, _ = operands
    copies = min(len(poses), _WEIGHT_COPIES)
    chunks = min(math.ceil(_TASKS / copies), poses.shape[1] // len(viewers))
    grad_poses, grad_activations = empty(*poses.shape), empty(*activations.shape)
    grad_weight = empty(copies, *weight.shape)
    grad_gaussians = empty(chunks, 0 if gaussians is None else len(grad), *grad.shape[1:])
    shared, scratch = _arguments(operands, grad)
    launch(
        add_gradients,
        chunks * copies,
        *(grad, grad_poses, grad_activations, grad_weight, grad_gaussians, *shared),
        Constant(poses.shape[2] * poses.shape[3]),
        scratch=[*scratch, (poses.shape[2] * poses.shape[3] + LANES, LANES)],
    )
    summed = torch.empty(0) if gaussians is None else grad_gaussians.sum(0)
    return grad_poses, grad_activations, grad_weight.sum(0), summed


def _arguments(
    operands: Operands, stand_in: Tensor
) -> tuple[tuple[object, ...], list[tuple[int, ...]]]:
    """What both kernels take."""
    poses, activations, weight, gaussians, _, viewers, parents = operands
    (_, dim, columns, lanes), rows, offsets = weight.shape, poses.shape[2], viewers.shape[1]
    spare_lanes = torch.zeros(lanes)
    spare_lanes[parents:] = -math.inf
    # For each child position, the parent position and offset of the windows that see it come first.
    views = torch.stack(viewers.sort(dim=1, descending=True, stable=True), 2)
    known = stand_in if gaussians is None else gaussians
    tensors = (poses, activations, weight, known, views, (viewers >= 0).sum(1), spare_lanes)
    sizes = map(Constant, (rows, dim, columns, rows * dim, lanes // LANES))
    return (*tensors, gaussians is None, *sizes), [
        (offsets, lanes * rows * dim),
        (2, offsets, lanes),
    ]
