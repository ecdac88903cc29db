"""Batch normalisation of F fields that repeat along the channels of [B, repeats * F, H, W].

The reference folds the repeats into the width. PyTorch's CPU code is slow on so few channels, so
the fast path works on all the channels, and pools their sums.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnet.kernels.backend import differentiable_gradients, use_cpu_kernel


def tied_batch_norm(
    x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor, eps: float
) -> Tensor:
    """Normalise by the batch's statistics, and write them into `mean` and `variance` [F]."""
    # Several processes share their statistics by overriding F.batch_norm.
    plain = not torch.compiler.is_compiling() and not torch.overrides.has_torch_function((x,))
    fast = use_cpu_kernel("auto", x, weight, pays=plain)
    return (_Pooled.apply if fast else reference)(x, mean, variance, weight, bias, eps)


def tied_affine(
    x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor, eps: float
) -> Tensor:
    """Normalise by statistics that are known."""
    repeats = x.shape[1] // weight.shape[0]
    mean, variance, weight, bias = (each.repeat(repeats) for each in (mean, variance, weight, bias))
    return F.batch_norm(x, mean, variance, weight, bias, eps=eps)


def reference(
    x: Tensor,
    mean: Tensor | None,
    variance: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    eps: float,
) -> Tensor:
    maps = x.permute(0, 2, 3, 1)
    folded = maps.unflatten(3, (-1, len(weight))).flatten(2, 3).permute(0, 3, 1, 2)
    out = F.batch_norm(folded, mean, variance, weight, bias, True, 1, eps)
    return out.permute(0, 2, 3, 1).reshape(maps.shape).permute(0, 3, 1, 2)


class _Pooled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *arguments: Any) -> Tensor:
        mean, unbiased, weight, bias, ctx.eps = arguments
        ctx.repeats, ctx.count = x.shape[1] // len(weight), x.numel() // len(weight)
        # Running statistics in float32 make those of the batch so too, whatever the type of x.
        like = weight.repeat(2, ctx.repeats)
        own = torch.batch_norm_update_stats(x, like[0], like[1], 0.0)
        means, variances = (each.view(ctx.repeats, -1) for each in own)
        variance = variances.mean(0) + means.var(0, correction=0)
        mean.copy_(means.mean(0))
        unbiased.copy_(variance * (ctx.count / (ctx.count - 1)))
        ctx.save_for_backward(x, weight, bias, torch.stack([mean, variance, weight]))
        return tied_affine(x, mean, variance, weight, bias, ctx.eps)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, known = ctx.saved_tensors
        if torch.is_grad_enabled():
            out = reference(x, None, None, weight, bias, ctx.eps)
            grad_x, *grads = differentiable_gradients([out], [grad], [x, weight, bias])
            return grad_x, None, None, *grads, None
        mean, variance, gain = known.repeat(1, ctx.repeats)
        direct, *sums = torch.ops.aten.native_batch_norm_backward(
            grad, x, gain, mean, variance, None, None, False, ctx.eps, [True] * 3
        )
        grads = torch.stack(sums).unflatten(1, (ctx.repeats, -1)).sum(1)
        # What x does through the statistics is affine in its normalised value.
        slope, offset = (
            grads.repeat(1, ctx.repeats) * gain * (variance + ctx.eps).rsqrt() / ctx.count
        )
        direct -= F.batch_norm(x, mean, variance, slope, offset, eps=ctx.eps)
        return direct, None, None, *grads, None
