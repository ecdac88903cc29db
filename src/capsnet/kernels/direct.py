"""A direct convolution with its ReLU on the CPU, for images [B, H, W, C] of few channels.

Each output row reads a strip of the image, stored as [W, KH, C]. There a window is one run of
memory, so the row is a matrix product with no copy of each window. O is a multiple of 64.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.grad import conv2d_input

from capsnet.kernels.jit import claim, kernel, launch, piece
from capsnet.kernels.matrices import fill, matmul
from capsnet.kernels.memory import empty
from capsnet.kernels.simd import LANES, Pointer, at, load, maximum, store, where_less

_TASKS = 32


def forward(x: Tensor, weight: Tensor, bias: Tensor, stride: int, relu: bool) -> Tensor:
    outputs, height, width, channels = weight.shape
    out = empty(
        len(x), (x.shape[1] - height) // stride + 1, (x.shape[2] - width) // stride + 1, outputs
    )
    filters = empty(width, height, channels, outputs).copy_(weight.permute(2, 1, 3, 0))
    tasks = min(_TASKS, len(x) * out.shape[1])
    strip = (x.shape[2], height * channels)
    launch(
        _convolve, tasks, x, filters.flatten(0, 2), bias, out, stride, relu, tasks, scratch=[strip]
    )
    return out


def backward(
    grad: Tensor, x: Tensor, weight: Tensor, rectified: Tensor | None, stride: int, needs_x: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `x` (empty unless needed), weight and bias, through a ReLU if any."""
    relu, out = rectified is not None, grad if rectified is None else rectified
    outputs, height, width, channels = weight.shape
    tasks = min(_TASKS, len(x) * out.shape[1])
    partial = empty(tasks, width * height * channels + 1, outputs)
    scratch = [(x.shape[2], height * channels), (out.shape[2], outputs)]
    launch(_correlate, tasks, x, grad, out, partial, stride, relu, scratch=scratch)
    total = partial.sum(0)
    grad_weight = total[:-1].view(width, height, channels, outputs).permute(3, 1, 0, 2)
    grad_x = torch.empty(0)
    if needs_x:  # Seldom, since this is a network's first layer.
        passed = grad * (out > 0) if relu else grad
        images, filters, maps = (each.permute(0, 3, 1, 2) for each in (x, weight, passed))
        grad_x = conv2d_input(images.shape, filters, maps, stride).permute(0, 2, 3, 1).contiguous()
    return grad_x, grad_weight.contiguous(), total[-1].clone()


@piece
def _cut_strip(strip: np.ndarray, top: Pointer, channels: int) -> None:
    width, depth = strip.shape
    for row in range(depth // channels):
        for channel in range(channels):
            target, source = (
                at(strip, 0, row * channels + channel),
                top + (row * width * channels + channel),
            )
            for column in range(width):
                target[column * depth] = source[column * channels]


@kernel
def _convolve(
    queue: int,
    x: np.ndarray,
    filters: np.ndarray,
    bias: np.ndarray,
    out: np.ndarray,
    stride: int,
    relu: bool,
    tasks: int,
    strip: np.ndarray,
) -> None:
    images, height, width, outputs = out.shape
    windows = (at(strip, 0), stride * strip.shape[1], 1)
    for task in claim(queue):
        for line in range(task * images * height // tasks, (task + 1) * images * height // tasks):
            image, row = divmod(line, height)
            _cut_strip(strip, at(x, image, row * stride), x.shape[3])
            target = at(out, image, row)
            matmul(
                (target, outputs),
                windows,
                (at(filters, 0), outputs),
                (width, len(filters), outputs),
                False,
            )
            for column in range(width):
                for n in range(outputs // LANES):
                    total = load(target + column * outputs, n) + load(at(bias, 0), n)
                    store(target + column * outputs, n, maximum(total, 0.0) if relu else total)


@kernel
def _correlate(
    queue: int,
    x: np.ndarray,
    grad: np.ndarray,
    out: np.ndarray,
    partial: np.ndarray,
    stride: int,
    relu: bool,
    strip: np.ndarray,
    passed: np.ndarray,
) -> None:
    """Each task sums its rows into its own [taps + 1, O], whose last row is for the bias."""
    (images, height, width, outputs), tasks, taps = out.shape, len(partial), partial.shape[1] - 1
    windows = (at(strip, 0), 1, stride * strip.shape[1])
    for task in claim(queue):
        total, grad_bias = at(partial, task), at(partial, task, taps)
        fill(total, (taps + 1) * outputs // LANES, 0.0)
        for line in range(task * images * height // tasks, (task + 1) * images * height // tasks):
            image, row = divmod(line, height)
            _cut_strip(strip, at(x, image, row * stride), x.shape[3])
            for column in range(width):
                for n in range(outputs // LANES):
                    value = load(at(grad, image, row, column), n)
                    if relu:
                        value = where_less(0.0, load(at(out, image, row, column), n), value, 0.0)
                    store(at(passed, column), n, value)
                    store(grad_bias, n, load(grad_bias, n) + value)
            matmul(
                (total, outputs), windows, (at(passed, 0), outputs), (taps, width, outputs), True
            )
