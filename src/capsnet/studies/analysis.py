"""From predictions to the rows of results.json."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from capsnet.inference import Predictions
from capsnet.options.data import TaskName
from capsnet.report.results import Row
from capsnet.studies.intervals import Uncertainty
from capsnet.studies.resampling import resample
from capsnet.training.metrics import LOWER_IS_BETTER, METRICS, accuracy

TITLES = {"macro_f1": "macro F1", "auc": "AUC", "mae": "MAE", "rmse": "RMSE", "r2": "R²"}
PERCENTAGES = ("accuracy", "balanced_accuracy", "macro_f1")
FRACTIONS = (*PERCENTAGES, "auc", "calibration_error")
BY_CLASS = ("balanced_accuracy", "macro_f1", "auc")
IN_TARGET_UNITS = ("mae", "rmse")
SAMPLES_FOR_TWO_DECIMALS = 5000


def deciding_metric(task: TaskName, outputs: int) -> str:
    """The metric of the verdict, which depends on no result."""
    if task == "regression":
        # Several targets may have different units, and only R² has none.
        return "mae" if outputs == 1 else "r2"
    return "balanced_accuracy" if task == "single-label" else "auc"


def describe_metric(name: str, samples: int) -> dict[str, Any]:
    """How a report writes the metric `name`, measured on so many samples."""
    words = TITLES.get(name, name.replace("_", " "))
    decimals = 1 + (samples >= SAMPLES_FOR_TWO_DECIMALS) + 2 * (name not in PERCENTAGES)
    return {
        "title": words[0].upper() + words[1:],
        "in_words": words,
        "higher_is_better": name not in LOWER_IS_BETTER,
        "percent": name in PERCENTAGES,
        "decimals": None if name in IN_TARGET_UNITS else decimals,
    }


def analyse(
    targets: np.ndarray,
    predictions: Mapping[str, Sequence[Predictions]],
    metrics: Sequence[str],
    *,
    condition: str = "test",
    groups: np.ndarray | None = None,
    folds: np.ndarray | None = None,
) -> tuple[list[Row], list[Row]]:
    """A row for each model and metric, and a difference for each pair of models and metric.

    `predictions` holds, for each model and seed, the answers for all of `targets`.
    """
    task = next(iter(predictions.values()))[0].task
    pairs = list(combinations(predictions, 2))
    groups = np.arange(len(targets)) if groups is None else _renumber(groups)
    folds = np.zeros(len(targets), int) if folds is None else _renumber(folds)
    rows, differences = [], []
    for metric in metrics:
        lower = metric in LOWER_IS_BETTER
        measure, class_groups = METRICS[task][metric], None
        importance = _importance(targets) if metric in BY_CLASS else np.ones(len(targets))
        if metric == "balanced_accuracy" and targets.ndim == 1:
            # The same value, but it still varies under resampling when a class has one sample.
            measure = partial(_weighted_accuracy, importance)
        elif metric in BY_CLASS:
            class_groups = _groups_in_each_class(targets, groups)
        scores = resample(measure, targets, predictions, groups, folds)
        uncertainty = Uncertainty(
            groups,
            importance,
            class_groups,
            perfect=0 if lower else 1,
            fraction=metric in FRACTIONS,
        )
        where = {"condition": condition, "metric": metric}
        for model, each in scores.items():
            interval = asdict(uncertainty.interval(each))
            rows.append({"model": model, **where, **interval, "by_seed": each.observed.tolist()})
        for model, baseline in pairs:
            gap = uncertainty.difference(scores[model], scores[baseline], len(pairs))
            measurable = gap.low > 0 or gap.high < 0
            winner = (model if (gap.value < 0) == lower else baseline) if measurable else None
            pair = {"model": model, "baseline": baseline}
            differences.append({**pair, **where, **asdict(gap), "winner": winner})
    return rows, differences


def _renumber(numbers: np.ndarray) -> np.ndarray:
    return np.unique(numbers, return_inverse=True)[1]


def _weighted_accuracy(
    importance: np.ndarray, targets: np.ndarray, predictions: Predictions, weights: np.ndarray
) -> np.ndarray:
    return accuracy(targets, predictions, weights * importance)


def _groups_in_each_class(targets: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """With several labels, each one's presence and absence are classes."""
    members = targets[:, None] == np.unique(targets) if targets.ndim == 1 else targets > 0
    if targets.ndim > 1:
        members = np.c_[members, ~members]
    return np.array([len(np.unique(groups[each])) for each in members.T if each.any()])


def _importance(targets: np.ndarray) -> np.ndarray:
    """Each sample's share in a metric in which all classes count alike."""
    if targets.ndim == 1:
        return 1 / np.bincount(targets)[targets]
    present = targets.sum(0)
    return (1 / np.where(targets > 0, present, len(targets) - present)).mean(1)
