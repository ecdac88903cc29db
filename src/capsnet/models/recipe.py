"""How a model is trained by default."""

import math
from dataclasses import dataclass, field
from typing import Literal

from capsnet.data.augment import Augmentation, default_augmentation
from capsnet.options.data import TaskName


@dataclass(frozen=True, kw_only=True)
class DataFacts:
    """What a recipe may depend on, beside the model's own configuration."""

    samples: int
    """The size of the training split."""
    mirror_safe: bool = False


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """AdamW, with a rate that rises linearly over the warm-up and then falls linearly to zero."""

    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.0
    """Applies to parameters with two or more axes."""
    betas: tuple[float, float] = (0.9, 0.999)
    warmup: float = 0.1
    """The fraction of training over which the rate rises."""
    scaling: Literal["range", "standard"] = "standard"
    """Map the training split to 0..1, or to mean 0 and variance 1 in each channel."""
    augmentation: Augmentation = field(default_factory=Augmentation)
    bfloat16: bool = False
    """Train under autocast, on hardware that has bfloat16."""


def standard_recipe(shape: tuple[int, ...], task: TaskName, data: DataFacts) -> Recipe:
    """The recipe of compact-capsnet and the CNNs, for samples of `shape`."""
    return Recipe(
        epochs=min(max(round(900 / math.sqrt(data.samples)), 8), 60),
        batch_size=16 if math.prod(shape) > 50_000 else 32 if data.samples < 2000 else 64,
        learning_rate=3e-3,
        weight_decay=0.05,
        augmentation=default_augmentation(shape, task, data.mirror_safe),
        bfloat16=len(shape) > 1,
    )
