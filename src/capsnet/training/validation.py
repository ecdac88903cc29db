"""One pass over the validation split."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from capsnet.models import Model
from capsnet.training.health import CapsuleWatch, diagnose
from capsnet.training.plan import Plan
from capsnet.training.tasks import Task


@dataclass(frozen=True)
class Validation:
    loss: float
    scores: Tensor
    logits: Tensor
    errors: np.ndarray
    warnings: list[str]


@torch.no_grad()
def validate(model: Model, task: Task, plan: Plan) -> Validation:
    """In float32 and without augmentation, as a saved model predicts."""
    model.eval()
    samples, total, parts = plan.split.val, 0.0, []
    with CapsuleWatch(model) as layers:
        for indices in np.array_split(samples, math.ceil(len(samples) / plan.recipe.batch_size)):
            batch = task.batch(indices, plan.device)
            out = task.forward(model, batch)
            total += task.loss(model, out, batch, progress=1.0).item() * len(indices)
            parts.append((out.scores.cpu(), out.logits.cpu()))
    scores, logits = map(torch.cat, zip(*parts, strict=True))
    warnings = diagnose(layers, logits, task, samples)
    return Validation(total / len(samples), scores, logits, task.errors(logits, samples), warnings)
