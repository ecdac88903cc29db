"""Data sets made from parts of others."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsnet.data.dataset import SPLITS, Dataset, Split
from capsnet.data.pixels import WHITE
from capsnet.data.storage import read_rows, spans
from capsnet.data.viewpoints import Viewpoints


def take(dataset: Dataset, rows: np.ndarray) -> Dataset:
    """The samples `rows`, in that order."""
    known = {each.name: getattr(dataset, each.name) for each in fields(dataset) if each.name != "x"}
    chosen: dict[str, Any] = {
        name: x[rows] for name, x in known.items() if isinstance(x, np.ndarray | Viewpoints)
    }
    ids = [dataset.ids[row] for row in rows]
    return replace(dataset, x=read_rows(dataset.x, rows), ids=ids, **chosen)


def with_split(dataset: Dataset, split: Split) -> Dataset:
    """Only the samples of `split`, which becomes the data's own."""
    parts = [getattr(split, name) for name in SPLITS]
    given = np.repeat(SPLITS, [len(rows) for rows in parts])
    return replace(take(dataset, np.concatenate(parts)), given_split=given)


def own_split(dataset: Dataset) -> Split:
    """The split that `with_split` gave."""
    return Split(*(np.flatnonzero(dataset.given_split == name) for name in SPLITS))


def part(dataset: Dataset, name: str) -> Dataset:
    """The samples that `with_split` put in "train", "val" or "test"."""
    return take(dataset, getattr(own_split(dataset), name))


def draw_rows(dataset: Dataset, rows: np.ndarray, count: int | None, seed: int) -> np.ndarray:
    """At most `count` of `rows`, from each class in turn. A larger draw holds every smaller one."""
    if count is None or count >= len(rows):
        return rows
    rows = np.random.default_rng(seed).permutation(rows)
    turn = np.zeros(len(rows), int)
    if dataset.task == "single-label":
        for label in range(len(dataset.labels)):
            members = dataset.y[rows] == label
            turn[members] = np.arange(members.sum())
    return np.sort(rows[turn.argsort(kind="stable")[:count]])


def with_images(dataset: Dataset, x: np.ndarray) -> Dataset:
    """The same samples and labels, shown by other stored images."""
    return replace(dataset, x=x, decoding=replace(dataset.decoding, shape=x.shape[1:]))


def on_canvas(dataset: Dataset, side: int) -> Dataset:
    """Square images in the middle of a larger black one."""
    margin = (side - dataset.input_shape[-1]) // 2
    return with_images(dataset, np.pad(dataset.x, ((0, 0), (0, 0), *[(margin, margin)] * 2)))


def changed(dataset: Dataset, change: Callable[[Tensor], Tensor]) -> Dataset:
    """8-bit pictures after `change`, which takes and gives batches with values from 0 to 1."""
    chunks = (change(dataset.batch(span)) for span in spans(len(dataset), dataset.input_shape))
    stored = [(x.clamp(0, 1) * WHITE["uint8"]).round().to(torch.uint8) for x in chunks]
    return with_images(dataset, torch.cat(stored).numpy())
