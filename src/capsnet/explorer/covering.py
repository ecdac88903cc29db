"""Which regions an answer rests on, for a model that has no votes to show."""

from typing import Any

import torch
from torch import Tensor

from capsnet.explorer.running import run
from capsnet.explorer.tracing import cells
from capsnet.inference import Predictor

SIDE, SEGMENTS = 6, 24


def describe_regions(predictor: Predictor, x: Tensor, sample: dict[str, Any]) -> dict[str, Any]:
    """How far the evidence for the answer falls when each region becomes its channel's mean."""
    sides = x.shape[-2:] if x.ndim > 2 else x.shape[-1:]
    grid = tuple(min(side, SIDE if len(sides) == 2 else SEGMENTS) for side in sides)
    owner = torch.zeros((), dtype=torch.int64)
    for side, count in zip(sides, grid, strict=True):
        owner = owner[..., None] * count + torch.arange(side) * count // side
    if x.ndim == 1:
        blank = torch.tensor(predictor.scaling.offset)
    else:
        blank = x.mean(tuple(range(1, x.ndim)), keepdim=True)
    boxes = cells(grid)
    regions = torch.arange(-1, len(boxes)).view(-1, *[1] * x.ndim)  # The first covers nothing.
    covered = (torch.where(owner == each, blank, x) for each in regions.split(predictor.batch_size))
    logits = run(predictor, covered)[0].logits
    winner = sample["rows"][sample["order"][0]]["index"] if sample["rows"] else 0
    evidence = logits[:, winner]
    if predictor.model.config.task == "single-label":
        evidence = evidence - logits.index_fill(1, torch.tensor(winner), -torch.inf).logsumexp(1)
    return {"boxes": boxes, "losses": evidence[0] - evidence[1:]}
