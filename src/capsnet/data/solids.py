"""`solids`: generated stereo pairs of shaded objects, and the renderer that draws them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from capsnet.data.solid_shapes import CATEGORIES, shape_of
from capsnet.data.storage import spans
from capsnet.data.viewpoints import StereoPairs, Viewpoints, rotation, translation, viewpoint_pose
from capsnet.errors import CapsnetError

_SHAPE = (2, 32, 32)
_DISTANCE = 6
_HALF_FIELD = 1.05
"""How far aside from the point looked at the image's edge is."""
_TOE_IN_DEGREES = 5
_EYES = translation((0, 0, -_DISTANCE)) @ rotation(1, (_TOE_IN_DEGREES, -_TOE_IN_DEGREES))
_SPLITS = {"train": (75, 160), "val": (250, 6), "test": (500, 8)}
"""The number of instances, and of views of each. Scores vary most between instances."""
_AZIMUTHS, _ELEVATIONS = np.arange(0, 360, 20), np.arange(30, 75, 5)
_SHIFT = (0.15, 0.15, 0.5)
_SOURCES = ("solids.py", "solid_shapes.py", "ray_casting.py", "viewpoints.py")


def render_solids(
    instances: ArrayLike, poses: ArrayLike, lighting: ArrayLike = (-0.3, 0.5, 0.5)
) -> Tensor:
    """Stereo pairs, left eye first, as float32 [B, 2, 32, 32] in 0..1.

    `instances` [B] are whole numbers from 0, each an object of category `instance % 5`.
    `poses` [B, 4, 4] are affine, as `viewpoint_pose` gives. `lighting` [B, 3] points at the lamp
    in the viewer's frame, and its length is the lamp's strength. Any of the three may be given
    once for the whole batch.
    """
    from capsnet.data.ray_casting import cast_rays  # Numba is slow to import

    instances, poses, lighting = _checked(instances, poses, lighting)
    distinct, rows = np.unique(instances, return_inverse=True)
    kinds, shades, placements, inverses = (
        np.stack(field)[rows.repeat(2)]
        for field in zip(*map(shape_of, distinct.tolist()), strict=True)
    )
    views = (_EYES @ poses[:, None]).reshape(-1, 1, 4, 4)
    lamps = (_EYES[:, :3, :3] @ lighting[:, None, :, None]).reshape(-1, 3)
    images = np.zeros((len(views), *_SHAPE[1:]), np.float32)
    placements, inverses = views @ placements, inverses @ np.linalg.inv(views)
    cast_rays(kinds, shades, placements, inverses, lamps, _DISTANCE / _HALF_FIELD, images)
    return torch.from_numpy(images).view(-1, *_SHAPE)


def generate_solids() -> StereoPairs:
    """The fixed set. Each instance is in one split, under viewpoints that all differ."""
    rng = np.random.RandomState(0)  # whose stream NumPy never changes
    counts = np.concatenate([np.full(*sizes) for sizes in _SPLITS.values()])
    instance = np.arange(len(counts)).repeat(counts)
    grid = np.stack(np.meshgrid(_AZIMUTHS, _ELEVATIONS), -1).reshape(-1, 2).astype(float)
    azimuth, elevation = np.concatenate([rng.permutation(grid)[:count] for count in counts]).T
    shift = rng.uniform(-1, 1, (len(instance), 3)) * _SHIFT
    aside, above, strength = rng.uniform((-75, 0, 0.3), (75, 70, 1), (len(instance), 3)).T
    lighting = (rotation(1, aside) @ rotation(0, -above))[:, :3, 2] * strength[:, None]
    pose = viewpoint_pose(azimuth, elevation, shift)

    def chunks() -> Iterator[np.ndarray]:
        for rows in spans(len(instance), _SHAPE):
            images = render_solids(instance[rows], pose[rows], lighting[rows])
            yield (images.numpy() * 255).round().astype(np.uint8)

    return StereoPairs(
        y=instance % len(CATEGORIES),
        given_split=np.repeat(list(_SPLITS), [count * views for count, views in _SPLITS.values()]),
        viewpoints=Viewpoints(
            instance=instance, azimuth=azimuth, elevation=elevation, lighting=lighting, pose=pose
        ),
        shape=_SHAPE,
        chunks=chunks,
        files=[Path(__file__).with_name(name) for name in _SOURCES],
    )


def _checked(
    instances: ArrayLike, poses: ArrayLike, lighting: ArrayLike
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    numbers = np.atleast_1d(np.asarray(instances))
    matrices, lamps = np.asarray(poses).astype(float), np.asarray(lighting).astype(float)
    sizes = {numbers.shape, matrices.shape[:-2], lamps.shape[:-1]} - {(), (1,)} or {(1,)}
    batch = sizes.pop()
    shaped = matrices.shape[-2:] == (4, 4) and lamps.shape[-1:] == (3,)
    if not shaped or sizes or len(batch) != 1 or not batch[0]:
        raise CapsnetError(
            "Expected instances [B], poses [B, 4, 4] and lighting [B, 3], with B from 1 up, got "
            f"{numbers.shape}, {matrices.shape} and {lamps.shape}."
        )
    if numbers.dtype.kind not in "iu" or numbers.min() < 0 or numbers.max() >= 2**32:
        raise CapsnetError("Expected instances to be whole numbers from 0 up to 2**32 - 1.")
    if not (np.isfinite(matrices).all() and np.isfinite(lamps).all()):
        raise CapsnetError("Expected finite poses and lighting, got NaN or infinity.")
    affine = np.allclose(matrices[..., 3, :], (0, 0, 0, 1), atol=1e-5)
    if not affine or not np.linalg.det(matrices).all():
        raise CapsnetError(
            "Expected each pose to be invertible, with 0, 0, 0, 1 as its last row. Transpose "
            "matrices that are made for row vectors."
        )
    return (
        np.broadcast_to(numbers, batch),
        np.broadcast_to(matrices, (*batch, 4, 4)),
        np.broadcast_to(lamps, (*batch, 3)),
    )
