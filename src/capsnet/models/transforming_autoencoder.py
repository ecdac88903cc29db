"""Transforming autoencoders (Hinton, Krizhevsky and Wang 2011)."""

import math
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from capsnet.data.pixels import scaled_shape
from capsnet.errors import CapsnetError, require_positive
from capsnet.models.model import Model, ModelConfig, Output, require_images
from capsnet.models.recipe import DataFacts, Recipe
from capsnet.models.registry import register
from capsnet.models.transformations import Ranges, transformation
from capsnet.nn.pose_losses import capsule_drift, drawing_loss, read_back_loss
from capsnet.nn.poses import PoseSpace
from capsnet.nn.transforming import Encoding, GenerationUnits, RecognitionUnits, WholeCapsules


class Preset(NamedTuple):
    """The defaults for one kind of pose."""

    capsules: int
    recognition_units: int
    generation_units: int
    layers: int
    pairs: int
    """How many pairs of images training sees."""
    learning_rate: float
    drift_weight: float
    read_back_weight: float


PRESETS = {
    "translation": Preset(30, 10, 20, 1, 1_000_000, 1e-2, 0.03, 0.03),
    "affine": Preset(25, 40, 40, 3, 1_500_000, 6e-3, 0.01, 0.08),
    "3d": Preset(25, 40, 40, 2, 700_000, 8e-3, 0.003, 0.02),
}
BATCH_SIZE = 128
MOST_EPOCHS = 1000
MOST_LAYERS = 8
FIRST_LEVEL_SHARE = 3 / 8
"""Of two levels, the first is trained on this share of each range."""
SOLID_REACH, SOLID_SHIFT = 0.5, 0.1
"""In the units of `solids`, whose objects have a radius near 1."""


