"""The M step of `reference.run_rounds` as one GPU kernel. A lane is a parent."""

import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from capsnet.kernels.gpu import THREADS, block, launch, load_lanes, store_lanes
from capsnet.routing.em_routing.reference import PRIOR_MASS

_PRIOR_MASS = tl.constexpr(PRIOR_MASS)


class Sizes(NamedTuple):
    J: int
    E: int
    EB: int
    """E as a power of two."""
    LANES: int


def forward(
    moments: Tensor, last: Tensor | None, betas: Tensor, constants: list[float], final: bool
) -> Tensor:
    fitted = torch.empty_like(moments)
    _launch(fitted, None, None, None, moments, last, betas, constants, final)
    return fitted


def backward(
    grad: Tensor, moments: Tensor, betas: Tensor, constants: list[float], final: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the moments, the last Gaussians and the betas."""
    grad_moments, grad_last = torch.empty_like(moments), torch.empty_like(moments)
    grad_betas = betas.new_empty(len(moments), *betas.shape)
    _launch(grad_moments, grad_last, grad_betas, grad, moments, None, betas, constants, final)
    return grad_moments, grad_last, grad_betas.sum(0)


def _launch(*arguments: Any) -> None:
    *tensors, constants, final = arguments
    windows, rows, parents = tensors[0].shape
    lanes = THREADS // block(math.ceil(rows // 2 / 16))
    sizes = Sizes(parents, rows // 2, block(rows // 2), lanes)
    grid = (math.ceil(windows * parents / lanes),)
    launch(m_step, grid, *tensors, windows * parents, *constants, int(final), sizes)


@triton.jit(do_not_specialize=["count", "final"])
def m_step(
    out: tl.tensor,
    grad_last: tl.tensor,
    grad_betas: tl.tensor,
    grad: tl.tensor,
    moments: tl.tensor,
    last: tl.tensor,
    betas: tl.tensor,
    count: tl.tensor,
    variance_floor: tl.tensor,
    scale: tl.tensor,
    sharpness: tl.tensor,
    expected_mass: tl.tensor,
    final: tl.tensor,
    S: tl.constexpr,
) -> None:
    """Writes the Gaussians to `out` or, given their `grad`, the gradient of the moments."""
    J: tl.constexpr = S.J
    E: tl.constexpr = S.E
    lane = tl.program_id(0).to(tl.int64) * S.LANES + tl.arange(0, S.LANES)[None, :]
    real, e = lane < count, tl.arange(0, S.EB)[:, None]
    n, j = tl.minimum(lane, count - 1) // J, tl.minimum(lane, count - 1) % J
    start, inside = n * ((2 * E + 1) * J) + j, real & (e < E)
    firsts, seconds, third = start + e * J, start + (E + e) * J, start + 2 * E * J

    mass = tl.load(moments + third)
    share = 1 / (mass + _PRIOR_MASS)
    shift = load_lanes(moments + firsts, inside) * share
    square = load_lanes(moments + seconds, inside) * share
    spread = square - shift * shift
    variance = tl.where(spread < 0, 0.0, spread) + variance_floor
    log_sigma = tl.sum(tl.where(e < E, tl.log(variance), 0.0), 0, keep_dims=True) * (0.5 / E)
    load, unit_cost = mass / expected_mass, tl.load(betas + j) + log_sigma
    logit = scale * (tl.load(betas + J + j) - load * unit_cost)
    log_activation = tl.minimum(logit, 0.0) - tl.log(1 + tl.exp(-tl.abs(logit)))

    if grad is None:
        if last is not None:
            shift += load_lanes(last + firsts, inside)
        log_scale = log_activation - sharpness * E * log_sigma
        store_lanes(out + firsts, shift, inside)
        store_lanes(out + seconds, sharpness / variance, inside)
        tl.store(out + third, tl.where(final != 0, logit, log_scale), real)
    else:
        grad_mean, grad_third = load_lanes(grad + firsts, inside), tl.load(grad + third)
        grad_log_scale = tl.where(final != 0, 0.0, grad_third)
        inactive = tl.exp(tl.minimum(-logit, 0.0)) / (1 + tl.exp(-tl.abs(logit)))
        grad_beta_a = scale * tl.where(final != 0, grad_third, grad_log_scale * inactive)
        grad_log_sigma = -grad_beta_a * load - sharpness * E * grad_log_scale
        through_precision = load_lanes(grad + seconds, inside) * sharpness / variance
        grad_variance = (grad_log_sigma * (0.5 / E) - through_precision) / variance
        grad_square = tl.where(spread <= 0, 0.0, grad_variance)
        grad_shift = grad_mean - 2 * shift * grad_square
        through_share = tl.sum(grad_shift * shift + grad_square * square, 0, keep_dims=True)
        grad_mass = -through_share * share - grad_beta_a * unit_cost / expected_mass
        store_lanes(out + firsts, grad_shift * share, inside)
        store_lanes(out + seconds, grad_square * share, inside)
        tl.store(out + third, grad_mass, real)
        store_lanes(grad_last + firsts, grad_mean, inside)
        store_lanes(grad_last + seconds, tl.zeros_like(shift), inside)
        tl.store(grad_last + third, 0.0, real)
        tl.store(grad_betas + n * (2 * J) + j, -grad_beta_a * load, real)
        tl.store(grad_betas + n * (2 * J) + J + j, grad_beta_a, real)
