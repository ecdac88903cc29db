"""Winograd's minimal filtering along one axis, for any stride.

A convolution of stride s is a sum of s convolutions of stride 1, one for each phase of the input.
For a tile of outputs, each is `output.T @ ((filter @ taps) * (data @ inputs))`: one product for
each interpolation point. Phases share the points, so they add up before the output transform.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

# Beyond this many points, float32 keeps fewer than four digits.
_MOST_POINTS = 10
MOST_TAPS = _MOST_POINTS - 1
# Reciprocal pairs keep the transforms best conditioned. Each is used with both signs.
_MAGNITUDES = [(), (1.0,), (2 / 3, 1.5), (0.5, 1.0, 2.0), (0.4, 0.8, 1.25, 2.5)]


class AxisPlan(NamedTuple):
    """Each matrix takes a run of entries to their values at the points: [points, entries]."""

    outputs: int
    tile: int
    """The outputs in one tile."""
    tiles: int
    data: list[np.ndarray]
    """For each phase."""
    filter: list[np.ndarray]
    """For each phase."""
    output: np.ndarray


def choose_tile(outputs: int, kernel: int, stride: int) -> tuple[int, int, int]:
    """The outputs a tile that need the fewest products, the tiles, and the products a tile."""
    largest = _MOST_POINTS + 1 - math.ceil(kernel / stride)
    options = [
        (size, math.ceil(outputs / size), stride * (size - 1) + kernel)
        for size in range(1, largest + 1)
    ]
    return min(options, key=lambda option: option[1] * option[2])


@lru_cache(maxsize=256)
def plan_axis(length: int, kernel: int, stride: int) -> AxisPlan:
    outputs = (length - kernel) // stride + 1
    tile, tiles, _ = choose_tile(outputs, kernel, stride)
    taps = [len(range(phase, kernel, stride)) for phase in range(stride)]
    points = tile + taps[0] - 1
    data = np.linalg.inv(_evaluation(points, points)).T
    weights, output = _evaluation(points, taps[0]), _evaluation(points, tile)
    if tile == 1:  # No products can be saved, so each tap simply meets its input.
        data, weights, output = np.eye(points), np.eye(points), np.ones((points, 1))
    # The point at infinity sees only the last tap, so a phase that lacks that tap skips the point.
    return AxisPlan(
        outputs,
        tile,
        tiles,
        [_single(data[: tile + count - 1, : tile + count - 1]) for count in taps],
        [_single(weights[: tile + count - 1, :count]) for count in taps],
        _single(output),
    )


def _evaluation(points: int, terms: int) -> np.ndarray:
    """Evaluates a polynomial of `terms` coefficients at each point, the last at infinity."""
    pairs, has_zero = divmod(points - 1, 2)
    finite = [0.0] * has_zero + [sign * size for size in _MAGNITUDES[pairs] for sign in (1, -1)]
    return np.vstack([np.vander(finite, terms, increasing=True), np.eye(terms)[-1]])


def _single(matrix: np.ndarray) -> np.ndarray:
    return matrix.astype(np.float32, order="C")
