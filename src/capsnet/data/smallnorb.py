"""smallNORB: stereo photographs of 50 toys from known viewpoints (LeCun, Huang and Bottou)."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from capsnet.data.formats import read_norb
from capsnet.data.viewpoints import StereoPairs, Viewpoints, viewpoint_pose

SMALLNORB_FILES = tuple(
    f"smallnorb-5x{instances}x9x18x6x2x96x96-{split}-{content}.mat"
    for instances, split in (("46789", "training"), ("01235", "testing"))
    for content in ("dat", "cat", "info")
)
_SHAPE = (2, 96, 96)
_LAST_CATEGORY = 4
_LAST_INFO = (9, 8, 34, 5)
"""Instance, step of elevation, tens of degrees of azimuth, and lighting."""


def read_smallnorb(paths: Sequence[Path]) -> StereoPairs:
    """The set in these files, which are in the order of `SMALLNORB_FILES`."""
    labels = [
        np.concatenate([*read_norb(path, "<i4", (), [_LAST_CATEGORY])]) for path in paths[1::3]
    ]
    counts = [len(part) for part in labels]

    def read(
        files: Sequence[Path], dtype: str, sample: tuple[int, ...], top: Sequence[int]
    ) -> Iterator[np.ndarray]:
        for path, count in zip(files, counts, strict=True):
            yield from read_norb(path, dtype, sample, top, count)

    y = np.concatenate(labels).astype(np.int64)
    instance, step, tens, lighting = np.concatenate([*read(paths[2::3], "<i4", (4,), _LAST_INFO)]).T
    azimuth, elevation = 10.0 * tens, 30 + 5.0 * step
    return StereoPairs(
        y=y,
        given_split=np.repeat(["train", "test"], counts),
        viewpoints=Viewpoints(
            instance=10 * y + instance,
            azimuth=azimuth,
            elevation=elevation,
            lighting=lighting,
            pose=viewpoint_pose(azimuth, elevation),
        ),
        shape=_SHAPE,
        chunks=lambda: read(paths[::3], "u1", _SHAPE, [255]),
        files=paths,
    )
