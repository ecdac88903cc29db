"""Data sets in an .npz file, or in .npy files side by side."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from capsnet.data.archives import open_npy, open_npz
from capsnet.data.array_sets import Part, join_parts
from capsnet.data.arrays import as_array, indexed
from capsnet.data.dataset import Dataset, given_splits, split_name
from capsnet.data.decoding import Decoding
from capsnet.data.storage import Cache
from capsnet.data.wording import quoted, some
from capsnet.errors import CapsnetError
from capsnet.options.data import DataOptions

_ROLES = {
    "x": ("x", "images", "imgs", "data", "features", "inputs", "signals", "volumes"),
    "y": ("y", "labels", "label", "targets", "target"),
    "groups": ("groups", "group", "patients", "patient", "subjects", "subject"),
    "split": ("split", "splits"),
}
_UNNAMED = {"arr_0": "x", "arr_1": "y"}
_ID_WORDS = ("id", "ids")


class Meaning(NamedTuple):
    """What an array's name says: "ecg_x_train" is the x of the train split of the set "ecg"."""

    role: str
    split: str | None
    rest: tuple[str, ...]


def meaning_of(name: str) -> Meaning | None:
    """None where the name gives no role."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", _UNNAMED.get(name, name)))
    words = [word.lower() for word in words if word.lower() not in _ID_WORDS]
    split = next(filter(None, map(split_name, words)), None)
    words = [word for word in words if not split_name(word)]
    # From the last role, so that "data_y" and "images_labels" are labels.
    for role, synonyms in reversed(_ROLES.items()):
        if any(word in synonyms for word in words):
            rest = (word for word in words if word not in (*synonyms, *_ROLES["x"]))
            return Meaning(role, split, tuple(rest))
    return None


def sample_arrays(names: Iterable[str], source: Path) -> list[str]:
    """The names of the arrays that hold samples. A lone array does, whatever its name."""
    names = list(names)
    found = [name for name in names if (meaning := meaning_of(name)) and meaning.role == "x"]
    if len(names) == 1 or found:
        return found or names
    raise CapsnetError(
        f"Expected arrays named x and y, x_train and y_train, or train_images and train_labels "
        f"in {quoted(source)}, got {some(names, 10) or 'none'}. Save them under such names."
    )


def load_npz(path: Path, options: DataOptions, decoding: Decoding | None) -> Dataset:
    with open_npz(path) as arrays:
        return _load(path, arrays, [path], options, decoding)


def load_npy(path: Path, options: DataOptions, decoding: Decoding | None) -> Dataset:
    """From a folder of .npy files, or from one of samples and those beside it that belong to it."""
    folder = path if path.is_dir() else path.parent
    files = {file.stem: file for file in sorted(folder.glob("[!.]*.[nN][pP][yY]"))}
    if path.is_file():
        own = meaning_of(path.stem) or Meaning("x", None, (path.stem.lower(),))
        related = {name: meaning_of(name) for name in files}
        # Training takes the other splits along. Evaluation takes just the file it was given.
        files = {
            name: files[name]
            for name, meaning in related.items()
            if meaning
            and meaning.rest == own.rest
            and (meaning.split == own.split or (meaning.split and own.split and not decoding))
        } | ({} if related.get(path.stem) else {f"{path.stem}_x": path})
    arrays = {name: open_npy(file) for name, file in files.items()}
    return _load(path, arrays, list(files.values()), options, decoding)


def _load(
    source: Path,
    arrays: Mapping[str, Any],
    files: list[Path],
    options: DataOptions,
    decoding: Decoding | None,
) -> Dataset:
    meanings = {name: meaning_of(name) for name in arrays}
    samples = {
        name: meanings[name] or Meaning("x", None, ()) for name in sample_arrays(arrays, source)
    }
    # Beside x_train, an array such as x_mean is no samples.
    if not all(meaning.rest for meaning in samples.values()):
        samples = {name: meaning for name, meaning in samples.items() if not meaning.rest}
    splits = [meaning.split for meaning in samples.values()]
    if len(set(splits)) < len(splits) or (None in splits and len(splits) > 1):
        raise CapsnetError(
            f"Expected one array of samples in {quoted(source)}, or one for each split, got "
            f"{some(list(samples))}. Keep one, or name them x_train, x_val and x_test."
        )
    unused = [name for name in arrays if name not in samples]

    def beside(own: Meaning, role: str) -> np.ndarray | None:
        names = [name for name in unused if meanings[name] == own._replace(role=role)]
        if len(names) > 1:
            raise CapsnetError(f"{quoted(source)} has both {some(names)}. Keep one of them.")
        if not names:
            return None
        unused.remove(names[0])
        return np.array(as_array(arrays[names[0]], names[0]))

    parts = []
    for name, meaning in samples.items():
        y = None if options.task == "unlabelled" else beside(meaning, "y")
        if y is None and options.task != "unlabelled":
            expected = "_".join(filter(None, (*meaning.rest, "y", meaning.split)))
            place = f"as {expected}.npy beside it" if source.suffix != ".npz" else f"as {expected}"
            raise CapsnetError(
                f"Expected labels for {name!r} in {quoted(source)}, got none. Save them {place}."
            )
        parts.append(Part(name, meaning.split, arrays[name], y, beside(meaning, "groups")))
    # MedMNIST's volumes are cubes, which are otherwise ambiguous.
    first = parts[0]
    cubes = first.x.shape[1:] in ((28,) * 3, (64,) * 3) and first.name.endswith("_images")
    if cubes and not options.layout and not decoding:
        options = replace(options, layout="DHW")
    cache = Cache(source, files, (options.layout, options.size, decoding))
    dataset = join_parts(source.name, parts, options, decoding, cache)
    if first.split is None and (words := beside(samples[first.name], "split")) is not None:
        if words.shape != (len(dataset),):
            raise CapsnetError(f"Expected {len(dataset):,} split names, got shape {words.shape}.")
        given = given_splits(words.astype(str).tolist(), lambda row: indexed(first.name, row))
        dataset = replace(dataset, given_split=given)
    notes = [f"Arrays not used: {some(unused)}."] if unused else []
    return replace(dataset, notes=[*dataset.notes, *notes])
