"""Losses on capsule lengths and activations."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnet.errors import CapsnetError

Reduction = Literal["mean", "none"]


def as_targets(labels: Tensor, scores: Tensor) -> Tensor:
    """Class indices [B], or a 0 or 1 for each class [B, J], as a float tensor like `scores`."""
    if labels.shape == scores.shape:
        return labels.to(scores.dtype)
    if labels.shape != scores.shape[:1] or labels.is_floating_point():
        raise CapsnetError(
            f"Expected integer labels {list(scores.shape[:1])} or targets {list(scores.shape)}, "
            f"got {labels.dtype} {list(labels.shape)}."
        )
    try:
        return F.one_hot(labels.long(), scores.shape[1]).to(scores.dtype)
    except RuntimeError as error:
        raise CapsnetError(
            f"Expected labels from 0 to {scores.shape[1] - 1}, "
            f"got {labels.min()} to {labels.max()}."
        ) from error


def margin_loss(
    lengths: Tensor,
    labels: Tensor,
    *,
    present: float = 0.9,
    absent: float = 0.1,
    absent_weight: float = 0.5,
    reduction: Reduction = "mean",
) -> Tensor:
    """Pushes `lengths` [B, J] above `present` for the labelled classes, else below `absent`.

    "mean" sums over classes and averages over the batch. "none" returns [B, J].
    """
    targets = as_targets(labels, lengths)
    too_short = (present - lengths).relu().square()
    too_long = (lengths - absent).relu().square()
    return _reduce(targets * too_short + absent_weight * (1 - targets) * too_long, reduction)


def spread_loss(
    activations: Tensor, labels: Tensor, margin: float | Tensor, *, reduction: Reduction = "mean"
) -> Tensor:
    """Pushes each wrong class in `activations` [B, J] to `margin` below the labelled class."""
    targets = as_targets(labels, activations)
    labelled = torch.where(targets > 0, activations, 1).amin(1, keepdim=True)
    return _reduce((1 - targets) * (margin - labelled + activations).relu().square(), reduction)


def spread_margin(progress: float) -> float:
    """The paper's margin, from 0.2 to 0.9 as `progress` goes from 0 to 1."""
    return 0.2 + 0.7 * progress


def _reduce(losses: Tensor, reduction: Reduction) -> Tensor:
    if reduction not in ("mean", "none"):
        raise CapsnetError(f"Expected the reduction 'mean' or 'none', got {reduction!r}.")
    return losses.sum(1).mean() if reduction == "mean" else losses
