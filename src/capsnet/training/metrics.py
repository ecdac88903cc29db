"""Each metric, once, as a function of (targets, predictions, sample_weight).

Weights [..., N] give values [...], so that a bootstrap scores all its resamples in one call.
A value that the samples do not define, such as the AUC of one class alone, is NaN.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from capsnet.inference import Predictions
from capsnet.options.data import TaskName

CALIBRATION_BINS = 15
SMALLEST_PROBABILITY = 1e-15

Weights = np.ndarray | None


def accuracy(targets: np.ndarray, predictions: Predictions, sample_weight: Weights = None) -> Any:
    """The share of samples that are right. With several labels, all must be."""
    right = (predictions.decisions == targets).reshape(len(targets), -1).all(1)
    return _mean(right, sample_weight)


def balanced_accuracy(
    targets: np.ndarray, predictions: Predictions, sample_weight: Weights = None
) -> Any:
    """The mean recall of the classes; with several labels, of each one's presence and absence."""
    chosen = predictions.decisions
    if targets.ndim == 2:
        targets, chosen = np.c_[targets, 1 - targets], np.c_[chosen, 1 - chosen]
    hits, present, _ = _class_counts(targets, chosen, sample_weight)
    return _mean_ratio(hits, present)


def macro_f1(targets: np.ndarray, predictions: Predictions, sample_weight: Weights = None) -> Any:
    hits, present, chosen = _class_counts(targets, predictions.decisions, sample_weight)
    return _mean_ratio(2 * hits, present + chosen)


def auc(targets: np.ndarray, predictions: Predictions, sample_weight: Weights = None) -> Any:
    """The area under the ROC curve of each class against the rest, averaged."""
    ordered, pairs = [], []
    for label, scores in enumerate(_probabilities(predictions).T):
        positive = targets == label if targets.ndim == 1 else targets[:, label] > 0
        levels = np.unique(scores[positive])
        # Odd bins hold the scores of positives, and even bins the gaps between them.
        bins = levels.searchsorted(scores, "left") + levels.searchsorted(scores, "right")
        count = 2 * len(levels) + 1
        totals = _totals(bins + count * positive, 2 * count, sample_weight)
        negatives, positives = totals[..., :count], totals[..., count:]
        ordered.append((positives * (negatives.cumsum(-1) - negatives / 2)).sum(-1))
        pairs.append(positives.sum(-1) * negatives.sum(-1))
    return _mean_ratio(np.stack(ordered, -1), np.stack(pairs, -1))


def calibration_error(
    targets: np.ndarray, predictions: Predictions, sample_weight: Weights = None
) -> Any:
    """The mean gap between the probability of the answer and how often it is right, in bins."""
    claims = _probability_of(predictions.decisions, predictions)
    right = (predictions.decisions == targets).reshape(claims.shape)
    gaps = 0
    for claimed, happened in zip(claims.T, right.T, strict=True):
        bins = np.minimum((claimed * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
        gaps += np.abs(_totals(bins, CALIBRATION_BINS, sample_weight, happened - claimed)).sum(-1)
    return gaps / claims.shape[1] / _weights(targets, sample_weight).sum(-1)


def log_loss(targets: np.ndarray, predictions: Predictions, sample_weight: Weights = None) -> Any:
    likelihood = _probability_of(targets, predictions).clip(SMALLEST_PROBABILITY)
    return _mean(-np.log(likelihood).mean(1), sample_weight)


def mae(targets: np.ndarray, predictions: Predictions, sample_weight: Weights = None) -> Any:
    """The mean absolute error in the targets' units, averaged over targets."""
    return _mean(np.abs(predictions.decisions - targets).mean(1), sample_weight)


def rmse(targets: np.ndarray, predictions: Predictions, sample_weight: Weights = None) -> Any:
    """The root of the mean squared error in the targets' units, averaged over targets."""
    return np.sqrt(_mean((predictions.decisions - targets) ** 2, sample_weight)).mean(-1)


def r2(targets: np.ndarray, predictions: Predictions, sample_weight: Weights = None) -> Any:
    """The share of each target's variance that is explained, averaged."""
    centred = targets - targets[0]
    variance = _mean(centred**2, sample_weight) - _mean(centred, sample_weight) ** 2
    return 1 - _mean_ratio(_mean((predictions.decisions - targets) ** 2, sample_weight), variance)


_OF_LABELS = (accuracy, balanced_accuracy, macro_f1, auc, calibration_error, log_loss)
METRICS: dict[TaskName, dict[str, Callable[..., Any]]] = {
    "single-label": {metric.__name__: metric for metric in _OF_LABELS},
    "multi-label": {metric.__name__: metric for metric in _OF_LABELS},
    "regression": {metric.__name__: metric for metric in (mae, rmse, r2)},
}
LOWER_IS_BETTER = frozenset({"calibration_error", "log_loss", "mae", "rmse"})


def score(targets: np.ndarray, predictions: Predictions) -> dict[str, float | None]:
    """All the metrics of the task, ready for JSON: None where one is not defined."""
    values = {name: each(targets, predictions) for name, each in METRICS[predictions.task].items()}
    return {name: float(value) if np.isfinite(value) else None for name, value in values.items()}


def _probabilities(predictions: Predictions) -> np.ndarray:
    assert predictions.probabilities is not None, "regression has no probabilities"
    return predictions.probabilities


def _probability_of(answers: np.ndarray, predictions: Predictions) -> np.ndarray:
    """[N, 1] for class indices, or [N, L] for a 0 or 1 for each label."""
    probabilities = _probabilities(predictions)
    if answers.ndim == 1:
        return np.take_along_axis(probabilities, answers[:, None], 1)
    return np.where(answers > 0, probabilities, 1 - probabilities)


def _class_counts(targets: np.ndarray, chosen: np.ndarray, weights: Weights) -> list[np.ndarray]:
    """How often each class was rightly chosen, present and chosen, each as [..., K]."""
    if targets.ndim == 2:
        return [_weights(targets, weights) @ each for each in (targets * chosen, targets, chosen)]
    classes = max(targets.max(), chosen.max()) + 1
    hits = _totals(targets, classes, weights, chosen == targets)
    return [hits, _totals(targets, classes, weights), _totals(chosen, classes, weights)]


def _weights(samples: np.ndarray, weights: Weights) -> np.ndarray:
    return np.ones(len(samples)) if weights is None else np.asarray(weights)


def _mean(values: np.ndarray, weights: Weights) -> np.ndarray:
    """The weighted mean of `values` [N] or [N, T] over the samples."""
    weights = _weights(values, weights)
    return weights @ values.astype(float) / weights.sum(-1, float, keepdims=values.ndim > 1)


def _totals(bins: np.ndarray, count: int, weights: Weights, values: Any = 1.0) -> np.ndarray:
    """The weighted sum of `values` in each bin, [..., count]. Fastest for Fortran-order weights."""
    weights, samples = _weights(bins, weights), len(bins)
    data = np.broadcast_to(values, samples).astype(np.result_type(weights, np.float32))
    members = sparse.csc_array((data, bins, np.arange(samples + 1)), shape=(count, samples))
    return (members @ weights.T).T


def _mean_ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """The mean of above / below along the last axis, wherever it is defined."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(below > 0, above / below, 0).sum(-1) / (below > 0).sum(-1)
