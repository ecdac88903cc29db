"""Finding the frames in which parts agree, by mean shift. `reference.py` describes the tensors."""

import torch
from torch import Tensor

from capsnet.kernels.backend import Backend, use_cpu_kernel
from capsnet.routing.frame_routing import fused, reference

FIRST_FOCUS = 0.3
"""The first round forgives misplaced parts more, as the scale is not yet known."""


def focus(round_number: int) -> float:
    """How much positions count. Round 0 has no centre yet, and goes by directions alone."""
    return (0.0, FIRST_FOCUS, 1.0)[min(round_number, 2)]


@torch.no_grad()
def search(
    parts: Tensor, slots: Tensor, guesses: Tensor, iterations: int, backend: Backend
) -> list[Tensor]:
    """`guesses` as they start, once they are centred, and after each of `iterations` rounds."""
    tally = (fused if use_cpu_kernel(backend, parts, slots, pays=True) else reference).tally
    history = [guesses]
    for number in range(iterations + 1):
        sums = tally(parts, slots, history[-1], focus(number))
        history.append(reference.fit(sums, history[-1], centre_only=number == 0))
    return history


def agreeing_mass(parts: Tensor, slots: Tensor, guesses: Tensor, backend: Backend) -> Tensor:
    """[B, N]. At a peak the mass does not change with the frame, so `guesses` get no gradient."""
    if use_cpu_kernel(backend, parts, slots, pays=True):
        return fused.mass(parts, slots, guesses.detach())
    return reference.agreement(parts, slots, guesses.detach(), 1.0).sum((1, 2))
