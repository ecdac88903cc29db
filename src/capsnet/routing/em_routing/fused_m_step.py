"""The M step as a differentiable operator on packed arrays, for GPUs.

In PyTorch it is some sixty small operations, which take a GPU longer to launch than the E step
takes to run. On the CPU they cost little, and the reference's M step serves.
"""

from typing import Any

import torch
from torch import Tensor

from capsnet.routing.em_routing.fused import EStep, refuse_second_derivatives
from capsnet.routing.em_routing.reference import Settings


def run_rounds(
    e_step: EStep, beta_u: Tensor, beta_a: Tensor, fixed: Settings
) -> tuple[Tensor, Tensor]:
    """The twin of `reference.run_rounds`."""
    betas, parents = torch.stack([beta_u, beta_a]), None
    for step in range(1, fixed.iterations + 1):
        constants = [fixed.variance_floor, fixed.logit_scale(step), fixed.sharpness]
        final = step == fixed.iterations
        parents = fit_gaussians(
            e_step.packed(parents), parents, betas, [*constants, fixed.expected_mass], final
        )
    assert parents is not None
    mean, _, logit = parents.split(parents.shape[1] // 2, 1)
    return mean.transpose(1, 2).contiguous(), logit.squeeze(1).sigmoid()


@torch.library.custom_op("capsnet::em_gaussians", mutates_args=())
def fit_gaussians(
    moments: Tensor, last: Tensor | None, betas: Tensor, constants: list[float], final: bool
) -> Tensor:
    """In the `final` round, the activation's logit takes the place of the log scale."""
    from capsnet.routing.em_routing import gpu_m_step

    return gpu_m_step.forward(moments, last, betas, constants, final)


@torch.library.custom_op("capsnet::em_gaussians_backward", mutates_args=())
def _fit_backward(
    grad: Tensor, moments: Tensor, betas: Tensor, constants: list[float], final: bool
) -> tuple[Tensor, Tensor, Tensor]:
    from capsnet.routing.em_routing import gpu_m_step

    return gpu_m_step.backward(grad, moments, betas, constants, final)


@fit_gaussians.register_fake
def _(moments: Tensor, *others: Any) -> Tensor:
    return torch.empty_like(moments)


@_fit_backward.register_fake
def _(grad: Tensor, moments: Tensor, betas: Tensor, *others: Any) -> tuple[Tensor, ...]:
    return torch.empty_like(moments), torch.empty_like(moments), torch.empty_like(betas)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    moments, last, betas, ctx.constants, ctx.final = inputs
    ctx.save_for_backward(moments, betas)
    ctx.is_first = last is None


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    refuse_second_derivatives()
    operands = (grad.contiguous(), *ctx.saved_tensors, ctx.constants, ctx.final)
    grad_moments, grad_last, grad_betas = _fit_backward(*operands)
    return grad_moments, None if ctx.is_first else grad_last, grad_betas, None, None


fit_gaussians.register_autograd(_backward, setup_context=_remember)
