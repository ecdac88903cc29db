"""CapsNet (Sabour, Frosst and Hinton 2017)."""

import math

import torch
from torch import Tensor

from capsnet.data.augment import Augmentation
from capsnet.errors import CapsnetError, require_positive
from capsnet.models.model import Model, ModelConfig, Output, require_images
from capsnet.models.readout import Readout
from capsnet.models.recipe import DataFacts, Recipe
from capsnet.models.registry import register
from capsnet.nn import DenseCapsules, FastConv2d, MaskedDecoder, PrimaryCapsules, margin_loss

KERNEL_SIZE = 9


@register("capsnet")
class CapsNet(Model):
    """Sabour, Frosst and Hinton 2017: dynamic routing, with a decoder."""

    bfloat16_on_gpu = True

    def __init__(
        self,
        config: ModelConfig,
        *,
        channels: int = 256,
        primary_types: int = 32,
        primary_dim: int = 8,
        class_dim: int = 16,
        routing: str = "dynamic",
        iterations: int | None = None,
        leaky: bool | None = None,
        bias: bool | None = None,
        decoder: bool = True,
        reconstruction_weight: float = 0.0005,
    ) -> None:
        super().__init__(config)
        require_positive(channels=channels, class_dim=class_dim)
        if not reconstruction_weight >= 0:
            raise CapsnetError(
                f"Expected a reconstruction_weight from 0 up, got {reconstruction_weight}."
            )
        colours, height, width = require_images(config, smallest=2 * KERNEL_SIZE - 1)
        self.conv = FastConv2d(colours, channels, KERNEL_SIZE, relu=True)
        self.primary = PrimaryCapsules(channels, primary_types, primary_dim, KERNEL_SIZE, stride=2)
        grid = self.primary.output_grid((height - KERNEL_SIZE + 1, width - KERNEL_SIZE + 1))
        self.readout = Readout(config, class_dim)
        self.classes = DenseCapsules(
            math.prod(grid) * primary_types,
            primary_dim,
            self.readout.capsules,
            class_dim,
            init_std=0.05,
            routing=routing,
            iterations=iterations,
            leaky=leaky,
            bias=bias,
        )
        self.decoder = (
            MaskedDecoder(self.readout.capsules, class_dim, config.input_shape) if decoder else None
        )
        self.reconstruction_weight = reconstruction_weight

    def forward(self, x: Tensor, y: Tensor | None = None) -> Output:
        self.check_input(x)
        classes = self.classes(self.primary(self.conv(x)))
        if self.decoder is None:
            return self.readout(classes)
        if self.config.task == "regression":
            y = torch.ones_like(classes.activations)
        elif y is None:
            y = classes.activations.argmax(1)
        return self.readout(classes, self.decoder(classes.poses, y))

    def label_loss(self, out: Output, targets: Tensor, progress: float) -> Tensor:
        return margin_loss(out.scores, targets, reduction="none")

    def recipe(self, data: DataFacts) -> Recipe:
        return Recipe(
            epochs=min(max(round(60_000 / data.samples), 5), 100),
            batch_size=128 if data.samples > 10_000 else 64,
            learning_rate=1e-3,
            scaling="range",
            augmentation=Augmentation(shift=2, mirror=data.mirror_safe),
        )
