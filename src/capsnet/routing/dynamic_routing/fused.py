"""The kernels of either device as one differentiable PyTorch operator."""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from capsnet.kernels.backend import LANES, differentiable_gradients
from capsnet.routing.dynamic_routing import reference, rounds


def _passes(backend: str, *arguments: Any) -> rounds.Passes:
    return import_module(f"{__package__}.{backend}").Passes(*arguments)


@torch.library.custom_op("capsnet::dynamic_routing", mutates_args=())
def route(
    poses: Tensor, weight: Tensor, bias: Tensor, iterations: int, leaky: bool, backend: str
) -> tuple[Tensor, Tensor]:
    """Parent poses [B, J, D] in float32, and the state that the backward pass needs."""
    return rounds.forward(_passes(backend, poses, weight, iterations, leaky), bias, iterations)


@torch.library.custom_op("capsnet::dynamic_routing_backward", mutates_args=())
def _route_backward(
    grad: Tensor,
    poses: Tensor,
    weight: Tensor,
    state: Tensor,
    iterations: int,
    leaky: bool,
    backend: str,
) -> tuple[Tensor, Tensor, Tensor]:
    return rounds.backward(
        _passes(backend, poses, weight, iterations, leaky), grad, state, iterations
    )


@route.register_fake
def _(
    poses: Tensor, weight: Tensor, bias: Tensor, iterations: int, leaky: bool, backend: str
) -> tuple[Tensor, Tensor]:
    parents = poses.new_empty(poses.shape[0], *bias.shape)
    groups, rows = (poses.shape[0] + LANES - 1) // LANES, poses.shape[2] // weight.shape[3]
    layout = (groups, rows, *weight.shape[1:3], LANES) if backend == "cpu" else parents.shape
    return parents, poses.new_empty(2 * iterations - 1, *layout)


@_route_backward.register_fake
def _(grad: Tensor, poses: Tensor, weight: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor]:
    return grad.new_empty(poses.shape), grad.new_empty(weight.shape), grad.new_empty(grad.shape[1:])


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.iterations, ctx.leaky, ctx.backend = inputs
    ctx.save_for_backward(*tensors, output[1])
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    poses, weight, bias, state = ctx.saved_tensors
    if torch.is_grad_enabled():
        parents = reference.route(poses, weight, bias, ctx.iterations, ctx.leaky)[0]
        grads = differentiable_gradients([parents], [grad], [poses, weight, bias])
    else:
        grads = _route_backward(grad, poses, weight, state, ctx.iterations, ctx.leaky, ctx.backend)
    return *grads, None, None, None


route.register_autograd(_backward, setup_context=_remember)
