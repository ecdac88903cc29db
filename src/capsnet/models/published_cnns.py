"""The baselines that published comparisons used."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from capsnet.models.model import Model, ModelConfig, Output, require_images
from capsnet.models.recipe import DataFacts, Recipe, standard_recipe
from capsnet.models.registry import register
from capsnet.nn.normalisation import BatchNorm


class PlainCNN(Model):
    """A chain of layers, which a subclass adds in order. Convolutions keep the image's size."""

    learning_rate = 2e-3

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.layers = nn.Sequential()
        self._shape: tuple[int, ...] = require_images(config, smallest=1)

    def add_convolution(self, channels: int, kernel: int, normalised: bool = False) -> None:
        conv = nn.Conv2d(self._shape[0], channels, kernel, padding=kernel // 2, bias=not normalised)
        self.layers.append(conv.to(memory_format=torch.channels_last))  # type: ignore[call-overload]
        if normalised:
            self.layers.append(BatchNorm(channels))
        self.layers.append(nn.ReLU(inplace=True))
        self._shape = (channels, *self._shape[1:])

    def add_pooling(self) -> None:
        self.layers.append(nn.MaxPool2d(2, ceil_mode=True))
        self._shape = (self._shape[0], *(math.ceil(side / 2) for side in self._shape[1:]))

    def add_dense(self, units: int) -> None:
        self.layers.extend([nn.Flatten(), nn.Linear(math.prod(self._shape), units), nn.ReLU()])
        self._shape = (units,)

    def add_output(self, dropout: float) -> None:
        output = nn.Linear(math.prod(self._shape), self.config.num_classes)
        self.layers.extend([nn.Flatten(), nn.Dropout(dropout), output])

    def forward(self, x: Tensor, y: Tensor | None = None) -> Output:
        self.check_input(x)
        logits = self.layers(x.contiguous(memory_format=torch.channels_last))
        return Output(logits, logits)

    def recipe(self, data: DataFacts) -> Recipe:
        return replace(
            standard_recipe(self.config.input_shape, self.config.task, data),
            learning_rate=self.learning_rate,
        )


@register("cnn-small")
class SmallCNN(PlainCNN):
    """Two 5x5 convolutions with pooling, then one dense layer."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        for channels in (32, 64):
            self.add_convolution(channels, 5)
            self.add_pooling()
        self.add_output(dropout=0.0)


@register("cnn-deep")
class DeepCNN(PlainCNN):
    """Seven 3x3 convolutions with batch normalisation, max pooling and dropout."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        for channels, count in ((32, 2), (64, 2), (128, 3)):
            for _ in range(count):
                self.add_convolution(channels, 3, normalised=True)
            self.add_pooling()
        self.add_output(dropout=0.4)


@register("cnn-2017")
class CNN2017(PlainCNN):
    """The baseline of Sabour, Frosst and Hinton 2017: three wide convolutions and no pooling."""

    learning_rate = 3e-4

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        for channels in (256, 256, 128):
            self.add_convolution(channels, 5)
        for units in (328, 192):
            self.add_dense(units)
        self.add_output(dropout=0.5)


@register("cnn-2017-overlap")
class OverlapCNN2017(PlainCNN):
    """The 2017 paper's baseline for overlapping digits: two wide convolutions with pooling."""

    learning_rate = 3e-4

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        for channels, kernel in ((512, 9), (256, 5)):
            self.add_convolution(channels, kernel)
            self.add_pooling()
        self.add_dense(1024)
        self.add_output(dropout=0.0)


@register("cnn-2018")
class CNN2018(PlainCNN):
    """The baseline of Hinton, Sabour and Frosst 2018: two convolutions and a wide dense layer."""

    learning_rate = 1e-3

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        for channels in (32, 64):
            self.add_convolution(channels, 5)
            self.add_pooling()
        self.add_dense(1024)
        self.add_output(dropout=0.5)
