"""EM routing (Hinton, Sabour and Frosst 2018): the specification. docs/routing.md has it in words.

Parent-sized tensors are [N, D, J] or [N, 1, J], where N counts samples times parent positions.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnet.routing.connectivity import Connectivity
from capsnet.routing.votes import compute_votes

PRIOR_MASS = 1e-4
"""Every parent also gets this much of a vote at its last mean, so that it is never empty."""


class Gaussians(NamedTuple):
    """A vote's log density is `log_scale - sum(precision * (vote - mean)²) / 2`."""

    mean: Tensor
    precision: Tensor
    log_scale: Tensor


class Moments(NamedTuple):
    """Sums over a parent's children of `r`, `r (vote - mean)` and `r (vote - mean)²`."""

    mass: Tensor
    first: Tensor
    second: Tensor


class Settings(NamedTuple):
    iterations: int
    variance_floor: float
    inverse_temperature: float
    sharpness: float
    expected_mass: float
    """The mass that a parent of this layer gets on average when all children are active."""

    def logit_scale(self, step: int) -> float:
        return self.inverse_temperature * step / self.iterations


def run_rounds(
    e_step: Callable[[Gaussians | None], Moments], beta_u: Tensor, beta_a: Tensor, fixed: Settings
) -> tuple[Tensor, Tensor]:
    """Parent poses [N, J, D] and activations [N, J]. `e_step(None)` assigns uniformly."""
    parents = None
    for step in range(1, fixed.iterations + 1):
        mass, first, second = e_step(parents)
        shift = first / (mass + PRIOR_MASS)
        mean = shift if parents is None else parents.mean + shift
        variance = (second / (mass + PRIOR_MASS) - shift.square()).relu() + fixed.variance_floor
        log_sigma = 0.5 * variance.log().mean(1, keepdim=True)
        cost = mass / fixed.expected_mass * (beta_u + log_sigma)
        logit = fixed.logit_scale(step) * (beta_a - cost)
        if step < fixed.iterations:
            weight = fixed.sharpness
            log_scale = F.logsigmoid(logit) - weight * mean.shape[1] * log_sigma
            parents = Gaussians(mean, weight / variance, log_scale)
    return mean.transpose(1, 2).contiguous(), logit.squeeze(1).sigmoid()


class EStep:
    """Assigns children to parents, and keeps each round's assignments [N, I, J]."""

    def __init__(
        self, poses: Tensor, activations: Tensor, weight: Tensor, connectivity: Connectivity
    ) -> None:
        self.votes = compute_votes(connectivity.gather(poses), weight).transpose(2, 3)
        self.activations = connectivity.gather(activations).unsqueeze(2)
        self.connectivity = connectivity
        self.assignments: list[Tensor] = []

    def __call__(self, parents: Gaussians | None) -> Moments:
        if parents is None:
            offsets, logits = self.votes, torch.zeros_like(self.votes[:, :, 0])
        else:
            offsets = self.votes - parents.mean.unsqueeze(1)
            distances = (parents.precision.unsqueeze(1) * offsets.square()).sum(2)
            logits = parents.log_scale - 0.5 * distances
        self.assignments.append(self.connectivity.normalise(logits))
        r = (self.assignments[-1] * self.activations).unsqueeze(2)
        return Moments(r.sum(1), (r * offsets).sum(1), (r * offsets.square()).sum(1))
