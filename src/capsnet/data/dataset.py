"""A data set, however it was stored."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from capsnet.data.decoding import Decoding
from capsnet.options.data import TaskName

Label = str | int | float | bool


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """Decoded samples with their targets. Models see `x` after `Scaling`."""

    name: str
    x: np.ndarray
    """[N, C, *spatial] with 1 to 3 spatial axes, or [N, F]. May be a memory map."""
    y: np.ndarray
    """int64 [N] indices into `labels`; multi-label: float32 [N, L]; regression: float64 [N, T]."""
    task: TaskName
    labels: Sequence[Label]
    """The classes as they were given, or the names of the regression targets."""
    ids: Sequence[str]
    """What to call each sample in messages and predictions."""
    decoding: Decoding
    """How inputs became `x`."""
    groups: np.ndarray | None = None
    """int64 [N]. Samples of one group, such as a patient, stay in one split."""
    given_split: np.ndarray | None = None
    """[N] of "train", "val" or "test", where the data came with a split."""
    mirror_safe: bool = False
    """Whether a left-right flip is known to keep every label."""

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.x.shape[1:])


@dataclass(frozen=True)
class Split:
    """Disjoint int64 indices into a data set."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray
