"""The E step's kernels of either device as one differentiable PyTorch operator.

Poses are [B, P * T, R, K], weights [offsets * T, D, K, J], and E = R * D is the size of a vote.
Gaussians, moments and their gradients are packed as [B * Q, 2 * E + 1, J]: mean or first moment,
then precision or second moment, then log scale or mass.
"""

from importlib import import_module
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnet.errors import CapsnetError
from capsnet.kernels.backend import LANES
from capsnet.routing.connectivity import Connectivity
from capsnet.routing.em_routing.reference import Gaussians, Moments


class Operands(NamedTuple):
    """What each device's `forward` and `backward` take."""

    poses: Tensor
    activations: Tensor
    weight: Tensor
    gaussians: Tensor | None
    """None in the first round, whose assignments are uniform."""
    members: Tensor
    viewers: Tensor
    parents: int
    """J, less any padding."""


class EStep:
    """The twin of `reference.EStep`, which stores neither votes nor assignments."""

    def __init__(
        self,
        poses: Tensor,
        activations: Tensor,
        weight: Tensor,
        connectivity: Connectivity,
        backend: str,
    ) -> None:
        self.tables = connectivity.tables(poses.shape[1], weight.shape[0], poses.device)
        self.poses = poses.unflatten(2, (-1, weight.shape[3])).contiguous()
        self.activations = activations.contiguous()
        self.parents, self.backend = weight.shape[1], backend
        self.weight = self._in_lanes(weight.permute(0, 2, 3, 1))

    def __call__(self, parents: Gaussians | None) -> Moments:
        moments = self.packed(None if parents is None else self._in_lanes(torch.cat(parents, 1)))
        dim = moments.shape[1] // 2
        first, second, mass = moments[..., : self.parents].split([dim, dim, 1], 1)
        return Moments(mass, first, second)

    def packed(self, gaussians: Tensor | None) -> Tensor:
        operands = (self.poses, self.activations, self.weight, gaussians, *self.tables)
        return moments_of_votes(*operands, self.parents, self.backend)[0]

    def _in_lanes(self, tensor: Tensor) -> Tensor:
        spare = -self.parents % LANES if self.backend == "cpu" else 0
        return (F.pad(tensor, (0, spare)) if spare else tensor).contiguous()


def refuse_second_derivatives() -> None:
    if torch.is_grad_enabled():
        raise CapsnetError(
            "The EM kernel's gradients cannot be differentiated again. Use backend='reference'."
        )


@torch.library.custom_op("capsnet::em_moments", mutates_args=())
def moments_of_votes(
    poses: Tensor,
    activations: Tensor,
    weight: Tensor,
    gaussians: Tensor | None,
    members: Tensor,
    viewers: Tensor,
    parents: int,
    backend: str,
) -> tuple[Tensor, Tensor]:
    """The moments and, from a GPU, the log of each child's softmax denominator."""
    operands = Operands(poses, activations, weight, gaussians, members, viewers, parents)
    return import_module(f"{__package__}.{backend}").forward(operands)


@torch.library.custom_op("capsnet::em_moments_backward", mutates_args=())
def _moments_backward(
    grad: Tensor,
    log_totals: Tensor,
    poses: Tensor,
    activations: Tensor,
    weight: Tensor,
    gaussians: Tensor | None,
    members: Tensor,
    viewers: Tensor,
    parents: int,
    backend: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    operands = Operands(poses, activations, weight, gaussians, members, viewers, parents)
    return import_module(f"{__package__}.{backend}").backward(grad, log_totals, operands)


@moments_of_votes.register_fake
def _(poses: Tensor, activations: Tensor, weight: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    _, members, _, _, backend = others
    dim = poses.shape[2] * weight.shape[1]
    moments = poses.new_empty(poses.shape[0] * members.shape[0], 2 * dim + 1, weight.shape[3])
    return moments, poses.new_empty(activations.shape if backend == "gpu" else 0)


@_moments_backward.register_fake
def _(grad: Tensor, log_totals: Tensor, *operands: Any) -> tuple[Tensor, ...]:
    return tuple(grad.new_empty(0 if each is None else each.shape) for each in operands[:4])


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.parents, ctx.backend = inputs
    ctx.save_for_backward(output[1], *tensors)
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    refuse_second_derivatives()
    saved = ctx.saved_tensors
    *grads, grad_gaussians = _moments_backward(grad.contiguous(), *saved, ctx.parents, ctx.backend)
    return *grads, None if saved[4] is None else grad_gaussians, None, None, None, None


moments_of_votes.register_autograd(_backward, setup_context=_remember)
