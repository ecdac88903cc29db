"""Exact copies that sit in different splits."""

from dataclasses import dataclass

import numpy as np

from capsnet.data.dataset import Dataset, Split


@dataclass(frozen=True)
class Duplicates:
    """How many held-out samples have an exact copy that the model learned from or was tuned on."""

    val: int
    """Validation samples with a copy in the training split."""
    test: int
    """Test samples with a copy in the training or validation split."""
    examples: tuple[tuple[str, str], ...]
    """The ids of the first few, each with the id of its copy."""

    @property
    def count(self) -> int:
        return self.val + self.test

    def __bool__(self) -> bool:
        return self.count > 0

    def describe(self) -> str:
        if not self:
            return "No exact duplicates across splits."
        held_out, original = self.examples[0]
        return (
            f"Exact duplicates across splits: {self.test:,} test and {self.val:,} validation "
            f"samples, such as {held_out!r}, a copy of {original!r}. They can inflate the scores."
        )


def count_duplicates(dataset: Dataset, split: Split) -> Duplicates:
    """Compare the decoded samples of `split`, so that a copy in another format is found too."""
    test = _copies(dataset, split.test, np.concatenate([split.train, split.val]))
    val = _copies(dataset, split.val, split.train)
    examples = tuple((dataset.ids[a], dataset.ids[b]) for a, b in (test + val)[:5])
    return Duplicates(len(val), len(test), examples)


def _copies(dataset: Dataset, rows: np.ndarray, others: np.ndarray) -> list[tuple[int, int]]:
    seen = dict(zip(dataset.digests[others].tolist(), others.tolist(), strict=True))
    pairs = zip(rows.tolist(), dataset.digests[rows].tolist(), strict=True)
    return [(row, seen[digest]) for row, digest in pairs if digest in seen]
