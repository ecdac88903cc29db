"""Comparing models at equal accuracy on familiar data, as the papers do for unfamiliar data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from capsnet.data import Dataset
from capsnet.studies.lab import Lab
from capsnet.studies.trained import Models, Trained

MOST_HALVINGS = 8
NOTE = (
    "Matched: the weaker of the paper's two models sets a validation accuracy on familiar data. "
    "Each model above it is trained again, for half as long each time, until it falls below, and "
    "its scores are interpolated between the two runs on either side. A model that starts below "
    "stays fully trained."
)


@dataclass(frozen=True)
class Matched:
    """One model's ever shorter runs, and the weights [seeds, runs] that meet the target."""

    runs: list[Trained]
    weights: np.ndarray

    def right(self, exam: Dataset | None = None) -> np.ndarray:
        used = zip(self.runs, self.weights.T, strict=True)
        return np.sum([w[:, None] * run.right(exam) for run, w in used if w.any()], 0)


def match(
    lab: Lab,
    models: Models,
    pair: tuple[str, str],
    declare: Callable[..., Models],
    ceiling: float = 1.0,
) -> dict[str, Mapping[str, Matched | Trained]]:
    """The `models` in two states, "matched" and "fully trained".

    `declare` is the call of `lab.declare` that they came from, waiting for the names.
    """
    target = np.minimum(*(_accuracy(models[name]) for name in pair)).clip(max=ceiling)
    ladders = {name: [model] for name, model in models.items()}
    above = list(models)
    for halvings in range(1, MOST_HALVINGS + 1):
        if not (above := [name for name in above if (_accuracy(ladders[name][-1]) > target).any()]):
            break
        for name, model in declare(above, shorter=2**halvings).items():
            ladders[name].append(model)
        lab.fit()
    matched = {}
    for name, runs in ladders.items():
        by_seed = zip(np.array([_accuracy(each) for each in runs]).T, target, strict=True)
        matched[name] = Matched(runs, np.array([interpolate(*each) for each in by_seed]))
    return {"matched": matched, "fully trained": models}


def interpolate(accuracies: np.ndarray, target: float) -> np.ndarray:
    """Weights on the two runs between which `accuracies` first fall to `target`, or on an end."""
    weights, below = np.zeros(len(accuracies)), np.flatnonzero(accuracies <= target)
    if not len(below) or not below[0]:
        weights[0 if len(below) else -1] = 1
        return weights
    high, low = accuracies[below[0] - 1 : below[0] + 1]
    weights[below[0] - 1 : below[0] + 1] = np.array([target - low, high - target]) / (high - low)
    return weights


def _accuracy(model: Trained) -> np.ndarray:
    return np.array([run.metrics["val"]["accuracy"] for run in model.runs])
