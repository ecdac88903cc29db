"""How a model is trained by default."""

import math
from dataclasses import dataclass, field
from typing import Literal

from capsnet.data.augment import Augmentation, default_augmentation
from capsnet.options.data import TaskName

LARGE_SAMPLE = 50_000
"""From this many values in a sample, an epoch is slow, and there are fewer."""
BATCH_VALUES = 2_500_000
"""How many input values a batch should hold at most: 16 colour images of 224x224."""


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
    """Train under autocast, where the hardware has bfloat16 and the data fits its 8 bits."""


def standard_recipe(shape: tuple[int, ...], task: TaskName, data: DataFacts) -> Recipe:
    """The recipe of compact-capsnet and the CNNs, for samples of `shape`.

    Small sets get more epochs and smaller batches, so that they still take some hundred steps.
    """
    values = math.prod(shape)
    fewest, most = (8, 30) if values > LARGE_SAMPLE else (15, 60)
    wanted = min(math.sqrt(data.samples) / 1.5, BATCH_VALUES / values)
    smallest = 16 if 16 * values <= BATCH_VALUES else 4
    batch_size = min(max(2 ** math.floor(math.log2(wanted)), smallest), 128)
    return Recipe(
        epochs=min(max(round(2000 / data.samples**0.6), fewest), most),
        batch_size=batch_size,
        learning_rate=round(2e-3 * (batch_size / 16) ** (1 / 3), 4),
        weight_decay=0.05,
        augmentation=default_augmentation(shape, task, data.mirror_safe),
        bfloat16=len(shape) > 1,
    )
