"""A model's training loss."""

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnet.errors import CapsnetError
from capsnet.models.model import Model, Output
from capsnet.nn.losses import as_targets


class Loss:
    """Called as `loss(out, x, y)`, with `progress` from 0 to 1 for losses that have a schedule."""

    def __init__(self, model: Model, class_weights: Tensor | None) -> None:
        self.model, self.class_weights = model, class_weights

    def __call__(self, out: Output, x: Tensor, y: Tensor, progress: float = 0.0) -> Tensor:
        scores = out.scores.to(torch.promote_types(out.scores.dtype, torch.float32))
        if self.model.config.task == "regression":
            losses = F.smooth_l1_loss(scores, y.reshape(scores.shape).to(scores), reduction="none")
        else:
            targets = as_targets(y, scores)
            losses = self.model.label_loss(out, targets, progress) * self._weights(targets)
        total = losses.sum()
        if out.reconstruction is not None:
            error = (out.reconstruction - x).square().sum()
            total = total + self.model.reconstruction_weight * error
        return total / scores.shape[0]

    def _weights(self, targets: Tensor) -> Tensor | float:
        if self.class_weights is None:
            return 1.0
        weighted = targets * self.class_weights.to(targets)
        if self.model.config.task == "multi-label":
            return weighted + (1 - targets)
        return weighted.sum(1, keepdim=True)


def create_loss(model: Model, class_weights: Tensor | None = None) -> Loss:
    """The loss that `model` is trained with, as a mean over the batch.

    `class_weights` [classes] weighs each sample by its class or, for several labels a sample,
    each label where it is present.
    """
    if not model.learns_labels:
        raise CapsnetError(
            f"Expected a model that learns labels, but {model.config.name} learns from pairs of "
            "images. Its loss is model.pair_loss(source, target, change)."
        )
    return Loss(model, class_weights)
