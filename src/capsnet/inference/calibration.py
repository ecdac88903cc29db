"""From a model's logits to probabilities, labels and values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from torch import Tensor

from capsnet.errors import CapsnetError
from capsnet.options.data import TaskName


@dataclass(frozen=True)
class Calibration:
    """Each list has one number for each class or regression target."""

    scale: list[float]
    offset: list[float]
    weights: list[float]
    """How much each class counts in choosing a label. Above 1 only for rare classes."""

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        found = cls(**{name: list(map(float, each)) for name, each in fields.items()})
        numbers = np.array([found.scale, found.offset, found.weights])
        if not np.isfinite(numbers).all() or min(found.weights, default=1) <= 0:
            raise CapsnetError("expected a finite calibration, with weights above 0")
        return found

    def decode(self, task: TaskName, logits: Tensor) -> tuple[np.ndarray | None, np.ndarray]:
        """Probabilities, and the answers laid out like a data set's targets."""
        probabilities, answers = self.apply(task, logits.double())
        return None if probabilities is None else probabilities.numpy(), answers.numpy()

    def apply(self, task: TaskName, logits: Tensor) -> tuple[Tensor | None, Tensor]:
        """As `decode`, in tensors and at the precision of `logits`."""
        scale, offset, weights = map(logits.new_tensor, (self.scale, self.offset, self.weights))
        values = logits * scale + offset
        if task == "regression":
            return None, values
        weighted = values + weights.log()
        if task == "multi-label":
            return values.sigmoid(), (weighted > 0).float()
        return values.softmax(1), weighted.argmax(1)
