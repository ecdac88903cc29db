"""Comparing a kernel with its reference: all outputs and all gradients."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call

from capsnet.kernels.backend import Backend
from capsnet.routing.algorithm import Capsules

TOLERANCE = 1e-4


class Problem(NamedTuple):
    function: Callable[..., Any]
    """Takes the inputs and `backend=`, and returns one tensor or several."""
    inputs: Sequence[Tensor]


Case = Callable[[], Problem]
"""Draws a problem at random."""


def layer_case(build: Callable[[], nn.Module], *shape: int) -> Case:
    """A layer, with its parameters among the inputs, on maps or poses of `shape`."""

    def draw() -> Problem:
        layer = build()
        chooser = getattr(layer, "routing", layer)
        given = [torch.randn(shape)]
        if getattr(chooser, "uses_activations", False):
            given.append(torch.rand(shape[:-1]))
        # A parameter that starts at zero would hide a mistake in its use.
        parameters = {
            name: each.detach() if each.any() else 0.1 * torch.randn_like(each)
            for name, each in layer.named_parameters()
        }

        def run(*inputs: Tensor, backend: Backend) -> Any:
            setattr(chooser, "backend", backend)  # noqa: B010
            children = Capsules(*inputs[:2]) if len(given) == 2 else inputs[0]
            state = dict(zip(parameters, inputs[len(given) :], strict=True))
            return functional_call(layer, state, (children,))

        return Problem(run, [*given, *parameters.values()])

    return draw


def kernel_error(problem: Problem, backend: Backend, device: torch.device) -> float:
    """The worst error of the kernel in float32 against the reference in float64.

    Each result's error is relative to its largest entry. NaN or a wrong shape counts as infinite.
    """
    expected = results(problem, "reference", device, torch.float64)
    worst = 0.0
    for actual, right in zip(results(problem, backend, device), expected, strict=True):
        if actual.shape != right.shape:
            return math.inf
        error = (actual - right).abs().max() / right.abs().max().clamp_min(1e-30)
        worst = max(worst, error.nan_to_num(math.inf, math.inf).item())
    return worst


@torch.enable_grad()
def results(
    problem: Problem, backend: Backend, device: torch.device, dtype: torch.dtype = torch.float32
) -> list[Tensor]:
    """The outputs, then the gradient of a fixed random mix of them for each input that has one."""
    leaves = [each.detach().to(device, dtype).requires_grad_() for each in problem.inputs]
    found = problem.function(*leaves, backend=backend)
    outputs = [found] if isinstance(found, Tensor) else [each for each in found if each is not None]
    draws = torch.Generator().manual_seed(1)
    mix = sum((each * torch.randn(each.shape, generator=draws).to(each)).sum() for each in outputs)
    if not (isinstance(mix, Tensor) and mix.requires_grad):
        return outputs
    return [*outputs, *torch.autograd.grad(mix, leaves, materialize_grads=True)]
