"""Class folders, with or without split folders above them."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from capsnet.data.dataset import split_name
from capsnet.data.sample_files import kind_of
from capsnet.data.targets import Targets, classes, natural_order, no_targets
from capsnet.data.text_labels import text_targets
from capsnet.data.wording import quoted, reading, some
from capsnet.errors import CapsnetError
from capsnet.options.data import TaskName

_SYSTEM_NAMES = ("__macosx", "@eadir", "thumbs.db", "desktop.ini")
_UNREADABLE_SAMPLES = (
    *(".dcm", ".dicom", ".heic", ".heif", ".avif", ".jxl", ".svg", ".psd", ".dng", ".cr2", ".nef"),
    *(".nrrd", ".mha", ".mhd", ".npz"),
)


@dataclass(frozen=True)
class Listing:
    """Files with what is known of them, before any is decoded."""

    paths: list[str]
    ids: list[str]
    targets: Targets
    notes: list[str]
    groups: np.ndarray | None = None
    given_split: np.ndarray | None = None


def walk(folder: str | Path, ignored: list[str], above: tuple[str, ...] = ()) -> Iterator[str]:
    """The sample files under `folder`, in order. Other files are added to `ignored`."""
    if (real := os.path.realpath(folder)) in above:
        raise CapsnetError(f"The link {quoted(folder)} leads to a folder above it. Remove it.")
    for entry in _entries(folder):
        if entry.is_dir():
            yield from walk(entry.path, ignored, (*above, real))
        elif _is_sample(entry, ignored):
            yield entry.path


def list_folders(root: Path, task: TaskName | None) -> Listing:
    """The samples under `root`, each labelled by its class folder."""
    ignored: list[str] = []
    top = _subfolders(root, ignored)
    splits = {entry.name: _split_of(entry) for entry in top}
    if {"train", "test"} <= {split_name(name) for name in splits}:
        splits = {name: split or split_name(name) for name, split in splits.items()}
    paths, labels, given = [], [], []
    for parent in top if any(splits.values()) else [None]:
        split = splits[parent.name] if parent else None
        if parent and not split:
            if stray := next(walk(parent.path, ignored), None):
                raise _outside_splits(root, stray)
            continue
        for folder in _subfolders(parent.path, ignored) if parent else top:
            found = list(walk(folder.path, ignored))
            if not found:
                ignored.append(folder.path)
            paths += found
            labels += [folder.name] * len(found)
            given += [split] * len(found)
    if not paths:
        raise CapsnetError(
            f"Expected a folder of images, NIfTI volumes or .npy files for each class in "
            f"{quoted(root)}, got none. For a manifest or an .npz file, pass the file itself."
        )
    prefix = len(top[0].path) - len(top[0].name)
    ids = [path[prefix:].replace(os.sep, "/") for path in paths]
    notes = _note_ignored(ignored, prefix)
    if any(name.count("/") > (2 if given[0] else 1) for name in ids):
        notes.append(
            "Subfolders of a class were merged. If they are patients or other groups, list the "
            "files in a manifest with a group column, so that each stays in one split."
        )
    if task in (None, "single-label"):
        targets = classes(labels)
    else:
        targets = text_targets({"target": labels}, task, lambda row: quoted(paths[row]))
    return Listing(paths, ids, targets, notes, given_split=np.array(given) if given[0] else None)


def list_unlabelled(root: Path) -> Listing:
    """The samples at any depth under `root`. Its train, val and test folders are splits."""
    ignored: list[str] = []
    paths = list(walk(root, ignored))
    if not paths:
        raise CapsnetError(
            f"Expected images in {quoted(root)} or its subfolders, got none. For a manifest or "
            "an array file, pass the file itself."
        )
    prefix = len(os.path.join(root, ""))  # noqa: PTH118 (which adds the separator if need be)
    ids = [path[prefix:].replace(os.sep, "/") for path in paths]
    splits = {e.name: _split_of(e) or split_name(e.name) for e in _entries(root) if e.is_dir()}
    given = [splits.get(name.split("/")[0]) for name in ids]
    if any(given) and not all(given):
        raise _outside_splits(root, paths[given.index(None)])
    given_split = np.array(given) if given[0] else None
    notes = _note_ignored(ignored, prefix)
    return Listing(paths, ids, no_targets(len(paths)), notes, given_split=given_split)


def _outside_splits(root: Path, stray: str) -> CapsnetError:
    return CapsnetError(
        f"Expected only train, val and test folders in {quoted(root)}, but "
        f"{quoted(stray)} is in none of them. Move its folder away or into a split."
    )


def _note_ignored(ignored: list[str], prefix: int) -> list[str]:
    names = some([path[prefix:] for path in ignored], 3)
    return [f"Ignored, as not samples: {names}."] if ignored else []


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    with reading(quoted(folder), "a folder", "Check its permissions."), os.scandir(folder) as found:
        shown = [e for e in found if e.name[0] != "." and e.name.lower() not in _SYSTEM_NAMES]
    return sorted(shown, key=lambda entry: natural_order(entry.name))


def _is_sample(entry: os.DirEntry[str], ignored: list[str]) -> bool:
    if entry.name.lower().endswith(_UNREADABLE_SAMPLES):
        raise CapsnetError(
            f"Cannot read the format of {quoted(entry.path)}. Convert it to PNG, JPEG, TIFF, "
            "NIfTI or .npy, or remove it."
        )
    if kind_of(entry.name) is None:
        ignored.append(entry.path)
        return False
    if not entry.is_file():
        raise CapsnetError(f"{quoted(entry.path)} is a broken link or no regular file. Replace it.")
    return True


def _subfolders(folder: str | Path, ignored: list[str]) -> list[os.DirEntry[str]]:
    entries = _entries(folder)
    for entry in entries:
        if not entry.is_dir() and _is_sample(entry, ignored):
            raise CapsnetError(
                f"{quoted(entry.path)} has no label, since it is in no class folder. Move it "
                "into one or out of the data set. If a manifest holds the labels, pass that file."
            )
    return [entry for entry in entries if entry.is_dir()]


def _split_of(folder: os.DirEntry[str]) -> str | None:
    """The split that a folder such as "seg_train" holds. One with no class folders is a class."""
    named = {split_name(word) for word in re.split(r"[\W_]+", folder.name)} - {None}
    if len(named) == 1 and any(entry.is_dir() for entry in _entries(folder.path)):
        return named.pop()
    return None
