"""Drawing shaded boxes, balls and cylinders through a pinhole camera."""

import math

import numpy as np

from capsnet.data.solid_shapes import BALL, BOX, NOTHING
from capsnet.kernels.jit import kernel, piece

_RAYS = 2
"""Rays along each side of a pixel, which smooth the edges."""
_AMBIENT = 0.35
_BACKGROUND = 0.1

Vector = tuple[float, float, float]


@piece
def _dot(one: Vector, other: Vector) -> float:
    return one[0] * other[0] + one[1] * other[1] + one[2] * other[2]


@piece
def _times(matrix: np.ndarray, vector: Vector) -> Vector:
    x, y, z = vector
    return (
        matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z,
        matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z,
        matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z,
    )


@piece
def _hit(kind: int, eye: Vector, ray: Vector) -> tuple[float, Vector]:
    """How far along `ray` a unit part begins (infinity for a miss), and its normal there."""
    near, far, normal = 0.0, math.inf, (0.0, 0.0, 1.0)
    if kind != BOX:
        round_z = 1.0 if kind == BALL else 0.0
        start, step = (eye[0], eye[1], eye[2] * round_z), (ray[0], ray[1], ray[2] * round_z)
        # A ray along a cylinder's very axis would otherwise divide zero by zero.
        a, b = _dot(step, step) + 1e-18, _dot(start, step)
        discriminant = b * b - a * (_dot(start, start) - 1)
        if discriminant < 0:
            return math.inf, normal
        root = math.sqrt(discriminant)
        near, far = (-b - root) / a, (-b + root) / a
        normal = (start[0] + near * step[0], start[1] + near * step[1], start[2] + near * step[2])
    for axis in range(3):
        if kind == BOX or (kind != BALL and axis == 2):
            side, rate = -math.copysign(1.0, ray[axis]), 1 / ray[axis]
            enters = (side - eye[axis]) * rate
            far = min(far, (-side - eye[axis]) * rate)
            if enters > near:
                near, normal = enters, (side * (axis == 0), side * (axis == 1), side * (axis == 2))
    return (near if 0 < near <= far else math.inf), normal


@piece
def _window(placement: np.ndarray, axis: int, focus: float, side: int) -> tuple[int, int]:
    """The range of rays along one axis of the image that can meet a part."""
    low, high = math.inf, -math.inf
    for corner in range(8):
        point = _times(placement, (corner % 2 * 2 - 1.0, (corner & 2) - 1.0, corner // 4 * 2 - 1.0))
        depth = -(point[2] + placement[2, 3])
        if depth <= 0:
            return 0, side
        position = side / 2 + focus * (point[axis] + placement[axis, 3]) / depth
        low, high = min(low, position), max(high, position)
    return int(min(max(low, 0), side)), int(min(max(high + 1, 0), side))


@kernel
def cast_rays(
    kinds: np.ndarray,
    shades: np.ndarray,
    placements: np.ndarray,
    inverses: np.ndarray,
    lamps: np.ndarray,
    zoom: float,
    images: np.ndarray,
) -> None:
    """Add to each of the black, square `images` its parts, as seen from the origin along -z.

    `placements` [N, P, 4, 4] take parts to the camera's frame, in which `lamps` [N, 3] lie too.
    A point `zoom` times as far ahead as aside is at the image's edge.
    """
    side = images.shape[1] * _RAYS
    focus = zoom * side / 2
    depths, light = np.empty((side, side)), np.empty((side, side))
    for image in range(len(images)):
        depths.fill(math.inf)
        light.fill(_BACKGROUND)
        lamp = (lamps[image, 0], lamps[image, 1], lamps[image, 2])
        for part in range(kinds.shape[1]):
            kind, inverse = kinds[image, part], inverses[image, part]
            if kind == NOTHING:
                break
            eye, back = (inverse[0, 3], inverse[1, 3], inverse[2, 3]), inverse.T
            left, right = _window(placements[image, part], 0, focus, side)
            bottom, top = _window(placements[image, part], 1, focus, side)
            for y in range(bottom, top):
                for x in range(left, right):
                    ray = _times(inverse, (x + (1 - side) / 2, y + (1 - side) / 2, -focus))
                    depth, normal = _hit(kind, eye, ray)
                    if depth < depths[y, x]:
                        normal = _times(back, normal)
                        direct = max(_dot(normal, lamp), 0) / math.sqrt(_dot(normal, normal))
                        depths[y, x] = depth
                        light[y, x] = min(shades[image, part] * (_AMBIENT + direct), 1)
        for y in range(side):
            for x in range(side):
                images[image, (side - 1 - y) // _RAYS, x // _RAYS] += light[y, x] / _RAYS**2
