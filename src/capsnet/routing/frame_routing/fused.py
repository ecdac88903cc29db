"""The kernels as PyTorch operators."""

from typing import Any

import torch
from torch import Tensor

from capsnet.kernels.backend import differentiable_gradients
from capsnet.routing.frame_routing import reference


@torch.library.custom_op("capsnet::frame_tally", mutates_args=(), device_types="cpu")
def tally(parts: Tensor, slots: Tensor, guesses: Tensor, focus: float) -> Tensor:
    """As `reference.tally`, with no gradient."""
    from capsnet.routing.frame_routing import cpu

    return cpu.tally(parts, slots, guesses, focus)


@torch.library.custom_op("capsnet::frame_mass", mutates_args=(), device_types="cpu")
def mass(parts: Tensor, slots: Tensor, guesses: Tensor) -> Tensor:
    """[B, N]: the agreeing mass, with gradients for the parts and slots."""
    from capsnet.routing.frame_routing import cpu

    return cpu.tally(parts, slots, guesses, 1.0)[:, 0].clone()


@torch.library.custom_op("capsnet::frame_mass_backward", mutates_args=(), device_types="cpu")
def _mass_backward(
    grad: Tensor, parts: Tensor, slots: Tensor, guesses: Tensor
) -> tuple[Tensor, Tensor]:
    from capsnet.routing.frame_routing import cpu

    return cpu.mass_gradients(grad, parts, slots, guesses)


@tally.register_fake
def _(parts: Tensor, slots: Tensor, guesses: Tensor, focus: float) -> Tensor:
    return parts.new_empty(parts.shape[0], reference.SUMS, guesses.shape[2])


@mass.register_fake
def _(parts: Tensor, slots: Tensor, guesses: Tensor) -> Tensor:
    return parts.new_empty(parts.shape[0], guesses.shape[2])


@_mass_backward.register_fake
def _(grad: Tensor, parts: Tensor, slots: Tensor, guesses: Tensor) -> tuple[Tensor, Tensor]:
    return grad.new_empty(parts.shape), grad.new_empty(slots.shape)


def _remember(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    parts, slots, guesses = ctx.saved_tensors
    if torch.is_grad_enabled():
        found = reference.tally(parts, slots, guesses, 1.0)[:, 0]
        return *differentiable_gradients([found], [grad], [parts, slots]), None
    return *_mass_backward(grad, parts, slots, guesses), None


mass.register_autograd(_backward, setup_context=_remember)