@register("transforming-autoencoder")
class TransformingAutoencoder(Model):
    """Hinton, Krizhevsky and Wang 2011: learns poses from pairs of images, with no labels."""

    learns_labels = False

    def __init__(
        self,
        config: ModelConfig,
        *,
        transform: str = "translation",
        lighting: bool = False,
        levels: int = 1,
        shift: float | None = None,
        capsules: int | None = None,
        recognition_units: int | None = None,
        generation_units: int | None = None,
        layers: int | None = None,
        field_size: int | None = None,
        consistency: float = 1.0,
    ) -> None:
        super().__init__(config)
        channels, *sides = require_images(config, smallest=4, remedy="Give it images.")
        side, solid = max(sides), transform == "3d"
        self.space = PoseSpace(transform, lighting, SOLID_REACH if solid else side / 5)
        sizes: dict[str, Any] = {
            "capsules": capsules,
            "recognition_units": recognition_units,
            "generation_units": generation_units,
            "layers": layers,
        }
        sizes = {name: size for name, size in sizes.items() if size is not None}
        self.preset = preset = PRESETS[transform]._replace(**sizes)
        field_size = min(max(side // 2, 20), 32) if field_size is None else field_size
        require_positive(field_size=field_size, levels=levels, **sizes)
        if shift is None:
            shift = SOLID_SHIFT if solid else max(round(side / (9 if levels == 1 else 5)), 1)
        _require_within(1, 2, levels=levels)
        _require_within(1, MOST_LAYERS, layers=preset.layers)
        _require_within(0, 1 if solid else side / 2, shift=shift)
        _require_within(0, 1000, consistency=consistency)
        self.consistency = consistency
        widest = Ranges(shift=shift)
        self.ranges = [widest.times(FIRST_LEVEL_SHARE), widest][-levels:]
        """The transformations that each level is trained on."""

        space, count = self.space, preset.capsules
        field = (channels, *scaled_shape(tuple(sides), min(field_size, side)))
        self.recognition = RecognitionUnits(
            space, field, count, preset.recognition_units, preset.layers
        )
        self.wholes = WholeCapsules(space, count, count) if levels == 2 else None
        self.generation = nn.ModuleList(
            GenerationUnits(
                space, field, config.input_shape, count, preset.generation_units, preset.layers
            )
            for _ in range(levels)
        )

    def encode(self, x: Tensor, level: int | None = None) -> Encoding:
        """`(presence [B, N], poses [B, N, ...])` of images in 0..1, by default at the top level."""
        x = torch.as_tensor(x)
        self.check_input(x)
        if not x.is_floating_point():
            raise CapsnetError(
                f"Expected images as floats in 0..1, got {x.dtype}. Divide them by their white, "
                "such as 255, or pass them to capsnet.predict, which scales them."
            )
        parts = self.recognition(x.to(next(self.parameters()).dtype))
        return self.wholes(*parts) if self._level(level) == 2 and self.wholes else parts

    def decode(self, presence: Tensor, poses: Tensor, level: int | None = None) -> Tensor:
        """The image that these capsules draw. Without lighting, it is clipped to 0..1."""
        drawing = self.generation[self._level(level) - 1](presence, poses)
        return drawing if self.space.lighting else drawing.clamp(0, 1)

    def transformation(self, **amounts: Any) -> Tensor:
        """[B, ...] from amounts such as `shift=(2, 0)` or `rotate=15`, laid out like a pose."""
        return transformation(self.space, **amounts).to(self.recognition.fields.weight)

    def move(self, poses: Tensor, change: Tensor) -> Tensor:
        """`poses` [B, N, ...] after `change`: one transformation, or one for each image."""
        shape, change = self.space.shape, torch.as_tensor(change)
        fits = change.shape in (shape, (1, *shape), (len(poses), *shape))
        if not fits or (change.ndim == 1 and not change.is_floating_point()):
            raise CapsnetError(
                f"Expected a float transformation of shape {list(shape)}, or one for each of "
                f"{len(poses)} images, got {change.dtype} of shape {list(change.shape)}. "
                f"model.transformation() makes one. {self.config.name} takes no labels."
            )
        return self.space.compose(change.reshape(-1, 1, *shape).to(poses), poses)

    def read_back(self, before: Encoding, after: Encoding) -> Tensor:
        """The transformation [B, ...] between two images, from their encodings."""
        for each in (before, after):
            if not isinstance(each, tuple | list):
                raise CapsnetError(
                    "Expected the (presence, poses) that model.encode returns, got a "
                    f"{type(each).__name__}."
                )
        if len(counts := {len(before[1]), len(after[1])} - {1}) > 1:
            raise CapsnetError(f"Expected encodings of as many images, got {sorted(counts)}.")
        return self.space.read_back(before[0], before[1], after[1])

    def forward(self, x: Tensor, y: Tensor | None = None) -> Output:
        """Predict `x` after the transformation `y`. The scores are presences."""
        presence, poses = self.encode(x)
        prediction = self.decode(presence, poses if y is None else self.move(poses, y))
        return Output(presence, presence.logit(1e-6), poses, prediction)

    def pair_loss(
        self, source: Tensor, target: Tensor, change: Tensor, level: int | None = None
    ) -> Tensor:
        """The training loss for images `source` that `change` turns into `target`."""
        if target.shape != source.shape:
            raise CapsnetError(
                f"Expected a target for each source, {list(source.shape)}, got "
                f"{list(target.shape)}."
            )
        count = len(source)
        both = self.encode(torch.cat([source, target]) if self.consistency else source, level)
        presence, poses = both.presence[:count], both.poses[:count]
        moved = self.move(poses, change)
        drawing = self.generation[self._level(level) - 1](presence, moved)
        loss = drawing_loss(drawing, target, clipped=not self.space.lighting)
        if not self.consistency:
            return loss
        seen, preset = both.poses[count:], self.preset
        drift = capsule_drift(self.space, presence, moved, seen)
        misread = read_back_loss(self.space, presence, poses, seen, change)
        return loss + self.consistency * (
            preset.drift_weight * drift + preset.read_back_weight * misread
        )

    def recipe(self, data: DataFacts) -> Recipe:
        epochs = self.preset.pairs / max(data.samples, BATCH_SIZE)
        return Recipe(
            epochs=min(math.ceil(epochs), MOST_EPOCHS),
            batch_size=BATCH_SIZE,
            learning_rate=self.preset.learning_rate,
            weight_decay=0.02,
            betas=(0.9, 0.99),
            warmup=0.05,
            scaling="range",
            bfloat16=True,
        )

    def _level(self, level: int | None) -> int:
        if level is not None:
            _require_within(1, len(self.ranges), level=level)
        return level or len(self.ranges)


def _require_within(lowest: float, highest: float, **values: Any) -> None:
    for name, value in values.items():
        if not isinstance(value, Real) or not lowest <= float(value) <= highest:
            raise CapsnetError(
                f"Expected {name} to be from {lowest} to {highest:g}, got {value!r}."
            )
