"""Fitting a calibration to the validation split."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnet.inference import Calibration

LOG_SCALE_PRIOR = 1.5
OFFSET_PRIOR = 1.0
"""Standard deviations, which keep a fit to a handful of samples near the model's own output."""
PLAUSIBLE_LOGIT = 5.0
"""Output that is larger than this on average is shrunk to it first."""


def calibrate_classes(logits: Tensor, targets: Tensor, weights: Tensor) -> Calibration:
    """One temperature, and an offset for each class whose weight in training inflated it."""
    samples, classes = logits.shape
    # After n right answers, the next is right with probability (n + 1) / (n + 2), not 1.
    smoothing = classes / max(classes - 1, 1) / (samples + 2)

    def loss(values: Tensor) -> Tensor:
        return F.cross_entropy(values, targets, reduction="sum", label_smoothing=smoothing)

    return _fit(logits, weights, loss, has_offset=weights > 1)


def calibrate_labels(logits: Tensor, targets: Tensor, weights: Tensor) -> Calibration:
    """One temperature, and an offset for each of the labels that a sample may have."""
    smoothed = (targets.double() * len(targets) + 1) / (len(targets) + 2)

    def loss(values: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(values, smoothed, reduction="sum")

    return _fit(logits, weights, loss, has_offset=weights > 0)


@torch.enable_grad()
def _fit(
    logits: Tensor, weights: Tensor, loss: Callable[[Tensor], Tensor], has_offset: Tensor
) -> Calibration:
    unit = max(logits.abs().mean().item() / PLAUSIBLE_LOGIT, 1)
    logits = logits.double() / unit
    log_scale = logits.new_zeros((), requires_grad=True)
    shift = logits.new_zeros(len(weights), requires_grad=True)
    optimiser = torch.optim.LBFGS([log_scale, shift], max_iter=50, line_search_fn="strong_wolfe")

    def offset() -> Tensor:
        # A class that counts w times in the loss is learned with w times its true odds.
        return shift * has_offset - weights.log()

    def objective() -> Tensor:
        optimiser.zero_grad()
        prior = (log_scale / LOG_SCALE_PRIOR).square() + (shift / OFFSET_PRIOR).square().sum()
        total = (loss(logits * log_scale.exp() + offset()) + prior / 2) / len(logits)
        total.backward()
        return total.detach()

    optimiser.step(objective)
    scale = log_scale.exp().item() / unit
    return Calibration([scale] * len(weights), offset().tolist(), weights.tolist())
