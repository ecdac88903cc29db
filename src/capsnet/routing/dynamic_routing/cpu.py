"""Dynamic routing's passes on the CPU, with one child's votes at a time recomputed in cache.

Each lane holds one sample. Poses are matrices of R rows, with R = 1 for vectors. Parent-sized
arrays are [groups, R, J, D, 16].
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


class Passes:
    """See `rounds.Passes`."""

    def __init__(self, poses: Tensor, weight: Tensor, iterations: int, leaky: bool) -> None:
        _, parents, dim, columns = weight.shape
        self.children = to_lanes(poses.unflatten(2, (-1, columns)))
        self.weight, self.leaky, self.samples = weight.contiguous(), leaky, len(poses)
        self.rows, self.iterations = poses.shape[2] // columns, iterations
        self.pose_sizes = (Constant(self.rows), Constant(dim), Constant(columns))
        self.group_shape = (self.rows, parents, dim, LANES)

    def empty(self, *leading: int) -> Tensor:
        return empty(*leading, len(self.children), *self.group_shape)

    def arrange(self, parents: Tensor) -> Tensor:
        return to_lanes(parents.unflatten(2, (self.rows, -1)).transpose(1, 2))

    def restore(self, parents: Tensor) -> Tensor:
        return from_lanes(parents.transpose(1, 2), self.samples).flatten(2)

    def spread_bias(self, bias: Tensor) -> Tensor:
        return bias.unflatten(1, (self.rows, -1)).transpose(0, 1).unsqueeze(3)

    def squash(self, sums: Tensor) -> Tensor:
        return squash(sums, _POSE_AXES)

    def squash_backward(self, sums: Tensor, grad: Tensor) -> Tensor:
        return squash_backward(sums, grad, _POSE_AXES)

    def sum_votes(self, consensus: Tensor | None) -> Tensor:
        known = self.empty() if consensus is None else consensus
        return self._weighted_votes(known, known, UNIFORM if consensus is None else COUPLINGS)

    def grad_of_consensus(self, consensus: Tensor, grad_sums: Tensor) -> Tensor:
        return self._weighted_votes(consensus, grad_sums, LOGIT_GRADIENTS)

    def gradients(self, consensus: list[Tensor], grad_sums: list[Tensor]) -> tuple[Tensor, Tensor]:
        types, parents, _, columns = self.weight.shape
        state = torch.stack([self.empty(), *consensus]), torch.stack(grad_sums)
        grad_children, grad_weight = empty(*self.children.shape), empty(*self.weight.shape).zero_()
        launch(
            vote_gradients,
            types,
            *(self.children, self.weight, *state, grad_children, grad_weight, self.leaky),
            *self.pose_sizes,
            scratch=[
                self.group_shape,
                (self.iterations, 2, parents, LANES),
                (GRADIENT_BLOCK, *self.group_shape),
                (GRADIENT_BLOCK, self.rows, columns, LANES),
                (LANES * columns, LANES),
            ],
        )
        return from_lanes(grad_children, self.samples).flatten(2), grad_weight

    def _weighted_votes(self, consensus: Tensor, grad_sums: Tensor, mode: int) -> Tensor:
        groups, count = self.children.shape[:2]
        chunks = min(math.ceil(_TASKS / groups), math.ceil(count / 64))
        partial = self.empty(chunks)
        launch(
            weighted_votes,
            chunks * groups,
            *(self.children, self.weight, consensus, grad_sums, partial, mode, self.leaky),
            *self.pose_sizes,
            scratch=[(2, *self.group_shape), (2, self.weight.shape[1], LANES)],
        )
        return partial.sum(0)
