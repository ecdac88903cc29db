"""The E step's kernels as one differentiable PyTorch operator."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnet.errors import CapsnetError
from capsnet.kernels.backend import LANES
from capsnet.routing.connectivity import Connectivity
from capsnet.routing.em_routing.reference import Gaussians, Moments


class EStep:
    """The twin of `reference.EStep`, which stores neither votes nor assignments."""

    def __init__(
        self, poses: Tensor, activations: Tensor, weight: Tensor, connectivity: Connectivity
    ) -> None:
        self.viewers = connectivity.viewers(poses.shape[1], weight.shape[0])
        self.poses = poses.unflatten(2, (-1, weight.shape[3])).contiguous()
        self.activations = activations.contiguous()
        self.parents, self.parent_positions = weight.shape[1], connectivity.parent_positions
        self.weight = self._in_lanes(weight.permute(0, 2, 3, 1))

    def __call__(self, parents: Gaussians | None) -> Moments:
        packed = None if parents is None else self._in_lanes(torch.cat(parents, 1))
        operands = (self.poses, self.activations, self.weight, packed, self.viewers)
        moments = moments_of_votes(*operands, self.parent_positions, self.parents)
        dim = moments.shape[1] // 2
        first, second, mass = moments[..., : self.parents].split([dim, dim, 1], 1)
        return Moments(mass, first, second)

    def _in_lanes(self, tensor: Tensor) -> Tensor:
        spare = -self.parents % LANES
        return (F.pad(tensor, (0, spare)) if spare else tensor).contiguous()


@torch.library.custom_op("capsnet::em_moments", mutates_args=(), device_types="cpu")
def moments_of_votes(
    poses: Tensor,
    activations: Tensor,
    weight: Tensor,
    gaussians: Tensor | None,
    viewers: Tensor,
    parent_positions: int,
    parents: int,
) -> Tensor:
    from capsnet.routing.em_routing import cpu

    return cpu.forward(poses, activations, weight, gaussians, viewers, parent_positions, parents)


@torch.library.custom_op("capsnet::em_moments_backward", mutates_args=(), device_types="cpu")
def _moments_backward(
    grad: Tensor,
    poses: Tensor,
    activations: Tensor,
    weight: Tensor,
    gaussians: Tensor | None,
    viewers: Tensor,
    parents: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    from capsnet.routing.em_routing import cpu

    return cpu.backward(grad, poses, activations, weight, gaussians, viewers, parents)


@moments_of_votes.register_fake
def _(poses: Tensor, activations: Tensor, weight: Tensor, *others: Any) -> Tensor:
    dim, parent_positions = poses.shape[2] * weight.shape[1], others[2]
    return poses.new_empty(poses.shape[0] * parent_positions, 2 * dim + 1, weight.shape[3])


@_moments_backward.register_fake
def _(grad: Tensor, *operands: Any) -> tuple[Tensor, ...]:
    return tuple(grad.new_empty(0 if each is None else each.shape) for each in operands[:4])


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, _, ctx.parents = inputs
    ctx.save_for_backward(*tensors)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled():
        raise CapsnetError(
            "The EM kernel's gradients cannot be differentiated again. Use backend='reference'."
        )
    saved = ctx.saved_tensors
    *grads, grad_gaussians = _moments_backward(grad.contiguous(), *saved, ctx.parents)
    return *grads, None if saved[3] is None else grad_gaussians, None, None, None


moments_of_votes.register_autograd(_backward, setup_context=_remember)
