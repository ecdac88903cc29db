"""How a model is trained by default."""

from dataclasses import dataclass, field
from typing import Literal

from capsnet.data.augment import Augmentation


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
