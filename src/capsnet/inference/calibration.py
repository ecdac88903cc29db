"""From a model's logits to probabilities, labels and values."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from capsnet.options.data import TaskName


@dataclass(frozen=True)
class Calibration:
    """Each list has one number for each class or regression target."""

    scale: list[float]
    offset: list[float]
    weights: list[float]
    """How much each class counts in choosing a label. Above 1 only for rare classes."""

    def decode(self, task: TaskName, logits: Tensor) -> tuple[np.ndarray | None, np.ndarray]:
        """Probabilities, and the answers laid out like a data set's targets."""
        scale, offset, weights = torch.tensor(
            [self.scale, self.offset, self.weights], dtype=torch.float64
        )
        values = logits.double() * scale + offset
        if task == "regression":
            return None, values.numpy()
        weighted = values + weights.log()
        if task == "multi-label":
            return values.sigmoid().numpy(), (weighted > 0).float().numpy()
        return values.softmax(1).numpy(), weighted.argmax(1).numpy()
