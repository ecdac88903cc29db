"""Batch normalisation that takes any batch."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm


class BatchNorm(_BatchNorm):
    """Batch normalisation of [B, C, *spatial] with any number of spatial axes.

    A single value a channel has no variance, so it is normalised by the running statistics.
    Those start as a plain mean over the first batches, so that a short run has forgotten their
    made-up first values.
    """

    def forward(self, x: Tensor) -> Tensor:
        mean, variance, batches = self.running_mean, self.running_var, self.num_batches_tracked
        assert mean is not None and variance is not None and batches is not None
        if not self.training or x.numel() <= self.num_features:
            return self._by_known(x, mean, variance)
        batch_mean, batch_variance = torch.zeros_like(mean), torch.zeros_like(variance)
        out = self._by_batch(x, batch_mean, batch_variance)
        share = batches.add_(1).to(mean.dtype).reciprocal().clamp_min(self.momentum or 0)
        mean.lerp_(batch_mean, share)
        variance.lerp_(batch_variance, share)
        return out

    def _by_known(self, x: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        return F.batch_norm(x, mean, variance, self.weight, self.bias, eps=self.eps)

    def _by_batch(self, x: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        """Writes the batch's statistics into `mean` and `variance`."""
        return F.batch_norm(x, mean, variance, self.weight, self.bias, True, 1, self.eps)
