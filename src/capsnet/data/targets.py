"""From labels as they were given to a task and its targets."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from capsnet.data.dataset import Label
from capsnet.data.wording import dimensions, some
from capsnet.errors import CapsnetError
from capsnet.options.data import TaskName

Namer = Callable[[int], str]
"""Says where a sample came from, for a message."""
FEW_CLASSES = 20
_FEW_FRACTIONS = 10
_REPEATS = 3


@dataclass(frozen=True)
class Targets:
    """The fields of the same names in `Dataset`."""

    task: TaskName
    y: np.ndarray
    labels: Sequence[Label]
    in_columns: bool = False


def natural_order(label: Label) -> tuple[Any, ...]:
    """A sort key that puts "class2" before "class10"."""
    if not isinstance(label, str):
        return (label,)
    pieces = re.split(r"([0-9]+)", label)
    return [piece.zfill(20) if i % 2 else piece for i, piece in enumerate(pieces)], label


def classes(values: Sequence[Label]) -> Targets:
    """One class for each distinct value."""
    labels = sorted(set(values), key=natural_order)
    index = {label: position for position, label in enumerate(labels)}
    return Targets("single-label", np.array([index[value] for value in values], np.int64), labels)


def no_targets(samples: int) -> Targets:
    """For samples whose labels, if they have any, go unread. Splits see them as one class."""
    return Targets("unlabelled", np.zeros(samples, np.int64), [])


def array_targets(
    y: np.ndarray, task: TaskName | None, name: Namer, columns: Sequence[str] | None = None
) -> Targets:
    """Targets from an array [N] or [N, columns]."""
    if task == "unlabelled":
        return no_targets(len(y))
    if y.ndim > 2 or not y.size or y.dtype.kind not in "biufU":
        raise CapsnetError(
            "Expected labels as numbers or text, one value or one row for each sample, got an "
            f"array of shape {dimensions(y.shape)} and type {y.dtype}."
        )
    y = y.reshape(len(y), -1)
    text = y.dtype.kind == "U"
    if (missing := (y == "" if text else ~np.isfinite(y)).any(1)).any():
        row = int(missing.argmax())
        raise CapsnetError(
            f"Expected a label for {name(row)}, got {some(y[row].tolist())}. "
            "Fill it in or remove the sample."
        )
    if text and (y.shape[1] > 1 or task not in (None, "single-label")):
        raise CapsnetError(
            f"Expected numbers as the targets of {task or 'several columns'}, "
            f"got {some(y[0].tolist())} for {name(0)}."
        )
    task = task or ("single-label" if text else infer_task(y))
    if task == "regression":
        names = [f"target_{i}" for i in range(y.shape[1])] if y.shape[1] > 1 else ["target"]
        return Targets(task, y.astype(np.float64), list(columns or names), in_columns=True)
    if task == "single-label" and y.shape[1] == 1:
        return classes(y[:, 0].tolist())
    valid = np.isin(y, (0, 1)).all(1) & ((y.sum(1) == 1) | (task == "multi-label"))
    if not valid.all():
        row = int(valid.argmin())
        expected = "0 or 1 for each label" if task == "multi-label" else "exactly one 1 among 0s"
        raise CapsnetError(
            f"Expected {expected} in {task} data, got {some(y[row].tolist(), 10)} for "
            f"{name(row)}. Correct it, or pass another --task."
        )
    encoded = y.astype(np.float32) if task == "multi-label" else y.argmax(1).astype(np.int64)
    labels: list[Label] = list(columns or range(y.shape[1]))
    return Targets(task, encoded, labels, in_columns=True)


def infer_task(y: np.ndarray) -> TaskName:
    """The task that the numbers `y` [N, columns] stand for, unless they could well be either."""
    values, counts = np.unique(y.astype(np.float64), return_counts=True)
    whole = bool((values == values.round()).all())
    if y.shape[1] > 1:
        if np.isin(values, (0, 1)).all():
            return "single-label" if (y.sum(1) == 1).all() else "multi-label"
        if not whole or len(values) > FEW_CLASSES:
            return "regression"
        raise CapsnetError(
            f"The labels have {y.shape[1]} columns of the values {some(values.tolist())}. Pass "
            "--task regression if they are quantities. For several labels a sample, use 0 and 1."
        )
    repeated = np.median(counts) >= _REPEATS
    if not whole and not (repeated and len(values) <= _FEW_FRACTIONS):
        return "regression"
    numbered = values[0] in (0, 1) and len(values) >= 0.9 * values[-1] and repeated
    if whole and (len(values) <= FEW_CLASSES or numbered):
        return "single-label"
    raise CapsnetError(
        f"The labels are {len(values):,} different numbers from {values[0]:g} to {values[-1]:g}, "
        "which could be classes or a quantity. Pass --task single-label or --task regression."
    )
