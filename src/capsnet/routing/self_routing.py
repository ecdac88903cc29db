"""Self-routing (Hahn, Pyeon and Kim 2019): each child picks its parents from its own pose."""

import math

import torch
from torch import Tensor, nn

from capsnet.kernels.backend import Backend
from capsnet.routing.algorithm import Capsules, LayerShape, Routing, register
from capsnet.routing.connectivity import Connectivity
from capsnet.routing.votes import sum_votes

_TINY = 1e-6


@register("self")
class SelfRouting(Routing):
    """A parent's pose is the mean of its votes, and its activation is its share of the children."""

    uses_activations = True

    def __init__(self, shape: LayerShape, *, backend: Backend = "auto") -> None:
        super().__init__(shape, backend=backend)
        size = (shape.matrices, shape.child_dim, shape.parents)
        self.router = nn.Parameter(torch.randn(size) / math.sqrt(shape.child_dim))

    def route(
        self,
        poses: Tensor,
        activations: Tensor,
        weight: Tensor,
        connectivity: Connectivity,
        return_couplings: bool,
    ) -> Capsules:
        poses, activations = connectivity.gather(poses), connectivity.gather(activations)
        # Coordinate addition appends a column to each row, which is for the votes alone.
        rows = poses.unflatten(2, (-1, weight.shape[3]))
        own = rows[..., : self.router.shape[1] // rows.shape[2]].flatten(2)
        by_type = own.unflatten(1, (-1, len(self.router)))
        couplings = torch.einsum("nptk,tkj->nptj", by_type, self.router).flatten(1, 2).softmax(2)
        shares = couplings * activations.unsqueeze(2)
        mass = shares.sum(1)
        parents = sum_votes(poses, weight, shares) / (mass.unsqueeze(2) + _TINY)
        return Capsules(parents, mass / (mass.sum(1, keepdim=True) + _TINY), couplings[None])
