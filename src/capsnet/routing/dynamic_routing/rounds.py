"""The rounds of dynamic routing, for the kernels of any device.

A round's logit is the vote dotted with the sum of the earlier rounds' parents, here called the
consensus. So all that the backward pass needs is each round's sums, from before the squash, and
its consensus.
"""

from typing import Protocol

import torch
from torch import Tensor


class Passes(Protocol):
    """A device's passes over the votes. It lays out parent-sized arrays as suits it.

    It is made from poses, weight, the number of rounds and `leaky`, for one pass, forward or back.
    """

    def empty(self, *leading: int) -> Tensor:
        """Room for parent-sized arrays."""

    def arrange(self, parents: Tensor) -> Tensor:
        """[B, J, D] to the device's layout."""

    def restore(self, parents: Tensor) -> Tensor:
        """The device's layout to [B, J, D]."""

    def spread_bias(self, bias: Tensor) -> Tensor:
        """[J, D] to what can be added to a parent-sized array."""

    def squash(self, sums: Tensor) -> Tensor: ...

    def squash_backward(self, sums: Tensor, grad: Tensor) -> Tensor: ...

    def sum_votes(self, consensus: Tensor | None) -> Tensor:
        """Each parent's votes, weighted by their couplings. Without a consensus, uniform ones."""

    def grad_of_consensus(self, consensus: Tensor, grad_sums: Tensor) -> Tensor:
        """Each parent's votes, weighted by the gradients of their logits in one round."""

    def gradients(self, consensus: list[Tensor], grad_sums: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Those of poses and weight. The first round has no entry in `consensus`."""


def forward(passes: Passes, bias: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
    """Parent poses [B, J, D], and the state: all rounds' sums, then their consensus."""
    state, offset = passes.empty(2 * iterations - 1), passes.spread_bias(bias)
    arrays, consensus = state.unbind(), None
    for step in range(iterations):
        parents = passes.squash(torch.add(passes.sum_votes(consensus), offset, out=arrays[step]))
        if step + 1 < iterations:
            earlier = 0 if consensus is None else consensus
            consensus = torch.add(parents, earlier, out=arrays[iterations + step])
    return passes.restore(parents), state


def backward(
    passes: Passes, grad: Tensor, state: Tensor, iterations: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of poses, weight and bias."""
    arrays = list(state)
    sums, consensus = arrays[:iterations], arrays[iterations:]
    grad_sums = [passes.squash_backward(sums[-1], passes.arrange(grad))]
    grad_parents = None
    for step in reversed(range(iterations - 1)):
        # This round's parents are part of the consensus of every later round.
        more = passes.grad_of_consensus(consensus[step], grad_sums[0])
        grad_parents = more if grad_parents is None else grad_parents + more
        grad_sums.insert(0, passes.squash_backward(sums[step], grad_parents))
    grad_bias = passes.restore(sum(grad_sums[1:], grad_sums[0])).sum(0)
    return *passes.gradients(consensus, grad_sums), grad_bias
