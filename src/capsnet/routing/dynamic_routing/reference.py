"""Dynamic routing (Sabour, Frosst and Hinton 2017): the specification."""

import torch.nn.functional as F
from torch import Tensor, stack

from capsnet.routing.squash import squash
from capsnet.routing.votes import compute_votes


def route(
    poses: Tensor, weight: Tensor, bias: Tensor, iterations: int, leaky: bool
) -> tuple[Tensor, Tensor]:
    """Parent poses [B, J, D] and each round's couplings [rounds, B, I, J]."""
    votes = compute_votes(poses, weight).transpose(1, 2).contiguous()  # [B, J, I, D]
    logits = votes.new_zeros(votes.shape[:3])
    history = []
    for step in range(iterations):
        # The leak is one more parent, whose logit stays 0.
        couplings = F.pad(logits, (0, 0, 0, 1)).softmax(1)[:, :-1] if leaky else logits.softmax(1)
        history.append(couplings)
        sums = (couplings.unsqueeze(2) @ votes).squeeze(2)
        parents = squash(sums + bias)
        if step + 1 < iterations:
            logits = logits + (votes @ parents.unsqueeze(3)).squeeze(3)
    return parents, stack(history).transpose(2, 3)
