"""Dynamic routing's passes on a GPU, as matrix products in which no vote appears.

For one parent, with children and their entries along one axis `ik`:

    sums[b, d]      = Σ_ik (factor[b, i] pose[b, ik]) W[ik, d]
    agreement[b, i] = Σ_k pose[b, ik] (Σ_d vector[b, d] W[d, ik])

A factor is a coupling or the gradient of a logit. Factors are [B, J, I], and live for one round of
the forward pass, or for the backward pass. Parent-sized arrays are [B, J, D].
"""

import math
from itertools import chain

import torch
from torch import Tensor

from capsnet.kernels.gpu import add_parts, block, launch, split
from capsnet.routing.dynamic_routing import gpu_kernels as kernels
from capsnet.routing.dynamic_routing.gpu_tiles import Sizes

_SAMPLES, _COLUMNS = 64, 64  # A tile of poses.
_SMALLEST_DOT = 16
_NARROW = 32  # Longer votes leave registers for only half as many samples.
_PROGRAMS = 1024


class Passes:
    """See `rounds.Passes`."""

    def __init__(self, poses: Tensor, weight: Tensor, iterations: int, leaky: bool) -> None:
        self.samples, children, columns = poses.shape
        self.rows = columns // weight.shape[3]
        if self.rows > 1:  # A pose's rows, end to end, go through one block-diagonal matrix.
            copies = weight.unsqueeze(4).expand(*weight.shape, self.rows)
            weight = copies.diag_embed(dim1=2, dim2=4).flatten(4).flatten(2, 3)
        self.poses, self.weight = poses.contiguous(), weight.contiguous()
        types, parents, dim, _ = weight.shape
        samples, width = _SAMPLES if dim <= _NARROW else _SAMPLES // 2, block(columns, least=4)
        tiles = (samples, _COLUMNS // width, block(dim, _SMALLEST_DOT), width)
        self.sizes = Sizes(children, types, parents, dim, columns, int(leaky), *tiles)
        self.sample_tiles = math.ceil(self.samples / self.sizes.BB)
        self.child_tiles = math.ceil(children / self.sizes.IB)
        self.rounds_left = iterations - 1
        self.factors = self._new_factors(0)
        """Going back: the couplings and logits' gradients of each round but the first."""

    def empty(self, *leading: int) -> Tensor:
        return self.poses.new_empty(*leading, self.samples, self.sizes.J, self.sizes.D)

    def arrange(self, parents: Tensor) -> Tensor:
        return parents.contiguous()

    restore = spread_bias = arrange

    def squash(self, sums: Tensor) -> Tensor:
        return self._squash(sums, None)

    def squash_backward(self, sums: Tensor, grad: Tensor) -> Tensor:
        return self._squash(sums, grad)

    def sum_votes(self, consensus: Tensor | None) -> Tensor:
        if consensus is None:
            return self._weighted_votes(None)
        couplings = self._new_factors()
        self._couple(couplings, None, consensus, None)
        return self._weighted_votes(couplings)

    def grad_of_consensus(self, consensus: Tensor, grad_sums: Tensor) -> Tensor:
        if not len(self.factors):
            self.factors = self._new_factors(self.rounds_left, 2)
        self.rounds_left -= 1
        couplings, grad_logits = self.factors[self.rounds_left]
        self._couple(couplings, grad_logits, consensus, grad_sums)
        return self._weighted_votes(grad_logits)

    def gradients(self, consensus: list[Tensor], grad_sums: list[Tensor]) -> tuple[Tensor, Tensor]:
        # A vote's gradient is a sum of terms, each a factor times a parent-sized vector: a round's
        # couplings times grad_sums, and its logits' gradients times its consensus.
        later = chain.from_iterable(zip(grad_sums[1:], consensus, strict=True))
        vectors, sizes = torch.stack([grad_sums[0], *later]), self.sizes
        terms = (self.factors, vectors, len(vectors))

        grad_poses = torch.empty_like(self.poses)
        grid = (self.sample_tiles * self.child_tiles,)
        launch(kernels.pose_gradients, grid, grad_poses, self.weight, *terms, self.samples, sizes)

        programs = math.ceil(sizes.T / sizes.IB) * sizes.J
        parts, length = split(self.sample_tiles * sizes.I // sizes.T, programs, _PROGRAMS, least=4)
        partial = self.weight.new_empty(parts, *self.weight.shape)
        operands = (partial, self.poses, *terms, self.samples, length, sizes)
        launch(kernels.weight_gradients, (programs, parts), *operands)
        grad_weight = add_parts(partial)
        if self.rows > 1:
            blocks = grad_weight.unflatten(3, (self.rows, -1)).unflatten(2, (self.rows, -1))
            grad_weight = blocks.diagonal(dim1=2, dim2=4).sum(4).contiguous()
        return grad_poses, grad_weight

    def _new_factors(self, *leading: int) -> Tensor:
        return self.poses.new_empty(*leading, self.samples, self.sizes.J, self.sizes.I)

    def _couple(
        self,
        couplings: Tensor,
        grad_logits: Tensor | None,
        consensus: Tensor,
        grad_sums: Tensor | None,
    ) -> None:
        grid = (self.sample_tiles * self.child_tiles,)
        operands = (self.poses, self.weight, consensus, grad_sums, self.samples, self.sizes)
        launch(kernels.couple, grid, couplings, grad_logits, *operands)

    def _weighted_votes(self, factors: Tensor | None) -> Tensor:
        programs = self.sample_tiles * self.sizes.J
        parts, length = split(self.child_tiles, programs, _PROGRAMS, least=4)
        partial = self.empty(parts)
        operands = (self.poses, self.weight, factors, self.samples, length, self.sizes)
        launch(kernels.weighted_votes, (programs, parts), partial, *operands)
        return add_parts(partial)

    def _squash(self, sums: Tensor, grad: Tensor | None) -> Tensor:
        out, grid = self.empty(), (self.sample_tiles * self.sizes.J,)
        launch(kernels.squash, grid, out, sums, grad, self.samples, self.sizes)
        return out
