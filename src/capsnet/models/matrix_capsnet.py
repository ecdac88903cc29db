"""Matrix capsules with EM routing (Hinton, Sabour and Frosst 2018)."""

import math
from typing import Any, ClassVar

from torch import Tensor, nn

from capsnet.data.augment import default_augmentation
from capsnet.errors import require_positive
from capsnet.models.model import Model, ModelConfig, Output, require_images
from capsnet.models.readout import Readout
from capsnet.models.recipe import DataFacts, Recipe
from capsnet.models.registry import register
from capsnet.nn.convolution import FastConv2d
from capsnet.nn.losses import margin_loss, spread_loss, spread_margin
from capsnet.nn.matrix import POSE, ClassMatrixCapsules, ConvMatrixCapsules, PrimaryMatrixCapsules
from capsnet.routing.algorithm import Capsules
from capsnet.routing.squash import squash


@register("matrix-capsnet")
class MatrixCapsNet(Model):
    """Hinton, Sabour and Frosst 2018: matrix capsules with EM routing."""

    def __init__(
        self,
        config: ModelConfig,
        *,
        channels: int = 32,
        primary_types: int = 32,
        conv_types: int = 32,
        routing: str = "em",
        iterations: int | None = None,
        coordinate_addition: bool = True,
        routing_options: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(config)
        require_positive(channels=channels)
        colours, *size = require_images(config, smallest=17)
        options: dict[str, Any] = {"routing": routing, "iterations": iterations}
        options |= routing_options or {}
        self.conv = FastConv2d(colours, channels, 5, stride=2, relu=True)
        nn.init.kaiming_normal_(self.conv.weight)
        self.primary = PrimaryMatrixCapsules(channels, primary_types)
        self.parts = ConvMatrixCapsules(primary_types, conv_types, 3, stride=2, **options)
        self.wholes = ConvMatrixCapsules(conv_types, conv_types, 3, **options)
        grid = self.wholes.output_grid(self.parts.output_grid([(n - 5) // 2 + 1 for n in size]))
        self.readout = Readout(config, POSE)
        self.classes = ClassMatrixCapsules(
            conv_types,
            self.readout.capsules,
            coordinate_addition=coordinate_addition,
            positions=math.prod(grid),
            **options,
        )

    def forward(self, x: Tensor, y: Tensor | None = None) -> Output:
        self.check_input(x)
        children = self.primary(self.conv(x))
        if not self.parts.routing.uses_activations:
            poses, activations, _ = children
            children = Capsules(squash(poses) * activations.unsqueeze(-1), activations)
        return self.readout(self.classes(self.wholes(self.parts(children))))

    def label_loss(self, out: Output, targets: Tensor, progress: float) -> Tensor:
        if self.config.task == "multi-label":  # Spread loss only ranks, and sets no threshold.
            return margin_loss(out.scores, targets, reduction="none")
        return spread_loss(out.scores, targets, spread_margin(progress), reduction="none")

    def recipe(self, data: DataFacts) -> Recipe:
        return Recipe(
            epochs=min(max(round(2500 / math.sqrt(data.samples)), 8), 100),
            batch_size=64 if data.samples > 20_000 else 32,
            learning_rate=2e-2,
            weight_decay=0.02,
            betas=(0.9, 0.99),
            augmentation=default_augmentation(
                self.config.input_shape, self.config.task, data.mirror_safe
            ),
        )


@register("matrix-capsnet-small")
class SmallMatrixCapsNet(MatrixCapsNet):
    """The same paper's small model: 64 channels, then 8, 16 and 16 capsule types."""

    defaults: ClassVar[dict[str, Any]] = {"channels": 64, "primary_types": 8, "conv_types": 16}
