"""A Winograd convolution on the CPU, for images [B, H, W, C] and weights [O, KH, KW, C].

At each pair of interpolation points, the convolution is one matrix product over channels. The
transformed weights are several times the size of the weights, so each panel of them is made in
cache just before its product. C and O are multiples of the panel's width.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsnet.kernels.backend import PANEL
from capsnet.kernels.cook_toom import AxisPlan, plan_axis
from capsnet.kernels.jit import claim, kernel, launch, piece
from capsnet.kernels.matrices import matmul, transpose
from capsnet.kernels.memory import empty
from capsnet.kernels.simd import LANES, Pointer, at, stride
from capsnet.kernels.winograd_tiles import Tiling, from_points, to_points


class _Phase(NamedTuple):
    """One of the convolutions of stride 1 that make up a strided one."""

    pixels: tuple[slice, ...]
    taps: tuple[slice, ...]
    tilings: list[Tiling]
    filters: list[np.ndarray]


def forward(x: Tensor, weight: Tensor, bias: Tensor, step: int) -> Tensor:
    down, across = plans = _plans(x, weight, step)
    outputs, channels = len(weight), x.shape[3]
    values, products = _room(plans, len(x), channels), _room(plans, len(x), outputs)
    for index, phase in enumerate(_phases(plans)):
        to_points(x[phase.pixels], values, *phase.tilings)
        launch(
            _multiply,
            outputs // PANEL * len(phase.filters[0]),
            *(values, weight[phase.taps], products, *phase.filters, index > 0),
            scratch=[
                (LANES, channels),
                (phase.filters[1].shape[1], channels, PANEL),
                (channels, PANEL),
            ],
        )
    out = empty(len(x), down.outputs, across.outputs, outputs)
    from_points(out, products, *_output_tilings(plans))
    return out.add_(bias)


def backward(
    grad: Tensor, x: Tensor, weight: Tensor, step: int, needs_x: bool
) -> tuple[Tensor, Tensor]:
    """The gradients of `x` (empty unless needed) and `weight`."""
    plans = _plans(x, weight, step)
    outputs, channels = len(weight), x.shape[3]
    values, grad_products = _room(plans, len(x), channels), _room(plans, len(x), outputs)
    to_points(grad, grad_products, *_output_tilings(plans))
    grad_x, grad_weight = empty(*x.shape) if needs_x else torch.empty(0), empty(*weight.shape)
    for phase in _phases(plans):
        (points_down, _), (points_across, taps) = (matrix.shape for matrix in phase.filters)
        # Transforming x again, a phase at a time, stays in cache and saves keeping the result.
        to_points(x[phase.pixels], values, *phase.tilings)
        launch(
            _multiply_for_weight,
            outputs // PANEL * channels // PANEL,
            *(values, grad_weight[phase.taps], grad_products, *phase.filters),
            scratch=[(points_across, PANEL, PANEL), (points_down, taps, PANEL, PANEL)],
        )
        if needs_x:
            launch(
                _multiply_for_input,
                channels // PANEL * points_down,
                *(values, weight[phase.taps], grad_products, *phase.filters),
                scratch=[(taps, outputs, PANEL), (outputs, PANEL)],
            )
            from_points(grad_x[phase.pixels], values, *phase.tilings)
    if needs_x:
        for axis, plan in enumerate(plans, 1):
            seen = step * (plan.outputs - 1) + weight.shape[axis]
            grad_x.narrow(axis, seen, x.shape[axis] - seen).zero_()
    return grad_x, grad_weight


def _plans(x: Tensor, weight: Tensor, step: int) -> list[AxisPlan]:
    return [plan_axis(x.shape[axis], weight.shape[axis], step) for axis in (1, 2)]


def _phases(plans: list[AxisPlan]) -> Iterator[_Phase]:
    step = len(plans[0].data)
    for starts in product(range(step), repeat=2):
        pixels, taps, tilings, filters = [slice(None)], [slice(None)], [], []
        for plan, start in zip(plans, starts, strict=True):
            seen = plan.outputs + plan.filter[start].shape[1] - 1
            pixels.append(slice(start, start + step * seen, step))
            taps.append(slice(start, None, step))
            tilings.append(Tiling(plan.data[start], plan.tiles, plan.tile))
            filters.append(plan.filter[start])
        yield _Phase(tuple(pixels), tuple(taps), tilings, filters)


def _output_tilings(plans: list[AxisPlan]) -> list[Tiling]:
    return [Tiling(plan.output, plan.tiles, plan.tile) for plan in plans]


def _room(plans: list[AxisPlan], images: int, channels: int) -> Tensor:
    down, across = plans
    # Rows a power of two apart would all fall into the same few cache sets.
    tiles, padded = images * down.tiles * across.tiles, channels + LANES
    return empty(len(down.output), len(across.output), tiles, padded)


@piece
def _evaluate(
    out: Pointer, matrix: np.ndarray, point: int, taps: Pointer, tap_stride: int, size: int
) -> None:
    """The value at one point of a row of taps, each of `size` floats."""
    first, count = 0, matrix.shape[1]
    while count > 1 and matrix[point, first] == 0:
        first, count = first + 1, count - 1
    while count > 1 and matrix[point, first + count - 1] == 0:
        count -= 1
    used = (taps + first * tap_stride, tap_stride)
    matmul((out, 0), (at(matrix, point, first), 0, 1), used, (1, count, size), False)


@kernel
def _multiply(
    queue: int,
    values: np.ndarray,
    weight: np.ndarray,
    products: np.ndarray,
    down: np.ndarray,
    across: np.ndarray,
    add: bool,
    block: np.ndarray,
    half: np.ndarray,
    panel: np.ndarray,
) -> None:
    """products[p, q] = values[p, q] @ (down · weight · acrossᵀ)[p, q]"""
    channels = weight.shape[3]
    for task in claim(queue):
        first, p = task // len(down) * PANEL, task % len(down)
        for start in range(0, PANEL, LANES):
            for tap in range(across.shape[1]):
                for n in range(LANES):
                    column = at(weight, first + start + n, 0, tap)
                    _evaluate(at(block, n), down, p, column, stride(weight, 1), channels)
                transpose(at(half, tap, 0, start), PANEL, at(block, 0), channels, LANES, channels)
        for q in range(len(across)):
            _evaluate(at(panel, 0), across, q, at(half, 0), panel.size, panel.size)
            matmul(
                (at(products, p, q, 0, first), stride(products, 2)),
                (at(values, p, q), stride(values, 2), 1),
                (at(panel, 0), PANEL),
                (values.shape[2], channels, PANEL),
                add,
            )


@kernel
def _multiply_for_input(
    queue: int,
    grad_values: np.ndarray,
    weight: np.ndarray,
    grad_products: np.ndarray,
    down: np.ndarray,
    across: np.ndarray,
    half: np.ndarray,
    panel: np.ndarray,
) -> None:
    for task in claim(queue):
        first, p = task // len(down) * PANEL, task % len(down)
        for n, tap in np.ndindex(len(weight), across.shape[1]):
            column = at(weight, n, 0, tap, first)
            _evaluate(at(half, tap, n), down, p, column, stride(weight, 1), PANEL)
        for q in range(len(across)):
            _evaluate(at(panel, 0), across, q, at(half, 0), panel.size, panel.size)
            matmul(
                (at(grad_values, p, q, 0, first), stride(grad_values, 2)),
                (at(grad_products, p, q), stride(grad_products, 2), 1),
                (at(panel, 0), PANEL),
                (grad_values.shape[2], len(weight), PANEL),
                False,
            )


@kernel
def _multiply_for_weight(
    queue: int,
    values: np.ndarray,
    grad_weight: np.ndarray,
    grad_products: np.ndarray,
    down: np.ndarray,
    across: np.ndarray,
    panels: np.ndarray,
    half: np.ndarray,
) -> None:
    square, output_panels = PANEL * PANEL, len(grad_weight) // PANEL
    for task in claim(queue):
        first, first_output = task // output_panels * PANEL, task % output_panels * PANEL
        for p in range(len(down)):
            for q in range(len(across)):
                matmul(
                    (at(panels, q), PANEL),
                    (at(grad_products, p, q, 0, first_output), 1, stride(grad_products, 2)),
                    (at(values, p, q, 0, first), stride(values, 2)),
                    (PANEL, values.shape[2], PANEL),
                    False,
                )
            matmul(
                (at(half, p), square),
                (at(across, 0), 1, stride(across, 0)),
                (at(panels, 0), square),
                (across.shape[1], len(across), square),
                False,
            )
        for n, tap in np.ndindex(PANEL, across.shape[1]):
            matmul(
                (at(grad_weight, first_output + n, 0, tap, first), stride(grad_weight, 1)),
                (at(down, 0), 1, stride(down, 0)),
                (at(half, 0, tap, n), stride(half, 0)),
                (down.shape[1], len(down), PANEL),
                False,
            )
