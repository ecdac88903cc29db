"""The default capsule model and its matched CNN: one stem and one recipe under two heads."""

import math
from dataclasses import replace

from torch import Tensor, nn

from capsnet.errors import CapsnetError
from capsnet.models.backbone import Backbone
from capsnet.models.model import Model, ModelConfig, Output
from capsnet.models.readout import Readout
from capsnet.models.recipe import DataFacts, Recipe, standard_recipe
from capsnet.models.registry import register
from capsnet.models.stem import ConvStem, VectorStem
from capsnet.nn import CapsuleHead, margin_loss

BACKBONE_RATE = 0.04
"""The factor on the learning rate for pretrained weights."""


class StemModel(Model):
    """A model that puts a head on the built-in stem or on a pretrained backbone."""

    head_rate = 1.0
    """The factor on the learning rate for the head, when it is on a backbone."""

    def __init__(
        self,
        config: ModelConfig,
        width: int,
        stages: int | None,
        late_pooling: bool,
        backbone: str | None,
    ) -> None:
        super().__init__(config)
        shape = config.input_shape
        if (stages is not None or late_pooling) and (backbone is not None or len(shape) == 1):
            raise CapsnetError(
                "Only the built-in convolutional stem takes stages and late_pooling. Leave them "
                "out for a backbone or for feature vectors."
            )
        self.stem: Backbone | ConvStem | VectorStem
        if backbone is not None:
            self.stem = Backbone(backbone, shape)
        elif len(shape) == 1:
            self.stem = VectorStem(shape[0], width)
        else:
            self.stem = ConvStem(shape, width, stages, late_pooling)

    def initialise(self) -> None:
        if isinstance(self.stem, Backbone):
            self.stem.load_pretrained()

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        if not isinstance(self.stem, Backbone):
            return super().parameter_groups()
        head = [each for name, each in self.named_parameters() if not name.startswith("stem.")]
        return [(head, self.head_rate), (list(self.stem.parameters()), BACKBONE_RATE)]

    def recipe(self, data: DataFacts) -> Recipe:
        recipe = standard_recipe(self.config.input_shape, self.config.task, data)
        if not isinstance(self.stem, Backbone):
            return recipe
        # Little but the head is left to learn, in few steps.
        return replace(recipe, epochs=math.ceil(recipe.epochs / 3), learning_rate=5e-3)


@register("compact-capsnet")
class CompactCapsNet(StemModel):
    """The default: a stem sized to the input, or a pretrained backbone, under a capsule head."""

    def __init__(
        self,
        config: ModelConfig,
        *,
        width: int = 32,
        stages: int | None = None,
        late_pooling: bool = False,
        backbone: str | None = None,
        primary_types: int = 8,
        primary_dim: int = 16,
        class_dim: int = 8,
        regions: int = 9,
        routing: str = "dynamic",
        iterations: int | None = None,
    ) -> None:
        super().__init__(config, width, stages, late_pooling, backbone)
        self.readout = Readout(config, class_dim)
        self.head = CapsuleHead(
            self.stem.channels,
            self.readout.capsules,
            types=primary_types,
            primary_dim=primary_dim,
            out_dim=class_dim,
            regions=regions,
            routing=routing,
            iterations=iterations,
        )

    def forward(self, x: Tensor, y: Tensor | None = None) -> Output:
        self.check_input(x)
        out = self.readout(self.head(self.stem(x)))
        binary = self.config.task == "single-label" and self.config.num_classes == 2
        if binary and self.head.sums_votes:
            # Two log-odds differ mostly by noise in the short capsule, which the margin loss
            # ignores. The lengths before the squash put samples in a better order.
            return out._replace(logits=(out.logits / 2).exp())
        return out

    def label_loss(self, out: Output, targets: Tensor, progress: float) -> Tensor:
        if not self.head.sums_votes:  # Under the margin loss, EM routing stays at chance.
            return super().label_loss(out, targets, progress)
        return margin_loss(out.scores, targets, reduction="none")


@register("cnn")
class MatchedCNN(StemModel):
    """The fair baseline: the stem and recipe of compact-capsnet, under global pooling."""

    head_rate = 4.0  # A backbone's features are small, and this head does not normalise them.

    def __init__(
        self,
        config: ModelConfig,
        *,
        width: int = 32,
        stages: int | None = None,
        late_pooling: bool = False,
        backbone: str | None = None,
    ) -> None:
        super().__init__(config, width, stages, late_pooling, backbone)
        self.head = nn.Linear(self.stem.channels, config.num_classes)

    def forward(self, x: Tensor, y: Tensor | None = None) -> Output:
        self.check_input(x)
        maps = self.stem(x)
        logits = self.head(maps.flatten(2).mean(2) if maps.ndim > 2 else maps)
        return Output(logits, logits)
