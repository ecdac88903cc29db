"""The objects of `solids`: boxes, balls and cylinders, in proportions drawn for each instance.

An object faces along x and stands along y. A part off the middle plane z = 0 has a mirror image.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from capsnet.data.viewpoints import rotation, translation

NOTHING, BOX, BALL, CYLINDER = range(4)
"""Each fills the cube from -1 to 1. The cylinder's axis is z."""
_MOST_PARTS = 10
_CORNERS = np.array([(*corner, 1) for corner in product((-1, 1), repeat=3)]).T
_MIRROR = np.diag([1, 1, -1, 1])

Draw = Callable[[float, float], float]
Part = tuple[int, np.ndarray]
Point = Sequence[float] | np.ndarray


class Shape(NamedTuple):
    """The parts of one object, padded with NOTHING."""

    kinds: np.ndarray
    shades: np.ndarray
    placements: np.ndarray
    """[P, 4, 4] from each part's frame to the object's."""
    inverses: np.ndarray


def _block(kind: int, centre: Point, radii: Point, lean: float = 0) -> Part:
    return kind, translation(centre) @ rotation(2, lean) @ np.diag([*radii, 1])


def _limb(kind: int, start: Point, end: Point, width: float, thickness: float = 0) -> Part:
    """A part from `start` to `end`. Its `width` lies as nearly along x as it can."""
    along = np.subtract(end, start) / 2
    thin = np.cross(along, (1, 0, 0))
    wide = np.cross(thin, along)
    matrix = translation(start + along)
    matrix[:3, 0] = wide * width / np.linalg.norm(wide)
    matrix[:3, 1] = thin * (thickness or width) / np.linalg.norm(thin)
    matrix[:3, 2] = along
    return kind, matrix


def _either(draw: Draw, usual: int, other: int) -> int:
    return usual if draw(0, 1) < 0.6 else other


def _body(draw: Draw, height: float, length: float, depth: float, width: float) -> Part:
    """A long part of any kind. Categories share their kinds of part, so none is a giveaway."""
    kind = int(draw(BOX, CYLINDER + 1))
    bulk = 1.15 if kind == BALL else 0.85 if kind == BOX else 0.95
    radii = np.diag([width * bulk, depth * bulk, length, 1])
    return kind, translation((0, height, 0)) @ np.eye(4)[[2, 1, 0, 3]] @ radii


def _legs(draw: Draw, length: float, width: float, height: float) -> Iterator[Part]:
    kind, radius, splay = _either(draw, BOX, CYLINDER), draw(0.05, 0.12), draw(1, 1.35)
    for x in (-length, length):
        yield _limb(kind, (x, 0, width), (x * splay, -height, width * splay), radius)


def _slab(draw: Draw, length: float, width: float) -> Part:
    kind, thickness = _either(draw, BOX, CYLINDER), draw(0.04, 0.16)
    return _limb(kind, (0, -thickness, 0), (0, thickness, 0), length, width)


def _animal(draw: Draw) -> Iterator[Part]:
    length, girth, head = draw(0.55, 0.85), draw(0.22, 0.45), draw(0.14, 0.24)
    yield _body(draw, 0.1, length, draw(0.22, 0.4), girth)
    yield from _legs(draw, 0.6 * length, 0.6 * girth, draw(0.5, 0.95))
    x, y = length + draw(0.05, 0.35), draw(0.25, 0.85)
    yield _limb(CYLINDER, (0.7 * length, 0.1, 0), (x, y, 0), head * draw(0.5, 0.9))
    radii = (head * draw(1.1, 1.7), head, head)
    yield _block(_either(draw, BALL, BOX), (x + 0.1, y, 0), radii, draw(-40, 5))
    yield _limb(BALL, (x, y, 0.05), (x - 0.05, y + draw(0.2, 0.4), draw(0.1, 0.3)), 0.06)
    tip = (-length - draw(0.1, 0.45), draw(0.3, 0.6) * np.sign(draw(-1, 1)), 0)
    yield _limb(CYLINDER, (-0.9 * length, 0.15, 0), tip, draw(0.03, 0.07))


def _car(draw: Draw) -> Iterator[Part]:
    length, width, height = draw(0.75, 1.1), draw(0.28, 0.52), draw(0.14, 0.26)
    yield _body(draw, 0, length, height, width * 1.1)
    cabin, roof = length * draw(0.25, 0.6), draw(0.25, 0.45)
    centre = (draw(-0.8, 0.6) * (length - cabin), height / 2, 0)
    yield _block(_either(draw, BOX, BALL), centre, (cabin, roof, width * draw(0.65, 0.9)))
    wheel, axle, tread = draw(0.17, 0.3), length * draw(0.52, 0.7), draw(0.06, 0.12)
    for x in (-axle, axle):
        yield _block(CYLINDER, (x, -height, width), (wheel, wheel, tread))


