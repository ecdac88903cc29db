"""What the loop knows of the data and of the problem."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsnet.inference import Predictions, Predictor
from capsnet.models import Model
from capsnet.training.plan import Plan

Metrics = dict[str, float | None]


@dataclass(frozen=True)
class Validation:
    """One pass over the validation split, in float32, as a saved model predicts."""

    loss: float
    errors: np.ndarray
    """[N]: how wrong each answer is, by which epochs are compared."""
    summary: dict[str, float]
    """Figures for the history, by name. The last one shows progress."""
    warnings: list[str]
    outputs: Any
    """What the task needs of this pass in `ship` and `score`."""


class Task:
    """Batches, loss, metrics and decoding. Every statistic comes from the training split alone."""

    def settle(self, device: torch.device, room: int) -> None:
        """Move to `device` what each step needs there: the data too, if it fits in `room` bytes."""

    def draw(
        self, indices: np.ndarray, generator: torch.Generator | None, share: slice = slice(None)
    ) -> list[Tensor]:
        """The host's half of making a batch, for the `share` of the samples `indices`.

        With a `generator`, the samples are changed at random, each in the same way in any share.
        """
        raise NotImplementedError

    def assemble(self, *drawn: Tensor) -> Any:
        """The device's half. It must not wait for the device, or use a tensor on the host."""
        raise NotImplementedError

    def batch(
        self, indices: np.ndarray, device: torch.device, generator: torch.Generator | None = None
    ) -> Any:
        return self.assemble(*(each.to(device) for each in self.draw(indices, generator)))

    def forward(self, model: Model, batch: Any) -> Any:
        """The part of a step that may run under autocast."""
        raise NotImplementedError

    def loss(self, model: Model, out: Any, batch: Any, progress: float | Tensor) -> Tensor:
        raise NotImplementedError

    def validate(self, model: Model, plan: Plan) -> Validation:
        raise NotImplementedError

    def ship(self, model: Model, validation: Validation, plan: Plan) -> Predictor:
        """The finished model, with all that it needs for raw inputs."""
        raise NotImplementedError

    def score(
        self, predictor: Predictor, validation: Validation, test: Predictions, plan: Plan
    ) -> tuple[Metrics, Metrics]:
        """The metrics on the validation split, and on the test split."""
        raise NotImplementedError
