"""Pairs of images with a known transformation between them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsnet.data import Dataset, Scaling, render_solids
from capsnet.data.warping import warp
from capsnet.errors import CapsnetError
from capsnet.models.transformations import DRAWS, Ranges
from capsnet.nn.poses import PoseSpace

SOLIDS_SHAPE = (2, 32, 32)


class Pairs(NamedTuple):
    source: Tensor
    target: Tensor
    change: Tensor
    """[B, *PoseSpace.shape]: what turns each source into its target."""

    def to(self, device: torch.device) -> "Pairs":
        return Pairs(*(each.to(device) for each in self))


def require_pairs(dataset: Dataset, space: PoseSpace) -> None:
    """Refuse data in which these transformations cannot be made."""
    is_solids = dataset.name == "solids" and dataset.viewpoints is not None
    if space.transform == "3d" and not (is_solids and dataset.input_shape == SOLIDS_SHAPE):
        raise CapsnetError(
            "The 3d transform renders objects from new viewpoints, so it expected the built-in "
            f"set solids at its own size, got {dataset.name}. For other images, use --transform "
            "translation or affine."
        )


class PairMaker:
    """Shows the samples of a data set under transformations, scaled for a model."""

    def __init__(self, dataset: Dataset, space: PoseSpace, scaling: Scaling) -> None:
        require_pairs(dataset, space)
        self.dataset, self.space, self.scaling = dataset, space, scaling

    def view(self, indices: np.ndarray, change: Tensor | None = None) -> Tensor:
        """The samples `indices`, each after its `change`. Light is not clipped."""
        if change is None:
            return self.scaling(self.dataset.batch(indices))
        axes, place, light = self.space.split(change)
        if self.space.transform != "3d":
            x = warp(self.view(indices), axes, place)
        else:
            assert self.dataset.viewpoints is not None
            seen = self.dataset.viewpoints[indices]
            matrices = PoseSpace("3d").join(axes, place, light[:, :0]).numpy()
            x = self.scaling(render_solids(seen.instance, matrices @ seen.pose, seen.lighting))
        if not self.space.lighting:
            return x
        brightness, log_contrast = light.T[..., None, None, None]
        mean = x.mean((1, 2, 3), keepdim=True)
        return mean + (x - mean) * log_contrast.exp() + brightness

    def pairs(self, indices: np.ndarray, change: Tensor) -> Pairs:
        """Each sample as it is, and after its `change`."""
        return Pairs(self.view(indices), self.view(indices, change), change)

    def random_pairs(
        self,
        indices: np.ndarray,
        widest: Ranges,
        ranges: Ranges,
        generator: torch.Generator | None,
        share: slice = slice(None),
    ) -> Pairs:
        """A `share` of training pairs. Half of the sources change too, within `widest`."""
        space, still = self.space, len(range((len(indices) + 1) // 2)[share])
        uniform = torch.rand(2, len(indices), DRAWS, generator=generator)[:, share]
        indices = indices[share]
        start, end = widest.draw(space, uniform[0]), ranges.draw(space, uniform[1])
        start[:still] = space.from_offsets(torch.zeros(space.freedom))
        if ranges == widest:
            change = space.compose(end, space.invert(start))
        else:
            change, end = end, space.compose(end, start)
        source = [self.view(indices[:still])] if still else []
        source += [self.view(indices[still:], start[still:])] if len(indices) > still else []
        return Pairs(torch.cat(source), self.view(indices, end), change)

    def fixed_draws(self, indices: np.ndarray) -> Tensor:
        """[B, DRAWS] in 0..1 from each sample's hash, so that scores depend on no order or seed."""
        words = np.frombuffer(self.dataset.digests[indices].tobytes(), "<u2")
        return torch.from_numpy((words.reshape(-1, DRAWS) + np.float32(0.5)) / 2**16)
