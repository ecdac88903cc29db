"""Options for training, scoring and using one model."""

import math
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, Literal

from capsnet.errors import CapsnetError, require_positive, unknown_name
from capsnet.options.data import DataOptions

Prior = Literal["any", "upright"]


@dataclass(frozen=True, kw_only=True)
class TrainOptions(DataOptions):
    """What to train, and how. Whatever is left unset comes from the model's recipe."""

    model: str = "compact-capsnet"
    """One of the models that 'capsnet list' shows."""
    out: Path | None = None
    """The run's folder. By default runs/DATA-MODEL."""
    epochs: int | None = None
    """Passes over the training split. By default the model's recipe decides."""
    seed: int = 0
    """Decides the split, the first weights, the order of samples and the augmentation."""
    batch_size: int | None = None
    """The most samples in one step."""
    learning_rate: float | None = None
    """The peak of the learning rate."""
    weight_decay: float | None = None
    """AdamW's decay of the weights, or 0 for none."""
    augment: bool = True
    """Change the training samples at random, in ways that keep their labels."""
    augmentation: dict[str, Any] = field(default_factory=dict)
    """Changes to the recipe's augmentation, such as --augmentation.rotate=180."""
    routing: str | None = None
    """The routing algorithm of a capsule model."""
    iterations: int | None = None
    """Rounds of routing."""
    backbone: str | None = None
    """A pretrained timm model to use as the stem, such as resnet18.a1_in1k."""
    transform: Literal["translation", "affine", "3d"] | None = None
    """The kind of pose that a transforming-autoencoder learns. By default, translation."""
    lighting: bool | None = None
    """Add brightness and contrast to a transforming-autoencoder's poses."""
    levels: int | None = None
    """2 gives a transforming-autoencoder a second level, which learns larger transformations."""
    model_options: dict[str, Any] = field(default_factory=dict)
    """Any other option of the model, as in --model-options.channels=64."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:1 or mps."""
    quiet: bool = False
    """Show no progress. Warnings still appear."""

    def __post_init__(self) -> None:
        counts = {"epochs": self.epochs, "batch_size": self.batch_size}
        require_positive(**{name: count for name, count in counts.items() if count is not None})
        if not hasattr(self.seed, "__index__") or not 0 <= self.seed < 2**32:
            raise CapsnetError(f"Expected a seed from 0 to {2**32 - 1}, got {self.seed!r}.")
        rate = self.learning_rate
        if rate is not None and not (isinstance(rate, Real) and 0 < rate < math.inf):
            raise CapsnetError(f"Expected a learning rate above 0, such as 0.001, got {rate!r}.")
        decay = self.weight_decay
        if decay is not None and not (isinstance(decay, Real) and 0 <= decay < math.inf):
            raise CapsnetError(f"Expected a weight decay from 0 up, such as 0.05, got {decay!r}.")

    def all_model_options(self) -> dict[str, Any]:
        flags = ("routing", "iterations", "backbone", "transform", "lighting", "levels")
        named = {name: getattr(self, name) for name in flags}
        return self.model_options | {
            key: value for key, value in named.items() if value is not None
        }


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How to run a saved model."""

    batch_size: int | None = None
    """The most samples in memory at once. By default their size decides."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:1 or mps."""

    def __post_init__(self) -> None:
        if self.batch_size is not None:
            require_positive(batch_size=self.batch_size)


@dataclass(frozen=True, kw_only=True)
class UseOptions(RunOptions):
    """How to run a saved model that may know angles."""

    prior: Prior | None = None
    """The angles at which a frame-capsnet expects objects. By default, as it was saved."""


@dataclass(frozen=True, kw_only=True)
class PredictOptions(UseOptions):
    """How to run a saved model, and which pictures to write."""

    draw: Path | None = None
    """A folder for the images with a frame-capsnet's frames drawn on them."""
    straighten: Path | None = None
    """A folder for the images turned so that a frame-capsnet sees their objects upright."""
    overwrite: bool = False
    """Replace existing pictures."""


@dataclass(frozen=True, kw_only=True)
class EvalOptions(UseOptions):
    """What to score a saved model on."""

    split: Literal["test", "all"] = "test"
    """test: the samples that the run held out, or else the data's own test split if it has one."""
    layout: str | None = None
    """The axes of one sample in an array. By default, as in training."""
    target: str | None = None
    """The manifest's column with the right answers. By default, as in training."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.split not in ("test", "all"):
            raise unknown_name("split", self.split, ("test", "all"))
