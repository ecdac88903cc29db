"""A confusion matrix, laid out to be read at any number of classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from capsnet.report.results import png_uri

MOST_CLASSES_IN_A_TABLE = 12
LISTED_MISTAKES = 5
RIGHT, WRONG = np.array([0.13, 0.33, 0.52]), np.array([0.80, 0.22, 0.10])
FAINTEST = 0.1


def confusion_view(cells: Sequence[Sequence[int]], labels: Sequence[Any]) -> dict[str, Any]:
    """`cells` lists (true class, predicted class, count) where the count is not zero."""
    classes = len(labels)
    counts = np.zeros((classes, classes), int)
    for true, predicted, count in cells:
        counts[true, predicted] = count
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    on_diagonal = np.eye(classes, dtype=bool)
    # The root, and the floor, keep rare mistakes visible.
    depth = np.where(counts > 0, FAINTEST + (1 - FAINTEST) * np.sqrt(shares), 0)
    shades = 1 - depth[..., None] * (1 - np.where(on_diagonal[..., None], RIGHT, WRONG))
    wrong = sorted((cell for cell in cells if cell[0] != cell[1]), key=lambda cell: -cell[2])
    mistakes = [
        {"true": labels[t], "predicted": labels[p], "count": count, "share": shares[t, p]}
        for t, p, count in wrong[:LISTED_MISTAKES]
    ]
    if classes > MOST_CLASSES_IN_A_TABLE:
        return {"mistakes": mistakes, "image": png_uri(shades)}
    table = [
        [
            {
                "count": counts[t, p],
                "share": shares[t, p],
                "shade": "#" + bytes((shades[t, p] * 255).astype(np.uint8)).hex(),
                "dark": depth[t, p] > 0.7,
            }
            for p in range(classes)
        ]
        for t in range(classes)
    ]
    return {"mistakes": mistakes, "table": table}
