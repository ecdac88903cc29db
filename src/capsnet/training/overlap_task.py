"""Learning from overlapping digits, which are paired anew for every step."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsnet.data.overlaps import (
    Overlaps,
    Partners,
    are_on_top,
    draw_offsets,
    overlay,
    spread,
    two_hot,
)
from capsnet.models import Model, Output, Recipe
from capsnet.training.tasks import Batch, MultiLabel


class OverlapBatch(NamedTuple):
    x: Tensor
    y: Tensor
    digit: Tensor
    """The first of the two digits alone, which a decoder has to draw."""
    digit_label: Tensor


class OverlapTask(MultiLabel):
    dataset: Overlaps

    def __init__(self, dataset: Overlaps, train: np.ndarray, recipe: Recipe) -> None:
        super().__init__(dataset, train, recipe)
        self.partners = Partners(train, dataset.digit_labels[train, 0])

    def settle(self, device: torch.device, room: int) -> None:
        super().settle(device, room=0)  # No stored pair is trained on.

    def draw(
        self, indices: np.ndarray, generator: torch.Generator | None, share: slice = slice(None)
    ) -> list[Tensor]:
        data = self.dataset
        if generator is None:
            layers, labels = data.layers(indices[share]), data.digit_labels[indices[share]]
        else:
            rng = np.random.default_rng(int(torch.randint(2**62, (), generator=generator)))
            pairs = np.c_[indices, self.partners.draw(data.digit_labels[indices, 0], rng)][share]
            layers = spread(data.digits[pairs, 0], draw_offsets(len(indices), rng)[share])
            labels = data.digit_labels[pairs, 0]
        drawn = overlay(layers), two_hot(labels, len(data.labels)), layers[:, :1], labels[:, 0]
        return [torch.from_numpy(each.copy()) for each in drawn]

    def assemble(self, *drawn: Tensor) -> Any:
        x, y, digit, label = drawn
        x, digit = (self.scale(self.dataset.decoding.normalise(e.float())) for e in (x, digit))
        return OverlapBatch(x, y, digit, label)

    def forward(self, model: Model, batch: Any) -> Output:
        """The label only picks the capsule to draw, and has no effect on the scores."""
        return model(batch.x, batch.digit_label)

    def loss(self, model: Model, out: Output, batch: Any, progress: Any) -> Tensor:
        return super().loss(model, out, Batch(batch.digit, batch.y), progress)

    def errors(self, logits: Tensor, indices: np.ndarray) -> np.ndarray:
        return 1.0 - are_on_top(self.dataset.y[indices], logits.numpy())
