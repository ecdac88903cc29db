"""NIfTI volumes."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from capsnet.data import limits
from capsnet.data.wording import dimensions, quoted
from capsnet.errors import CapsnetError


def volume_layout(shape: tuple[int, ...]) -> str:
    """NIfTI stores x, y, z and then time or modality, which becomes the channels."""
    return "WHDC"[: len(shape)]


def probe_volume(path: Path) -> tuple[int, ...]:
    """The shape that `read_volume` gives, from the header alone."""
    volume, orientation = _open(path)
    return _oriented(np.broadcast_to(0, volume.shape), orientation).shape


def read_volume(path: Path) -> np.ndarray:
    """The voxels in their own units, with axes towards right, front and top, however stored."""
    volume, orientation = _open(path)
    return _oriented(volume.get_fdata(dtype=np.float32), orientation)


def _open(path: Path) -> tuple[Any, np.ndarray]:
    try:
        import nibabel
    except ImportError:
        raise CapsnetError(
            f"Reading {quoted(path)} needs nibabel, which the extra 'nifti' installs. "
            "Run: pip install nibabel"
        ) from None
    volume: Any = nibabel.load(path, mmap=False)
    if len(volume.shape) < 3 or volume.get_data_dtype().kind not in "iuf":
        raise CapsnetError(
            f"Expected a volume of real numbers in {quoted(path)}, got {dimensions(volume.shape)} "
            f"of {volume.get_data_dtype()}. Save it as .npy or as an image."
        )
    limits.require_within(
        math.prod(volume.shape), limits.MAX_FILE_VALUES, "voxels", quoted(path), "Resample it."
    )
    return volume, nibabel.io_orientation(volume.affine)


def _oriented(voxels: np.ndarray, orientation: np.ndarray) -> np.ndarray:
    from nibabel import apply_orientation

    voxels = voxels.reshape(*voxels.shape[:3], -1)
    return apply_orientation(voxels[..., 0] if voxels.shape[3] == 1 else voxels, orientation)
