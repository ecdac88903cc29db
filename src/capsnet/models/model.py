"""What every model offers."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnet.errors import CapsnetError
from capsnet.kernels.backend import Backend, check_backend
from capsnet.models.recipe import DataFacts, Recipe
from capsnet.options.data import TaskName
from capsnet.routing.algorithm import Capsules


class Output(NamedTuple):
    """The result of `model(x, y)`."""

    scores: Tensor
    """[B, classes]: capsule lengths or activations, a CNN's logits, or regression values."""
    logits: Tensor
    """[B, classes]: the scores on an unbounded scale, from which probabilities are calibrated."""
    poses: Tensor | None = None
    """[B, classes, D], from capsule models."""
    reconstruction: Tensor | None = None
    """Shaped like the input, from models with a decoder."""
    frames: Tensor | None = None
    """[B, classes, 4], from frame-capsnet: x and y in pixels, degrees counter-clockwise, scale."""
    auxiliary: Tensor | None = None
    """Whatever else the model's own loss needs, in training."""


def capsule_output(classes: Capsules, reconstruction: Tensor | None = None) -> Output:
    wide = torch.promote_types(classes.activations.dtype, torch.float32)
    logits = torch.logit(classes.activations.to(wide), eps=1e-6)
    return Output(classes.activations, logits, classes.poses, reconstruction)


@dataclass(frozen=True)
class ModelConfig:
    """The arguments of `create_model` that rebuild a model, with every default filled in."""

    name: str
    input_shape: tuple[int, ...]
    num_classes: int
    task: TaskName
    options: dict[str, Any]


class Model(nn.Module):
    """A registered model. Its options are the keyword-only arguments of its constructor."""

    defaults: ClassVar[dict[str, Any]] = {}
    """Options in which a subclass differs from the constructor that it inherits."""
    learns_labels: ClassVar[bool] = True
    """False for a model whose task is "unlabelled", and which has no classes."""
    bfloat16_on_gpu: ClassVar[bool] = False
    """For a model whose recipe asks for float32 only because the CPU kernels are faster in it."""
    reconstruction_weight = 0.0

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config

    def forward(self, x: Tensor, y: Tensor | None = None) -> Output:
        """`y` only picks the capsule that a decoder draws."""
        raise NotImplementedError

    def recipe(self, data: DataFacts) -> Recipe:
        raise NotImplementedError

    def label_loss(self, out: Output, targets: Tensor, progress: float) -> Tensor:
        """The loss of each sample and class, [B, classes], for targets of 0 and 1."""
        logits = out.logits.to(targets.dtype)
        if self.config.task == "multi-label":
            return F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        return -targets * logits.log_softmax(1)

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        """Parameters, with the factor on the learning rate for each group."""
        return [(list(self.parameters()), 1.0)]

    def initialise(self) -> None:
        """Load pretrained weights, if any. A model that is read from a file skips this."""

    def settle(self, batches: Iterable[Tensor]) -> None:
        """After training, take any statistics that need training samples without augmentation."""

    def with_prior(self, prior: str) -> "Model":
        """A model with the same weights that expects objects at "any" angle or about "upright"."""
        raise CapsnetError(
            f"This {self.config.name} knows no angles, so it takes no prior. Leave it out, or "
            "train with --model frame-capsnet."
        )

    def set_backend(self, backend: Backend) -> None:
        check_backend(backend)
        for module in self.modules():
            if hasattr(module, "backend"):
                setattr(module, "backend", backend)  # noqa: B010

    def check_input(self, x: Tensor) -> None:
        if x.shape[1:] != self.config.input_shape:
            expected = ", ".join(map(str, self.config.input_shape))
            raise CapsnetError(f"Expected a batch of shape [B, {expected}], got {list(x.shape)}.")


def require_images(
    config: ModelConfig, smallest: int, remedy: str = "compact-capsnet and cnn take any shape."
) -> tuple[int, int, int]:
    """Channels, height and width, for a model that takes only images."""
    shape = config.input_shape
    if len(shape) != 3 or min(shape[1:]) < smallest:
        raise CapsnetError(
            f"{config.name} takes images [C, H, W] of at least {smallest}x{smallest} pixels, got "
            f"{'x'.join(map(str, shape))}. {remedy}"
        )
    return shape[0], shape[1], shape[2]
