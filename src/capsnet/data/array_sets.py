"""Data sets from arrays: in Python, in files or built in."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from capsnet.data.arrays import as_array, decode_arrays, indexed, plan_decoding, require_samples
from capsnet.data.builtin import BUILT_IN, read_built_in
from capsnet.data.dataset import SPLITS, Dataset, split_name
from capsnet.data.decoding import Decoding
from capsnet.data.storage import Cache, gather
from capsnet.data.targets import array_targets, classes, no_targets
from capsnet.data.wording import dimensions
from capsnet.errors import CapsnetError, unknown_name
from capsnet.options.data import DataOptions


@dataclass(frozen=True)
class Part:
    """Samples with their labels: one split, or a whole set."""

    name: str
    split: str | None
    x: Any
    """An array, or anything with its shape, dtype, length and slices."""
    y: np.ndarray | None = None
    groups: np.ndarray | None = None
    columns: tuple[str, ...] = ()
    """The names of the columns of `y`, where it was a table."""


def join_parts(
    name: str,
    parts: Sequence[Part],
    options: DataOptions,
    decoding: Decoding | None,
    cache: Cache | None = None,
) -> Dataset:
    """One data set of all the parts, in the order train, val, test."""
    parts = sorted(parts, key=lambda part: SPLITS.index(part.split or "train"))
    for part in parts:
        require_samples(part.x, part.name)
        for kind, values in (("labels", part.y), ("groups", part.groups)):
            if values is not None and values.shape[:1] != (len(part.x),):
                raise CapsnetError(
                    f"Expected {len(part.x):,} {kind}, one for each sample of {part.name}, got "
                    f"an array of shape {values.shape}. Samples go along the first axis."
                )
    ids = [indexed(part.name, index) for part in parts for index in range(len(part.x))]
    if options.task == "unlabelled":
        targets = no_targets(len(ids))
    else:
        labels = _joined([part.y for part in parts if part.y is not None], "labels")
        columns, *others = dict.fromkeys(part.columns for part in parts)
        if others:
            raise CapsnetError(
                f"Expected the same columns of labels in every split, got {list(columns)} and "
                f"{list(others[0])}. Put them in one order."
            )
        targets = array_targets(labels, options.task, ids.__getitem__, columns)
    groups = _groups(parts, ids)
    decoded = decode_arrays({part.name: part.x for part in parts}, options, decoding, cache)
    given = [part.split for part in parts if part.split]
    return Dataset(
        name=name,
        ids=ids,
        groups=groups,
        given_split=np.repeat(given, [len(part.x) for part in parts]) if given else None,
        **vars(targets),
        **vars(decoded),
    )


def load_python(source: Any, options: DataOptions, decoding: Decoding | None) -> Dataset:
    """From `(x, y)`, `(x, y, groups)`, a torch Dataset, or a dict of these by split."""
    labelled = options.task != "unlabelled"
    if not isinstance(source, Mapping):
        return join_parts("arrays", [_part("x", None, source, labelled)], options, decoding)
    parts = []
    for key, value in source.items():
        if (split := split_name(str(key))) is None:
            raise unknown_name("split", key, SPLITS)
        parts.append(_part(key, split, value, labelled))
    if not parts:
        raise CapsnetError("Expected (x, y) under 'train', 'val' or 'test', got an empty dict.")
    return join_parts("arrays", parts, options, decoding)


def load_built_in(name: str, options: DataOptions, decoding: Decoding | None) -> Dataset:
    """A built-in set, as pictures scaled to 0..1."""
    entry = BUILT_IN[name]
    train, test = read_built_in(name)
    parts = [Part("train", "train", *train), Part("test", "test", *test)]
    if decoding is None:
        decoding = replace(plan_decoding(train[0].shape[1:], options), bit_depth="uint8", white=1.0)
    elif decoding.bit_depth is None and decoding.white not in (None, 255):
        gain = np.float32(decoding.white / 255)
        parts = [replace(part, x=part.x * gain) for part in parts]
    dataset = join_parts(name, parts, options, decoding)
    if dataset.task == "single-label":
        dataset = replace(dataset, labels=[entry.labels[int(label)] for label in dataset.labels])
    return replace(dataset, mirror_safe=entry.mirror_safe, notes=())


def _part(name: str, split: str | None, source: Any, labelled: bool) -> Part:
    if not labelled and isinstance(source, np.ndarray | torch.Tensor):
        return Part(name, split, as_array(source, name))
    if isinstance(source, tuple | list) and len(source) in (2, 3):
        x, y, *groups = (as_array(array, name) for array in source)
        titles = tuple(getattr(source[1], "columns", ()))
        named = all(isinstance(title, str) for title in titles)
        return Part(name, split, x, y, groups[0] if groups else None, titles if named else ())
    indexable = hasattr(source, "__len__") and hasattr(source, "__getitem__")
    if isinstance(source, np.ndarray | torch.Tensor) or not (
        indexable or isinstance(source, torch.utils.data.IterableDataset)
    ):
        raise CapsnetError(
            "Expected a built-in name, a path, (x, y) arrays, a dict of those by split or a "
            f"Dataset of (x, y) pairs, got {type(source).__name__}."
        )
    labels: list[np.ndarray] = []
    x = gather(_samples(source, name, labels if labelled else None))
    return Part(name, split, x, as_array(labels, f"the labels of {name}") if labelled else None)


def _samples(source: Any, name: str, labels: list[np.ndarray] | None) -> Iterator[np.ndarray]:
    """Read a torch Dataset once, collecting its `labels` on the way if they are wanted."""
    streaming = isinstance(source, torch.utils.data.IterableDataset)
    first = None
    for index, item in enumerate(source if streaming else (source[i] for i in range(len(source)))):
        where = indexed(name, index)
        if labels is None:
            item = item if isinstance(item, tuple | list) and item else [item]
        elif not isinstance(item, tuple | list) or len(item) != 2:
            raise CapsnetError(f"Expected {where} to be an (x, y) pair, got {type(item).__name__}.")
        x = as_array(item[0], where)[None]
        require_samples(x, where)
        x = x.astype(np.float32)  # a copy, since a Dataset may reuse its buffer
        first = first or x.shape
        if x.shape != first:
            raise CapsnetError(
                f"Expected every sample to have shape {dimensions(first[1:])}, but {where} has "
                f"{dimensions(x.shape[1:])}. Resize them in the Dataset."
            )
        if labels is not None:
            labels.append(as_array(item[1], where).copy())
        yield x
    if first is None:
        raise CapsnetError(f"Expected samples in {name}, but the Dataset is empty.")


def _joined(arrays: Sequence[np.ndarray], kind: str) -> np.ndarray:
    arrays = [array[:, 0] if array.shape[1:] == (1,) else array for array in arrays]
    if len({(array.shape[1:], array.dtype.kind == "U") for array in arrays}) > 1:
        found = " and ".join(f"{array.dtype} {array.shape}" for array in arrays)
        raise CapsnetError(f"Expected {kind} of the same form in every split, got {found}.")
    return np.concatenate(arrays)


def _groups(parts: Sequence[Part], ids: Sequence[str]) -> np.ndarray | None:
    given = [part.groups for part in parts if part.groups is not None]
    if not given:
        return None
    groups = _joined(given, "groups")
    if groups.shape != (len(ids),):
        raise CapsnetError("Expected one group for each sample, in every split or in none.")
    if (missing := (groups != groups) | (groups.astype(str) == "")).any():
        raise CapsnetError(f"{ids[missing.argmax()]} has no group. Give every sample one.")
    return classes(groups.tolist()).y
