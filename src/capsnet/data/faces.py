"""Generated line drawings of faces, for asking whether a model minds where the parts are."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np
from PIL import Image, ImageDraw

from capsnet.data.dataset import Dataset
from capsnet.data.loading import load_dataset

SIDE = 40
FACE = ("eye", "eye", "nose", "mouth")
LABELS = ("face", "other")
_FINER = 4
"""Lines are drawn this many times larger, and reduced to smooth them."""
# Points are complex numbers, in radii of the head, with the imaginary axis pointing down.
_PLACES = np.array([-0.42 - 0.36j, 0.42 - 0.36j, 0.08j, 0.58j])
_CIRCLE = np.exp(1j * np.linspace(0, 2 * np.pi, 25))
_STROKES = {
    "eye": [0.15 * _CIRCLE],
    "nose": [np.array([-0.17j, 0.16 + 0.13j, -0.16 + 0.13j, -0.17j])],
    "mouth": [0.28 * _CIRCLE[1:12] - 0.17j],
    "cross": [0.15 * np.array([-1 - 1j, 1 + 1j]), 0.15 * np.array([1 - 1j, -1 + 1j])],
    "bar": [np.array([-0.18j, 0.18j])],
    "nothing": [],
}
_FOREIGN = [name for name in _STROKES if name not in FACE]
_SCRAMBLES = sorted(set(permutations(FACE)) - {FACE})


def generate_faces(count: int) -> Dataset:
    """Faces, and as many heads in which some parts are missing or are other marks.

    No part of a face is ever in the wrong place.
    """
    rng, heads = np.random.default_rng(0), []
    for number in range(count):
        spoiled = rng.permutation(len(FACE))[: number % 2 * rng.integers(1, 3)]
        heads.append([rng.choice(_FOREIGN) if i in spoiled else x for i, x in enumerate(FACE)])
    images = np.stack([_draw(parts, (1, number)) for number, parts in enumerate(heads)])
    return replace(load_dataset((images, np.resize(LABELS, count))), name="faces")


def face_twins(count: int) -> tuple[np.ndarray, np.ndarray]:
    """New faces as uint8 [count, 1, SIDE, SIDE], and the same with their parts misplaced."""
    whole = [_draw(FACE, (2, number)) for number in range(count)]
    scrambled = [_draw(_SCRAMBLES[n % len(_SCRAMBLES)], (2, n)) for n in range(count)]
    return np.stack(whole)[:, None], np.stack(scrambled)[:, None]


def _draw(parts: Sequence[str], seed: tuple[int, int]) -> np.ndarray:
    """A head with `parts` in the four places. The `seed` decides all else."""
    rng = np.random.default_rng(seed)
    radius, tilt, right, down, pen = rng.uniform((14, -15, -2, -2, 1), (17, 15, 2, 2, 1.6))
    places = _PLACES + rng.uniform(-0.04, 0.04, (len(_PLACES), 2)) @ (1, 1j)
    sizes = rng.uniform(0.85, 1.15, len(_PLACES))
    lines = [_CIRCLE]
    for part, place, size in zip(parts, places, sizes, strict=True):
        lines += [place + size * stroke for stroke in _STROKES[part]]
    image = Image.new("L", (SIDE * _FINER,) * 2)
    canvas, centre = ImageDraw.Draw(image), complex(SIDE / 2 + right, SIDE / 2 + down)
    for line in lines:
        points = _FINER * (centre + radius * np.exp(1j * np.radians(tilt)) * line)
        canvas.line([(p.real, p.imag) for p in points], 255, round(pen * _FINER))
    return np.asarray(image.reduce(_FINER))
