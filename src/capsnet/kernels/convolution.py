"""A 2-D convolution that takes the cheapest of PyTorch's and three CPU kernels."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnet.kernels.backend import (
    PANEL,
    Backend,
    differentiable_gradients,
    full_precision,
    use_cpu_kernel,
)
from capsnet.kernels.cook_toom import MOST_TAPS, choose_tile

# Costs, in multiplications of a well-fed matrix product, fitted to `benchmarks/backends.py`.
_PYTORCH_MULTIPLICATION = 1.8
_PYTORCH_WEIGHT_GRADIENT = 400
_DOT_MULTIPLICATION = 1.3
_WEIGHT_TRANSFORM = 50
_DATA_TRANSFORM = 100
_LAUNCH = 3e7
# Up to here, padding the channels to a panel would waste too much.
_FEW_CHANNELS = 8


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    stride: int = 1,
    padding: int = 0,
    relu: bool = False,
    backend: Backend = "auto",
) -> Tensor:
    """`F.conv2d`, then ReLU if asked. The kernels compute in float32, also under autocast."""
    if backend == "gpu":  # There, PyTorch's own convolution is the tuned one.
        return reference(x, weight, bias, stride, padding, relu)
    outputs, channels, height, width = weight.shape
    fits = x.ndim == 4 and x.shape[1] == channels
    fits = fits and x.shape[2] + 2 * padding >= height and x.shape[3] + 2 * padding >= width
    method, pays = _choose_method(x, weight, stride, padding) if fits else ("", False)
    obstacle = "" if fits else f"cannot fit {list(weight.shape)} weights to {list(x.shape)} images"
    if not use_cpu_kernel(backend, x, weight, bias, pays=pays, obstacle=obstacle):
        return reference(x, weight, bias, stride, padding, relu)

    direct = method == "direct"
    more_in, more_out = 0 if direct else -channels % PANEL, -outputs % PANEL
    x = _pad(x.permute(0, 2, 3, 1), 0, more_in, padding, padding, padding, padding)
    weight = _pad(weight.permute(0, 2, 3, 1), 0, more_in, 0, 0, 0, 0, 0, more_out)
    maps = _convolve(x, weight, _pad(bias, 0, more_out), stride, relu and direct, method)
    maps = (maps[..., :outputs] if more_out else maps).permute(0, 3, 1, 2)
    return maps.relu() if relu and not direct else maps


def reference(
    x: Tensor, weight: Tensor, bias: Tensor, stride: int, padding: int, relu: bool
) -> Tensor:
    maps = F.conv2d(x, weight, bias, stride, padding)
    return maps.relu_() if relu else maps


def _pad(tensor: Tensor, *margins: int) -> Tensor:
    tensor = full_precision(tensor)
    return (F.pad(tensor, margins) if any(margins) else tensor).contiguous()


def _choose_method(x: Tensor, weight: Tensor, stride: int, padding: int) -> tuple[str, bool]:
    """The best kernel for this shape, and whether it beats PyTorch."""
    outputs, channels, *kernel = weight.shape
    grid = [int(x.shape[2 + axis] + 2 * padding - kernel[axis]) // stride + 1 for axis in (0, 1)]
    windows = x.shape[0] * math.prod(grid)
    wide_in, wide_out = channels + -channels % PANEL, outputs + -outputs % PANEL
    if channels <= _FEW_CHANNELS or not stride < min(kernel) <= max(kernel) <= MOST_TAPS * stride:
        worthwhile = outputs == wide_out and windows * weight.numel() > 10 * _LAUNCH
        return "direct", channels <= _FEW_CHANNELS and worthwhile

    _, tiles_down, down = choose_tile(grid[0], kernel[0], stride)
    _, tiles_across, across = choose_tile(grid[1], kernel[1], stride)
    tiles = x.shape[0] * tiles_down * tiles_across
    products = (tiles + _WEIGHT_TRANSFORM) * wide_in * wide_out
    transforms = _DATA_TRANSFORM * tiles * (wide_in + wide_out / stride**2)
    winograd = down * across * (products + transforms) + (3 * stride**2 + 8) * _LAUNCH
    dots = windows * math.prod(kernel) * wide_in * wide_out * _DOT_MULTIPLICATION + _LAUNCH
    pytorch = windows * weight.numel() * _PYTORCH_MULTIPLICATION
    if torch.is_grad_enabled():
        pytorch += _PYTORCH_WEIGHT_GRADIENT * weight.numel()
    if torch.is_autocast_enabled("cpu"):
        pytorch /= 2
    # The dot products have no backward pass of their own, so they only pay without one.
    if dots < winograd and not torch.is_grad_enabled():
        return "dot_products", dots < pytorch
    return "winograd", winograd < pytorch


@torch.library.custom_op("capsnet::convolve", mutates_args=(), device_types="cpu")
def _convolve(
    x: Tensor, weight: Tensor, bias: Tensor, stride: int, relu: bool, method: str
) -> Tensor:
    """Contiguous images [B, H, W, C] and weights [O, KH, KW, C]. Only "direct" takes `relu`."""
    from capsnet.kernels import direct, dot_products, winograd

    if method == "direct":
        return direct.forward(x, weight, bias, stride, relu)
    return (winograd if method == "winograd" else dot_products).forward(x, weight, bias, stride)


@torch.library.custom_op("capsnet::convolve_backward", mutates_args=(), device_types="cpu")
def _convolve_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    rectified: Tensor | None,
    stride: int,
    method: str,
    needs_x: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    from capsnet.kernels import direct, winograd

    if method == "direct":
        return direct.backward(grad, x, weight, rectified, stride, needs_x)
    return *winograd.backward(grad, x, weight, stride, needs_x), grad.flatten(0, 2).sum(0)


@_convolve.register_fake
def _(x: Tensor, weight: Tensor, bias: Tensor, stride: int, relu: bool, method: str) -> Tensor:
    grid = [(x.shape[axis] - weight.shape[axis]) // stride + 1 for axis in (1, 2)]
    return x.new_empty(x.shape[0], *grid, weight.shape[0])


@_convolve_backward.register_fake
def _(grad: Tensor, x: Tensor, weight: Tensor, *options: Any) -> tuple[Tensor, Tensor, Tensor]:
    grad_x = x.new_empty(x.shape if options[-1] else 0)
    return grad_x, torch.empty_like(weight), weight.new_empty(weight.shape[0])


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, bias, ctx.stride, relu, ctx.method = inputs
    ctx.save_for_backward(x, weight, bias, output if relu else None)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, bias, rectified = ctx.saved_tensors
    if torch.is_grad_enabled():
        images, filters = x.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2)
        maps = reference(images, filters, bias, ctx.stride, 0, rectified is not None)
        grads = differentiable_gradients([maps.permute(0, 2, 3, 1)], [grad], [x, weight, bias])
        return *grads, None, None, None
    needs_x = ctx.needs_input_grad[0]
    grad_x, grad_weight, grad_bias = _convolve_backward(
        grad.contiguous(), x, weight, rectified, ctx.stride, ctx.method, needs_x
    )
    return grad_x if needs_x else None, grad_weight, grad_bias, None, None, None


_convolve.register_autograd(_backward, setup_context=_remember)
