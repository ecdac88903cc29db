"""The one way in for every kind of data."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from capsnet.data.array_files import load_npy, load_npz, meaning_of
from capsnet.data.array_sets import load_built_in, load_python
from capsnet.data.builtin import BUILT_IN, STEREO, list_datasets
from capsnet.data.dataset import Dataset
from capsnet.data.decoding import Decoding
from capsnet.data.folders import list_folders, list_unlabelled
from capsnet.data.manifest import MANIFEST_SUFFIXES, list_manifest
from capsnet.data.sample_files import decode_files
from capsnet.data.splits import check_given_split
from capsnet.data.stereo_sets import load_stereo
from capsnet.data.wording import quoted, some
from capsnet.errors import CapsnetError, require_positive, unknown_name
from capsnet.options.data import DataOptions, TaskName

_DEFAULTS = DataOptions()


def load_dataset(
    source: Any,
    options: DataOptions = _DEFAULTS,
    *,
    decoding: Decoding | None = None,
    default_size: int | None = None,
) -> Dataset:
    """Read and check a built-in set, a path, `(x, y)`, a torch Dataset, or a dict of those.

    With a model's `decoding`, samples are decoded as that model's were, and the set need not be
    fit for training. `default_size` is the side that larger image files are shrunk to where
    `options.size` is not given.
    """
    if isinstance(source, Dataset):
        return source
    if options.size is not None:
        require_positive(size=options.size)
    if options.task not in (None, *get_args(TaskName)):
        raise unknown_name("task", str(options.task), get_args(TaskName))
    named = isinstance(source, str | os.PathLike)
    manifest = named and Path(source).suffix.lower() in MANIFEST_SUFFIXES
    if (options.target or options.group) and not manifest and not decoding:
        raise CapsnetError("--target and --group name columns of a manifest. Leave them out.")

    if not named:
        dataset = load_python(source, options, decoding)
    elif source in BUILT_IN:
        dataset = load_built_in(source, options, decoding)
    elif source in STEREO:
        dataset = load_stereo(source, options, decoding)
    else:
        path = Path(source).expanduser()
        dataset = _load_path(path, options, decoding, default_size)
        dataset = replace(dataset, path=str(path.absolute()))
    if decoding is None:
        _require_learnable(dataset)
        check_given_split(dataset)
    return dataset


def _load_path(
    path: Path, options: DataOptions, decoding: Decoding | None, default_size: int | None
) -> Dataset:
    suffix = path.suffix.lower()
    if not os.path.exists(path):  # noqa: PTH110 (which raises on a name that is too long)
        built_in = unknown_name("built-in set", str(path), list_datasets())
        raise CapsnetError(f"There is no file or folder {quoted(path)}. {built_in}")
    if path.is_dir():
        if any((m := meaning_of(file.stem)) and m.role == "y" for file in path.glob("*.npy")):
            return load_npy(path, options, decoding)
        unlabelled = options.task == "unlabelled"
        listing = list_unlabelled(path) if unlabelled else list_folders(path, options.task)
    elif suffix in (".npz", ".npy"):
        return (load_npz if suffix == ".npz" else load_npy)(path, options, decoding)
    elif suffix in MANIFEST_SUFFIXES:
        listing = list_manifest(path, options)
    else:
        raise CapsnetError(
            f"Expected a folder, a .csv or .tsv manifest, or an .npz or .npy file, got "
            f"{quoted(path)}. Unpack an archive first, and save a spreadsheet as CSV UTF-8."
        )
    decoded = decode_files(path, listing.paths, options, decoding, default_size)
    return Dataset(
        name=path.resolve().name,
        x=decoded.x,
        decoding=decoded.decoding,
        ids=listing.ids,
        groups=listing.groups,
        given_split=listing.given_split,
        notes=[*listing.notes, *decoded.notes],
        **vars(listing.targets),
    )


def _require_learnable(dataset: Dataset) -> None:
    y = dataset.y
    if dataset.task == "unlabelled" or not np.all(y == y[0]):
        return
    if dataset.task == "single-label":
        raise CapsnetError(
            f"Expected at least two classes in {dataset.name}, got only one class, "
            f"{dataset.labels[y[0]]!r}. Add another, or, if that is the folder that holds the "
            "class folders, pass it instead."
        )
    raise CapsnetError(
        f"Every sample of {dataset.name} has the same targets, {some(y[0].tolist())}, so there "
        "is nothing to learn. Check the labels."
    )
