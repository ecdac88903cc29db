"""Sets that are never downloaded. A study uses them if they are in the data folder."""

import re
import zipfile
from dataclasses import replace
from typing import IO

import numpy as np

from capsnet.data.builtin import data_folder
from capsnet.data.dataset import Dataset
from capsnet.data.loading import load_dataset
from capsnet.data.sample_files import decode_files
from capsnet.data.smallnorb import SMALLNORB_FILES
from capsnet.data.viewpoints import Viewpoints, viewpoint_pose
from capsnet.data.wording import dimensions, quoted, reading
from capsnet.errors import CapsnetError
from capsnet.options.data import DataOptions

_AFFNIST_SIDE = 40
_COIL_STEP_DEGREES = 5


def has_smallnorb() -> bool:
    return any(data_folder("smallnorb").glob(f"{SMALLNORB_FILES[0]}*"))


def read_affnist(batches: int | None = None) -> Dataset | None:
    """The first `batches` of affNIST's test batches. Samples at one place in each are a group."""
    folder = data_folder("affnist")
    if not any(folder.glob("[!.]*")):
        return None
    archive, root = folder / "test_batches.zip", folder / "test_batches"
    with reading(quoted(folder), "affNIST", "Put test_batches.zip there, packed or unpacked."):
        place = root if root.is_dir() else zipfile.Path(archive, "test_batches/")
        files = {f.name: f for f in place.iterdir() if re.fullmatch(r"\d+\.mat", f.name)}
        if not files:
            raise ValueError("there is no test_batches/1.mat")
    parts = []
    for name in sorted(files, key=lambda name: int(name.removesuffix(".mat")))[:batches]:
        with reading(quoted(str(files[name])), "an affNIST batch"), files[name].open("rb") as file:
            parts.append(_affnist_batch(file))
    x, y = map(np.concatenate, zip(*parts, strict=True))
    groups = np.concatenate([np.arange(len(labels)) for _, labels in parts])
    return replace(load_dataset((x, y)), name="affNIST", y=y, labels=range(10), groups=groups)


def _affnist_batch(file: IO[bytes]) -> tuple[np.ndarray, np.ndarray]:
    from scipy.io import loadmat

    data = loadmat(file)["affNISTdata"][0, 0]
    x, y = data["image"].T, data["label_int"].ravel().astype(np.int64)
    if x.shape != (len(y), _AFFNIST_SIDE**2) or x.dtype != np.uint8:
        raise ValueError(f"expected 1600x{len(y)} bytes, got {dimensions(x.T.shape)} {x.dtype}")
    if not np.isin(y, range(10)).all():
        raise ValueError(f"expected labels 0 to 9, got {y.min()} to {y.max()}")
    return x.reshape(-1, _AFFNIST_SIDE, _AFFNIST_SIDE), y


def read_coil20(size: int) -> Dataset | None:
    """COIL-20's photos of objects on a turntable (Nene, Nayar and Murase), with their azimuths."""
    folder = data_folder("coil20")
    if not any(folder.glob("[!.]*")):
        return None
    named = ((re.fullmatch(r"obj(\d+)__(\d+)\.png", p.name), p) for p in folder.rglob("*.png"))
    found = sorted((int(name[1]), int(name[2]), str(path)) for name, path in named if name)
    if not found or len({each[:2] for each in found}) < len(found):
        raise CapsnetError(
            f"Expected COIL-20 in {quoted(folder)}, with each view once, as obj1__0.png and so on, "
            f"got {'views twice' if found else 'none'}. Unpack coil-20-proc there, and no more."
        )
    objects, views, paths = zip(*found, strict=True)
    decoded = decode_files(folder, paths, DataOptions(size=size), None, None)
    labels, y = np.unique(objects, return_inverse=True)
    azimuth, level = _COIL_STEP_DEGREES * np.array(views, float), np.zeros(len(y))
    return Dataset(
        name="coil20",
        x=decoded.x,
        y=y,
        task="single-label",
        labels=labels.tolist(),
        ids=[f"obj{number}__{view}" for number, view, _ in found],
        decoding=decoded.decoding,
        viewpoints=Viewpoints(
            instance=y,
            azimuth=azimuth,
            elevation=level,
            lighting=level,
            pose=viewpoint_pose(azimuth, level),
        ),
    )
