"""Attention routing (Mazzia, Salvetti and Chiaberge 2021): agreement in one pass."""

import math

import torch
from torch import Tensor, nn

from capsnet.kernels.backend import Backend
from capsnet.routing.algorithm import Capsules, LayerShape, Routing, register
from capsnet.routing.connectivity import Connectivity
from capsnet.routing.squash import lengths, squash
from capsnet.routing.votes import compute_votes


@register("attention")
class AttentionRouting(Routing):
    """A vote's logit is its agreement with all the votes for the same parent."""

    def __init__(self, shape: LayerShape, *, backend: Backend = "auto") -> None:
        super().__init__(shape, backend=backend)
        self.prior = nn.Parameter(torch.zeros(shape.matrices, shape.parents))

    def route(
        self,
        poses: Tensor,
        activations: Tensor,
        weight: Tensor,
        connectivity: Connectivity,
        return_couplings: bool,
    ) -> Capsules:
        votes = compute_votes(connectivity.gather(poses), weight)
        logits = (votes * votes.sum(1, keepdim=True)).sum(3) / math.sqrt(votes.shape[3])
        couplings = logits.softmax(2)
        shares = (couplings.unflatten(1, (-1, len(self.prior))) + self.prior).flatten(1, 2)
        parents = squash((shares.unsqueeze(3) * votes).sum(1))
        return Capsules(parents, lengths(parents), couplings[None])
