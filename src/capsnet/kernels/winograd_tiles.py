"""Winograd transforms of images [B, H, W, C], to and from their values at the points.

Those values are [points, points, tiles, C], with the tiles of all images in one row.
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from capsnet.kernels.jit import claim, kernel, launch
from capsnet.kernels.matrices import fill, matmul
from capsnet.kernels.simd import LANES, at, stride


class Tiling(NamedTuple):
    """Along one axis. The last tile may reach past the image, and reads zeros there."""

    matrix: np.ndarray
    tiles: int
    step: int


def to_points(images: Tensor, values: Tensor, down: Tiling, across: Tiling) -> None:
    """values = down · tile · acrossᵀ"""
    _launch(images, values, down, across, False)


def from_points(images: Tensor, values: Tensor, down: Tiling, across: Tiling) -> None:
    """tile = downᵀ · values · across, summed where tiles overlap."""
    _launch(images, values, down, across, True)


def _launch(images: Tensor, values: Tensor, down: Tiling, across: Tiling, back: bool) -> None:
    half = (len(down.matrix), across.matrix.shape[1], images.shape[3] + LANES)
    launch(_transform, len(images), images, values, *down, *across, back, scratch=[half])


@kernel
def _transform(
    queue: int,
    images: np.ndarray,
    values: np.ndarray,
    down: np.ndarray,
    tiles_down: int,
    step_down: int,
    across: np.ndarray,
    tiles_across: int,
    step_across: int,
    back: bool,
    half: np.ndarray,
) -> None:
    _, height, width, channels = images.shape
    overlapping = tiles_down * tiles_across > 1
    for image in claim(queue):
        if back and overlapping:
            for row, column in np.ndindex(height, width):
                fill(at(images, image, row, column), channels // LANES, 0.0)
        for m, n in np.ndindex(tiles_down, tiles_across):
            top, left = m * step_down, n * step_across
            rows, columns = min(down.shape[1], height - top), min(across.shape[1], width - left)
            tile = (image * tiles_down + m) * tiles_across + n
            if back:
                for p in range(len(down)):
                    matmul(
                        (at(half, p), stride(half, 1)),
                        (at(across, 0), 1, stride(across, 0)),
                        (at(values, p, 0, tile), stride(values, 1)),
                        (columns, len(across), channels),
                        False,
                    )
                for column in range(columns):
                    matmul(
                        (at(images, image, top, left + column), stride(images, 1)),
                        (at(down, 0), 1, stride(down, 0)),
                        (at(half, 0, column), stride(half, 0)),
                        (rows, len(down), channels),
                        overlapping,
                    )
            else:
                for column in range(columns):
                    matmul(
                        (at(half, 0, column), stride(half, 0)),
                        (at(down, 0), stride(down, 0), 1),
                        (at(images, image, top, left + column), stride(images, 1)),
                        (len(down), rows, channels),
                        False,
                    )
                for p in range(len(down)):
                    matmul(
                        (at(values, p, 0, tile), stride(values, 1)),
                        (at(across, 0), stride(across, 0), 1),
                        (at(half, p), stride(half, 1)),
                        (len(across), columns, channels),
                        False,
                    )
