"""Feature extractors that are sized to the input. compact-capsnet and cnn share the first two."""

import math
from collections.abc import Sequence
from itertools import count, pairwise

import torch
from torch import Tensor, nn

from capsnet.errors import CapsnetError, require_positive
from capsnet.nn.normalisation import BatchNorm
from capsnet.nn.steerable import OrientationNorm, SteerableConv2d

Steps = tuple[int, ...]
MOST_STAGES = 5
LARGEST_GRID = 12
"""The longer side of the steerable stem's last feature map is at most this."""


class VectorStem(nn.Sequential):
    """Two normalised dense layers: [B, F] to [B, channels]."""

    def __init__(self, features: int, width: int) -> None:
        require_positive(width=width)
        channels = 8 * width
        super().__init__()
        for inputs in (features, channels):
            self.extend(
                [
                    nn.Linear(inputs, channels, bias=False),
                    BatchNorm(channels),
                    nn.ReLU(inplace=True),
                ]
            )
        self.channels = channels


class ConvStem(nn.Module):
    """Normalised convolutions: [B, C, *spatial] to [B, channels, *grid].

    Strided convolutions of `width` channels bring a large input down. Then each of `stages`
    pools, doubles the channels and convolves twice. By default there are two, or three for large
    images, and those on a small grid do not pool. `late_pooling` moves each pooling between the
    two convolutions.
    """

    def __init__(
        self, shape: Sequence[int], width: int, stages: int | None, late_pooling: bool
    ) -> None:
        super().__init__()
        require_positive(width=width)
        if stages not in (None, *range(2, MOST_STAGES + 1)):
            raise CapsnetError(f"Expected 2 to {MOST_STAGES} stages, got {stages!r}.")
        # Only two and three spatial axes have a channels-last layout, so a signal is one row.
        self.is_signal = len(shape) == 2
        grid = (1, shape[1]) if self.is_signal else tuple(shape[1:])
        self.layout = torch.channels_last if len(grid) == 2 else torch.channels_last_3d
        # Either way, the last layer sees about the whole input.
        is_line = max(grid) == math.prod(grid)
        reach, factor, largest = (9, 4, 16) if is_line else (3, 2, 64)
        steps = _plan_steps(grid, factor, largest, fewest=stages or 0)
        stages = stages or (3 if len(steps) > 3 and len(grid) == 2 and not is_line else 2)
        steps += [(1,) * len(grid)] * (stages - len(steps))
        kernel = tuple(reach if size > 1 else 1 for size in grid)
        entry = steps[:-stages] or [(1,) * len(grid)]

        widths = [width] * len(entry) + [width * 2 ** (1 + half // 2) for half in range(2 * stages)]
        strides = dict(enumerate(entry))
        pools = dict(zip(count(len(entry) - 1 + late_pooling, 2), steps[-stages:]))
        self.blocks = nn.Sequential()
        for index, (inputs, outputs) in enumerate(pairwise([shape[0] + self.is_signal, *widths])):
            self.blocks.append(
                _block(inputs, outputs, kernel, strides.get(index), pools.get(index))
            )
        self.channels = widths[-1]
        self.to(memory_format=self.layout)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> Tensor:
        if self.is_signal:
            # One more channel gives the position, since a spectrum's class is where its peaks are.
            ramp = torch.linspace(-2, 2, x.shape[2], dtype=x.dtype, device=x.device)
            x = torch.cat([x, ramp.expand(x.shape[0], 1, -1)], 1).unsqueeze(2)
        maps = self.blocks(x.contiguous(memory_format=self.layout))
        return maps.squeeze(2) if self.is_signal else maps


class SteerableStem(nn.Sequential):
    """Strided steerable convolutions that bring an image down to a small grid, and two more."""

    def __init__(self, shape: tuple[int, int, int], width: int, orientations: int) -> None:
        require_positive(width=width)
        halvings = max(math.ceil(math.log2(max(shape[1:]) / LARGEST_GRID)), 1)
        fields = [shape[0], *[width] * (halvings - 1), 2 * width, 3 * width, 4 * width]
        super().__init__()
        for index, size in enumerate([6] * halvings + [3, 1]):
            convolution = SteerableConv2d(
                fields[index],
                fields[index + 1],
                size,
                stride=2 if index < halvings else 1,
                orientations=orientations,
                lifts=index == 0,
            )
            self.extend([convolution, OrientationNorm(fields[index + 1]), nn.ReLU(inplace=True)])
        self.halvings, self.fields, self.orientations = halvings, fields[-1], orientations


def _plan_steps(grid: tuple[int, ...], factor: int, largest: int, fewest: int) -> list[Steps]:
    """How each axis shrinks to `largest` positions, in `fewest` steps or more. Long ones first."""
    steps: list[Steps] = []
    while math.prod(grid) > (1 if len(steps) < fewest else largest):
        steps.append(tuple(factor if factor * size > max(grid) else 1 for size in grid))
        grid = tuple(math.ceil(size / step) for size, step in zip(grid, steps[-1], strict=True))
    return steps


def _block(
    inputs: int, outputs: int, kernel: Steps, stride: Steps | None, pool: Steps | None
) -> nn.Sequential:
    convolution, pooling = _LAYERS[len(kernel)]
    padding = tuple(size // 2 for size in kernel)
    block = nn.Sequential(convolution(inputs, outputs, kernel, stride or 1, padding, bias=False))
    # Pooling first leaves less to normalise, and on a CPU that costs as much as convolving.
    if pool and max(pool) > 1:
        block.append(pooling(pool, ceil_mode=True))
    return block.extend([BatchNorm(outputs), nn.ReLU(inplace=True)])


_LAYERS: dict[int, tuple[type[nn.Module], type[nn.Module]]] = {
    2: (nn.Conv2d, nn.MaxPool2d),
    3: (nn.Conv3d, nn.MaxPool3d),
}
