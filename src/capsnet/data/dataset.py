"""A data set, however it was stored."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from capsnet.data.decoding import Decoding
from capsnet.data.storage import chunks_of, read_rows
from capsnet.data.viewpoints import Viewpoints
from capsnet.data.wording import dimensions, some
from capsnet.errors import CapsnetError
from capsnet.options.data import TaskName

Label = str | int | float | bool
Indices = np.ndarray | Tensor | Sequence[int] | slice
SPLITS = ("train", "val", "test")
_SPLIT_SYNONYMS = {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "testing": "test",
}


def split_name(word: str) -> str | None:
    """Which of `SPLITS` a word such as "Validation" means, if any."""
    word = word.strip().lower()
    return word if word in SPLITS else _SPLIT_SYNONYMS.get(word)


def given_splits(words: Sequence[str], where: Callable[[int], str]) -> np.ndarray:
    """The split that each word names."""
    names = [split_name(word) for word in words]
    if None in names:
        row = names.index(None)
        raise CapsnetError(
            f"Expected train, val or test as the split for {where(row)}, got {words[row]!r}. "
            "Give every sample one of those, or give no splits."
        )
    return np.array(names)


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """Decoded samples with their targets. Models see `batch` after `Scaling`."""

    name: str
    x: np.ndarray
    """[N, C, *spatial] with 1 to 3 spatial axes, or [N, F]. May be a memory map."""
    y: np.ndarray
    """int64 [N] indices into `labels`; multi-label: float32 [N, L]; regression: float64 [N, T]."""
    task: TaskName
    labels: Sequence[Label]
    """The classes as they were given, or the names of the regression targets."""
    in_columns: bool = False
    """Whether each label or target came as a column, so that nothing is known of any other."""
    ids: Sequence[str]
    """What to call each sample in messages and predictions."""
    decoding: Decoding
    """How inputs became `x`."""
    groups: np.ndarray | None = None
    """int64 [N]. Samples of one group, such as a patient, stay in one split."""
    given_split: np.ndarray | None = None
    """[N] of "train", "val" or "test", where the data came with a split."""
    viewpoints: Viewpoints | None = None
    """How each sample was viewed, where that is known."""
    mirror_safe: bool = False
    """Whether a left-right flip is known to keep every label."""
    notes: Sequence[str] = ()
    """What was decided or left out while reading."""
    path: str | None = None
    """The absolute path that it was read from, if any."""

    def __len__(self) -> int:
        return len(self.x)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.decoding.input_shape

    def batch(self, indices: Indices) -> Tensor:
        """These samples as float32, before `Scaling`."""
        return self.decoding.crop(self.uncropped(indices))

    def uncropped(self, indices: Indices) -> Tensor:
        """As `batch`, with any margin that the decoding keeps for random crops."""
        rows = indices if isinstance(indices, slice) else np.asarray(indices, np.int64)
        return self.decoding.to_tensor(read_rows(self.x, rows))

    @cached_property
    def digests(self) -> np.ndarray:
        """[N] hashes, equal for samples that are exact copies."""
        hashes = (hashlib.sha256(row).digest() for chunk in chunks_of(self.x) for row in chunk)
        return np.fromiter((digest[:16] for digest in hashes), "S16", len(self))

    def fingerprint(self) -> str:
        """A hash of all that training sees. Moving or renaming the data set keeps it."""
        summary = self.task, list(self.labels), self.x.shape, self.x.dtype.str, self.mirror_safe
        state = hashlib.sha256(ascii((summary, self.decoding.to_json())).encode())
        given = None if self.given_split is None else self.given_split.astype("S5")
        for array in (self.digests, self.y, self.groups, given):
            state.update(b"-" if array is None else array.tobytes())
        return state.hexdigest()

    def describe(self) -> str:
        """What was read and how, in a few lines."""
        kind = "targets" if self.task == "regression" else "classes"
        labels = f", {len(self.labels)} {kind}: {some(self.labels, 10)}" * bool(self.labels)
        lines = [
            f"{self.name}: {len(self):,} samples of shape {dimensions(self.input_shape)}; "
            f"{self.task}{labels}.",
            *self.notes,
        ]
        if self.groups is not None:
            lines.append(f"{len(np.unique(self.groups)):,} groups, each kept in one split.")
        if self.given_split is not None:
            counts = {name: int((self.given_split == name).sum()) for name in SPLITS}
            sizes = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
            held_out = counts["train"] and counts["val"] and not counts["test"]
            use = " With no test split, val is held out as the test split." if held_out else ""
            lines.append(f"Given split: {sizes}.{use}")
        if copies := len(self) - len(np.unique(self.digests)):
            lines.append(f"Exact duplicates of other samples: {copies:,}.")
        return "\n".join(lines)


@dataclass(frozen=True)
class Split:
    """Disjoint int64 indices into a data set."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray
