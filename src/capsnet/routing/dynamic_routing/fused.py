"""The kernels as one differentiable PyTorch operator."""

from typing import Any

import torch
from torch import Tensor

from capsnet.kernels.backend import LANES, differentiable_gradients
from capsnet.routing.dynamic_routing import reference


@torch.library.custom_op("capsnet::dynamic_routing", mutates_args=(), device_types="cpu")
def route(
    poses: Tensor, weight: Tensor, bias: Tensor, iterations: int, leaky: bool
) -> tuple[Tensor, Tensor]:
    """Parent poses [B, J, D], and the state that the backward pass needs."""
    from capsnet.routing.dynamic_routing import cpu

    return cpu.forward(poses, weight, bias, iterations, leaky)


@torch.library.custom_op("capsnet::dynamic_routing_backward", mutates_args=(), device_types="cpu")
def _route_backward(
    grad: Tensor, poses: Tensor, weight: Tensor, sums: Tensor, leaky: bool
) -> tuple[Tensor, Tensor, Tensor]:
    from capsnet.routing.dynamic_routing import cpu

    return cpu.backward(grad, poses, weight, sums, leaky)


@route.register_fake
def _(
    poses: Tensor, weight: Tensor, bias: Tensor, iterations: int, leaky: bool
) -> tuple[Tensor, Tensor]:
    _, parents, dim, columns = weight.shape
    groups, rows = (poses.shape[0] + LANES - 1) // LANES, poses.shape[2] // columns
    sums = poses.new_empty(iterations, groups, rows, parents, dim, LANES)
    return poses.new_empty(poses.shape[0], *bias.shape), sums


@_route_backward.register_fake
def _(
    grad: Tensor, poses: Tensor, weight: Tensor, sums: Tensor, leaky: bool
) -> tuple[Tensor, Tensor, Tensor]:
    return grad.new_empty(poses.shape), grad.new_empty(weight.shape), grad.new_empty(grad.shape[1:])


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.iterations, ctx.leaky = inputs
    ctx.save_for_backward(*tensors, output[1])
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    poses, weight, bias, sums = ctx.saved_tensors
    if torch.is_grad_enabled():
        parents = reference.route(poses, weight, bias, ctx.iterations, ctx.leaky)[0]
        return *differentiable_gradients([parents], [grad], [poses, weight, bias]), None, None
    return *_route_backward(grad, poses, weight, sums, ctx.leaky), None, None


route.register_autograd(_backward, setup_context=_remember)