def _chair(draw: Draw) -> Iterator[Part]:
    length, width, back = draw(0.38, 0.6), draw(0.38, 0.85), draw(0.5, 1.05)
    yield _slab(draw, length, width)
    yield from _legs(draw, 0.7 * length, 0.7 * width, draw(0.45, 0.9))
    foot, top = np.array([-0.9 * length, 0, 0]), np.array([-length - draw(0, 0.25), back, 0])
    gap, post = max(draw(-0.5, 0.6), 0), np.array([0, 0, 0.7 * width])
    yield _limb(BOX, foot + gap * (top - foot), top, draw(0.04, 0.1), width * draw(0.75, 1))
    yield _limb(CYLINDER, foot + post, top + post, 0.05)
    if draw(0, 1) < 0.35:
        yield _block(BOX, (-0.1, 0.15, width), (0.8 * length, 0.15, 0.06))


def _plane(draw: Draw) -> Iterator[Part]:
    length, girth = draw(0.8, 1.1), draw(0.13, 0.3)
    yield _body(draw, 0, length, girth, girth)
    span, root, sweep = draw(0.55, 1.1), draw(0, 0.35), draw(0, 0.5)
    kind = _either(draw, BOX, CYLINDER)
    yield _limb(kind, (root, 0, 0), (root - sweep, draw(0, 0.15), span), draw(0.12, 0.28), 0.04)
    tail = (-0.8 * length, 0, 0)
    yield _limb(kind, tail, (-length, 0.03, girth + draw(0.1, 0.3)), draw(0.08, 0.15), 0.03)
    yield _limb(BOX, tail, (-length, girth + draw(0.15, 0.4), 0), draw(0.09, 0.17), 0.035)
    if draw(0, 1) < 0.5:
        yield _block(BALL, (root - 0.3 * sweep + 0.1, -0.05, 0.5 * span), (0.25, 0.1, 0.1))


def _table(draw: Draw) -> Iterator[Part]:
    length, width, height = draw(0.45, 0.95), draw(0.3, 0.6), draw(0.5, 1.1)
    yield _slab(draw, length, width)
    yield from _legs(draw, 0.7 * length, 0.7 * width, height)
    if draw(0, 1) < 0.35:
        yield _block(BOX, (0, -0.6 * height, 0), (0.75 * length, 0.03, 0.75 * width))
    if draw(0, 1) < 0.5:  # something stands on it
        size, kind = draw(0.12, 0.28), int(draw(BOX, CYLINDER + 1))
        x = length * draw(-0.6, 0.6)
        yield _limb(kind, (x, 0, 0), (x, size * draw(1.5, 2.2), 0), size)


_BUILDERS = {"animal": _animal, "car": _car, "chair": _chair, "plane": _plane, "table": _table}
CATEGORIES = tuple(_BUILDERS)


@lru_cache(maxsize=4096)
def shape_of(instance: int) -> Shape:
    """The object with this number, of category `instance % 5`, centred in the unit ball."""
    draw = np.random.RandomState(instance).uniform  # whose stream NumPy never changes
    tone = draw(0.5, 0.8)
    kinds, shades = np.full(_MOST_PARTS, NOTHING), np.zeros(_MOST_PARTS)
    placements, count = np.tile(np.eye(4), (_MOST_PARTS, 1, 1)), 0
    for kind, matrix in _BUILDERS[CATEGORIES[instance % len(CATEGORIES)]](draw):
        shade = tone + draw(-0.2, 0.2)
        for placement in (matrix, _MIRROR @ matrix) if matrix[2, 3] else (matrix,):
            kinds[count], shades[count], placements[count] = kind, shade, placement
            count += 1
    corners = np.hstack(list(placements[:count] @ _CORNERS))[:3].T
    centre = (corners.min(0) + corners.max(0)) / 2
    # Every category has the same range of sizes, so that size gives none away.
    scale = draw(0.75, 1) / np.linalg.norm(corners - centre, axis=1).max()
    placements = np.diag([scale, scale, scale, 1]) @ translation(-centre) @ placements
    return Shape(kinds, shades, placements, np.linalg.inv(placements))
