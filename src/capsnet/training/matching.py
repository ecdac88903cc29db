"""Matching the labels of new data to those of a saved model."""

from collections.abc import Sequence

import numpy as np

from capsnet.data import Dataset, Label
from capsnet.data.table import column_key
from capsnet.data.wording import some
from capsnet.errors import CapsnetError


def as_model_targets(labels: Sequence[Label], dataset: Dataset, indices: np.ndarray) -> np.ndarray:
    """The targets of the samples `indices`, laid out for a model with these `labels`."""
    y, places = dataset.y[indices], _places(labels, dataset)
    if dataset.task == "regression":
        return y[:, _regression_order(labels, dataset, places)]
    for label in np.flatnonzero(places < 0).tolist():
        for sample in indices[y == label if y.ndim == 1 else y[:, label] > 0][:1]:
            raise CapsnetError(
                f"{dataset.ids[sample]} has the label {str(dataset.labels[label])!r}, which the "
                f"model was not trained on. Its labels are: {some(labels, 20)}."
            )
    if y.ndim == 1:
        return places[y]
    # Lists of labels say that the others are absent. Columns say nothing of the others.
    missing = [label for place, label in enumerate(labels) if place not in places]
    if dataset.in_columns and missing:
        raise CapsnetError(
            f"Expected a column for each of the model's labels in {dataset.name}, got none for "
            f"{some(missing)}. Add it, with 0 where the label is absent."
        )
    targets = np.zeros((len(y), len(labels)), np.float32)
    targets[:, places[places >= 0]] = y[:, places >= 0]
    return targets


def _places(labels: Sequence[Label], dataset: Dataset) -> np.ndarray:
    """Where each label of the data is among `labels`, or -1. 7 in a file is the folder "7"."""
    exact: dict[Label, int] = {str(label): place for place, label in enumerate(labels)}
    exact |= {label: place for place, label in enumerate(labels)}
    titles = {column_key(str(label)): place for place, label in enumerate(labels)}
    places = []
    for label in dataset.labels:
        as_title = titles.get(column_key(str(label)), -1) if dataset.in_columns else -1
        places.append(exact.get(label, exact.get(str(label), as_title)))
    return np.array(places, np.int64)


def _regression_order(labels: Sequence[Label], dataset: Dataset, places: np.ndarray) -> np.ndarray:
    """By name where all the names match, and otherwise in the order given."""
    order = np.arange(len(labels))
    if np.array_equal(np.sort(places), order):
        return places.argsort()
    if len(places) != len(order) or ((places >= 0) & (places != order)).any():
        raise CapsnetError(
            f"Expected the targets {some(labels, 20)}, got {some(dataset.labels, 20)}. Give one "
            "column for each, with the model's names or in its order."
        )
    return order
