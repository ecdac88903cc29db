"""MultiMNIST: two digits of different classes, each shifted, in one image."""

from dataclasses import dataclass, replace

import numpy as np

from capsnet.data.dataset import Dataset
from capsnet.data.subsets import own_split

SHIFT = 4


@dataclass(frozen=True, kw_only=True)
class Overlaps(Dataset):
    """Keeps each sample's two digits, so that training can pair them anew."""

    digits: np.ndarray
    """uint8 [N, 2, H, W], before their shifts."""
    digit_labels: np.ndarray
    """int64 [N, 2]"""
    offsets: np.ndarray
    """int64 [N, 2, 2], as `draw_offsets` gives them."""

    def layers(self, rows: np.ndarray) -> np.ndarray:
        """[B, 2, H, W]: each digit of these samples alone, in its place."""
        return spread(self.digits[rows], self.offsets[rows])


def overlap_digits(digits: Dataset, seed: int) -> Overlaps:
    """Each digit of a set that has its own split, with a partner from the same split."""
    rng, pairs = np.random.default_rng(seed), np.arange(len(digits))[:, None].repeat(2, 1)
    for rows in vars(own_split(digits)).values():
        pairs[rows, 1] = Partners(rows, digits.y[rows]).draw(digits.y[rows], rng)
    both, labels, offsets = digits.x[pairs, 0], digits.y[pairs], draw_offsets(len(pairs), rng)
    x = overlay(spread(both, offsets))
    return Overlaps(
        name=f"MultiMNIST from {digits.name}",
        x=x,
        y=two_hot(labels, len(digits.labels)),
        task="multi-label",
        labels=digits.labels,
        ids=digits.ids,
        decoding=replace(digits.decoding, shape=x.shape[1:]),
        given_split=digits.given_split,
        digits=both,
        digit_labels=labels,
        offsets=offsets,
    )


class Partners:
    """The samples `rows`, with their `labels`, from which a digit's partner is drawn."""

    def __init__(self, rows: np.ndarray, labels: np.ndarray) -> None:
        order = labels.argsort(kind="stable")
        self.rows, self.labels = rows[order], labels[order]

    def draw(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each of `labels`, any row of another class."""
        start, end = (self.labels.searchsorted(labels, side) for side in ("left", "right"))
        return self.rows[(end + rng.integers(len(self.rows) - (end - start))) % len(self.rows)]


def draw_offsets(pairs: int, rng: np.random.Generator) -> np.ndarray:
    """[pairs, 2, 2]: the top and left edge of each digit, in an image that is 2 SHIFT larger."""
    return rng.integers(2 * SHIFT + 1, size=(pairs, 2, 2))


def spread(digits: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Digits [B, 2, H, W], each in a larger layer of its own."""
    height, width = digits.shape[2:]
    layers = np.zeros((len(digits), 2, height + 2 * SHIFT, width + 2 * SHIFT), digits.dtype)
    for at in np.ndindex(len(digits), 2):
        top, left = offsets[at]
        layers[at][top : top + height, left : left + width] = digits[at]
    return layers


def overlay(layers: np.ndarray) -> np.ndarray:
    """uint8 [B, 2, H, W], summed and clipped to [B, 1, H, W]."""
    return layers.sum(1, np.uint16, keepdims=True).clip(max=255).astype(np.uint8)


def two_hot(labels: np.ndarray, classes: int) -> np.ndarray:
    return np.eye(classes, dtype=np.float32)[labels].sum(1)


def are_on_top(targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """[N]: whether all of a sample's labels score higher than any other class."""
    present = targets > 0
    return np.where(present, scores, np.inf).min(1) > np.where(present, -np.inf, scores).max(1)
