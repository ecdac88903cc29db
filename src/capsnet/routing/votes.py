"""Votes, written out in full. References use this; kernels never do."""

import torch
from torch import Tensor

from capsnet.errors import CapsnetError


def check_shapes(poses: Tensor, weight: Tensor) -> None:
    if poses.ndim != 3 or weight.ndim != 4 or poses.shape[2] % weight.shape[3]:
        raise CapsnetError(
            "Expected poses [B, I, K] and weight [I, J, D, K], "
            f"got {list(poses.shape)} and {list(weight.shape)}."
        )


def compute_votes(poses: Tensor, weight: Tensor) -> Tensor:
    """Poses [B, I, K] and weight [T, J, D, K] to votes [B, I, J, D].

    Child i uses the matrices of type i mod T. A pose of R * K numbers is a matrix of R rows,
    each multiplied alike, and its vote has R * D numbers.
    """
    types, _, _, columns = weight.shape
    rows = poses.unflatten(2, (-1, columns)).unflatten(1, (-1, types))
    return torch.einsum("bptrk,tjdk->bptjrd", rows, weight).flatten(4).flatten(1, 2)


def sum_votes(poses: Tensor, weight: Tensor, shares: Tensor) -> Tensor:
    """The sum over children of `shares` [B, I, J] times the votes, as [B, J, D]."""
    types, _, _, columns = weight.shape
    if poses.shape[1] == types:
        return (shares.unsqueeze(3) * compute_votes(poses, weight)).sum(1)
    # Children that share matrices add up before those are applied.
    rows = poses.unflatten(2, (-1, columns)).unflatten(1, (-1, types))
    pooled = torch.einsum("bptrk,bptj->btjrk", rows, shares.unflatten(1, (-1, types)))
    return torch.einsum("btjrk,tjdk->bjrd", pooled, weight).flatten(2)
