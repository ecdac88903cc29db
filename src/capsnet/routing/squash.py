"""The capsule non-linearity."""

import torch
from torch import Tensor


def squash(vectors: Tensor, dim: int | tuple[int, ...] = -1) -> Tensor:
    """`s |s| / (1 + |s|²)`: keeps each vector's direction, and maps its length into [0, 1)."""
    # |s|² overflows float16 from a length of 256.
    wide = vectors.to(torch.promote_types(vectors.dtype, torch.float32))
    # The norm's gradient at zero is zero, which is also the true limit here: no epsilon needed.
    length = torch.linalg.vector_norm(wide, dim=dim, keepdim=True)
    return (wide * (length / (1 + length.square()))).to(vectors.dtype)


def squash_backward(vectors: Tensor, grad: Tensor, dim: int | tuple[int, ...]) -> Tensor:
    """The gradient of `squash`, for kernels, which run outside autograd."""
    squared = vectors.square().sum(dim, keepdim=True)
    length = squared.sqrt()
    direction = vectors / length.clamp_min(torch.finfo(vectors.dtype).tiny)
    along = (direction * grad).sum(dim, keepdim=True)
    return length / (1 + squared) * (grad + (1 - squared) / (1 + squared) * along * direction)


def lengths(poses: Tensor) -> Tensor:
    """The length of each capsule in `poses` [..., D]."""
    return torch.linalg.vector_norm(poses, dim=-1)
