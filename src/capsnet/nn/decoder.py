"""Drawing the input again from class capsules."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from capsnet.nn.losses import as_targets
from capsnet.routing.squash import lengths


class MaskedDecoder(nn.Module):
    """Draws values from 0 to 1 in `output_shape` from one capsule, with the others zeroed."""

    def __init__(
        self,
        capsules: int,
        dim: int,
        output_shape: Sequence[int],
        hidden: Sequence[int] = (512, 1024),
    ) -> None:
        super().__init__()
        self.output_shape = tuple(output_shape)
        widths = [capsules * dim, *hidden]
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise(widths):
            layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
        last = nn.Linear(widths[-1], math.prod(output_shape))
        self.layers = nn.Sequential(*layers, last, nn.Sigmoid())

    def forward(self, poses: Tensor, labels: Tensor | None = None) -> Tensor:
        """Draw the labelled capsules of `poses` [B, J, D], or else the longest one."""
        if labels is None:
            labels = lengths(poses).argmax(1)
        masked = poses * as_targets(labels, poses[..., 0]).unsqueeze(2)
        return self.layers(masked.flatten(1)).unflatten(1, self.output_shape)
