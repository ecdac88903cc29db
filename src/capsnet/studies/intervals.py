"""Intervals on a metric and on paired differences. docs/compare.md gives the reasoning."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from capsnet.studies.resampling import Scores

RISK = 0.05
ASSUMED_RUN_SPREAD = 0.05
"""With one run: the standard deviation between runs, as a share of the model's error."""


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


class Uncertainty:
    """How far one metric can be trusted on one set of test samples.

    `importance` is each sample's share in the metric. For one that is a mean over classes,
    `class_groups` counts the groups in each. `perfect` is the metric's best value, and a
    `fraction` lies between 0 and 1. A `counted` one is a share of samples, as an error rate is.
    """

    def __init__(
        self,
        groups: np.ndarray,
        importance: np.ndarray,
        class_groups: np.ndarray | None,
        *,
        perfect: float,
        fraction: bool,
        counted: bool = False,
    ) -> None:
        self.perfect, self.fraction, self.counted = perfect, fraction, counted
        shares = np.bincount(groups, importance)
        self.samples = _effective_count(importance)
        # A rare class or a large group leaves few units to estimate the variance from.
        self.freedom = max(_effective_count(shares**2) - 1, 1)
        # Of the variance of a mean of n units, the Bayesian bootstrap sees (n - 1) / (n + 1).
        units = np.array([_effective_count(shares)]) if class_groups is None else class_groups
        self.seen = float(np.average((units - 1) / (units + 1), weights=1 / units))

    def interval(self, scores: Scores) -> Interval:
        value, margin = scores.value, self._margin(scores, [scores], RISK)
        low, high = value - margin, value + margin
        if math.isnan(value):
            return Interval(value, low, high)
        if self.perfect == 0 and not self.counted:
            return Interval(value, max(low, 0), min(high, 1) if self.fraction else high)
        if self.fraction:
            low, high = self._wilson(value, margin)
        return Interval(value, min(low, value), max(min(high, 1), value))

    def difference(self, first: Scores, second: Scores, pairs: int) -> Interval:
        """For `first - second`. The intervals on all `pairs` hold together (Bonferroni)."""
        gap, risk = first - second, RISK / pairs
        margin = self._margin(gap, [first, second], risk)
        if not self.fraction:
            return Interval(gap.value, gap.value - margin, gap.value + margin)
        # Models that never disagree on a few samples may still differ.
        margin = max(margin, _squared_t(risk) / (self.samples + _squared_t(risk)))
        return Interval(gap.value, max(gap.value - margin, -1), min(gap.value + margin, 1))

    def _margin(self, scores: Scores, models: list[Scores], risk: float) -> float:
        """Half the width of the interval on `scores`, which are one model's or a difference."""
        if self.seen <= 0:
            return math.inf
        seeds, folds = scores.by_fold.shape
        scale = _squared_t(risk, self.freedom) / self.seen
        # Folds share training data, so their errors are correlated (Nadeau and Bengio).
        overlap = 1 + folds / (folds - 1) if folds > 1 else 1
        mean = scores.resampled.mean(0)
        squared = scale * overlap * mean.var()
        if seeds > 1:
            spread = sum(model.by_fold.var(0, ddof=1).mean() for model in models) / (seeds * folds)
            freedom = len(models) * (seeds - 1) * folds
            # Seeds also differ by erring on different samples, which resampling has counted.
            counted = (scores.resampled - mean).var(1).mean() / (seeds - 1)
            squared += max(_squared_t(risk, freedom) * spread - scale * counted, 0)
        elif folds == 1:
            errors = np.array([self.perfect - model.value for model in models])
            squared += _squared_t(risk) * ((ASSUMED_RUN_SPREAD * errors) ** 2).sum()
        if folds > 1:
            spread = scores.by_fold.mean(0).var(ddof=1) / folds
            squared = max(squared, _squared_t(risk, folds - 1) * spread)
        return math.sqrt(squared)

    def _wilson(self, value: float, margin: float) -> tuple[float, float]:
        """Wilson's interval for as many samples as would give `margin`. It has width at 100%."""
        if math.isinf(margin):
            return 0, 1
        variance = max(value * (1 - value), 0)
        pull = margin**2 / variance if variance > 1e-12 else 0
        if pull < 1e-12:
            pull = _squared_t(RISK) / self.samples
        centre, reach = value + pull / 2, math.sqrt(pull * variance + pull**2 / 4)
        return max(centre - reach, 0) / (1 + pull), (centre + reach) / (1 + pull)


def _effective_count(shares: np.ndarray) -> float:
    return float(shares.sum() ** 2 / (shares**2).sum())


def _squared_t(risk: float, freedom: float = 1e9) -> float:
    """The square of Student's two-sided quantile, which by default is the normal one."""
    return float(stdtrit(freedom, 1 - risk / 2)) ** 2
