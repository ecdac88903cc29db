"""Scoring every model on the same resamples of the test samples, so that differences pair up."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

RESAMPLES = 1000
WEIGHTS_AT_ONCE = 10_000_000

Metric = Callable[[np.ndarray, Any, np.ndarray], np.ndarray]
"""Of the targets, one seed's predictions and rows of sample weights."""


@dataclass(frozen=True)
class Scores:
    """One model's metric for each of S seeds, or the difference between two models'."""

    observed: np.ndarray
    """[S]"""
    by_fold: np.ndarray
    """[S, K]: each fold's jackknife pseudo-value, which exists even if the fold lacks a class."""
    resampled: np.ndarray
    """[S, R]"""

    def __sub__(self, other: "Scores") -> "Scores":
        return Scores(
            self.observed - other.observed,
            self.by_fold - other.by_fold,
            self.resampled - other.resampled,
        )

    @property
    def value(self) -> float:
        return float(self.observed.mean())


def resample(
    metric: Metric,
    targets: np.ndarray,
    predictions: Mapping[str, Iterable[Any]],
    groups: np.ndarray,
    folds: np.ndarray,
) -> dict[str, Scores]:
    """`groups` and `folds` number each sample's group and fold from 0."""

    def under(weights: np.ndarray) -> np.ndarray:
        """[models, S, rows of weights]"""
        return np.array(
            [[metric(targets, each, weights) for each in seeds] for seeds in predictions.values()]
        )

    observed = by_fold = under(np.ones((1, len(targets))))
    if others := folds.max():
        without_fold = under((folds != np.arange(others + 1)[:, None]).astype(float))
        by_fold = observed + others * np.nan_to_num(observed - without_fold)
    resampled = np.concatenate([under(weights) for weights in _bootstrap_weights(groups)], -1)
    return dict(zip(predictions, map(Scores, observed[..., 0], by_fold, resampled), strict=True))


def _bootstrap_weights(groups: np.ndarray) -> Iterator[np.ndarray]:
    """The Bayesian bootstrap reweights whole groups, so no rare class ever drops out."""
    generator, step = np.random.default_rng(0), max(WEIGHTS_AT_ONCE // len(groups), 1)
    for start in range(0, RESAMPLES, step):
        shape = (groups.max() + 1, min(step, RESAMPLES - start))
        yield generator.standard_exponential(shape, np.float32)[groups].T
