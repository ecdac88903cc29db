"""Bringing values of any unit near 1, by statistics of the training split."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from capsnet.data.dataset import Dataset
from capsnet.data.storage import spans
from capsnet.errors import CapsnetError, unknown_name

_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Scaling:
    """`(x - offset) / scale`, with one pair for each channel or feature."""

    offset: tuple[float, ...]
    scale: tuple[float, ...]

    @classmethod
    def fit(
        cls, dataset: Dataset, indices: np.ndarray, method: Literal["range", "standard"]
    ) -> Self:
        """Map these samples to 0..1 ("range"), or to mean 0 and deviation 1 ("standard")."""
        if method not in ("range", "standard"):
            raise unknown_name("scaling", method, ("range", "standard"))
        indices = np.sort(indices)
        # Moments about a value of the data, so that a large offset cancels nothing.
        origin = _by_channel(dataset.batch(indices[:1]))[:, 0]
        low, high = origin.copy(), origin.copy()
        total, squares, count = np.zeros_like(origin), np.zeros_like(origin), 0
        for span in spans(len(indices), dataset.input_shape):
            x = _by_channel(dataset.batch(indices[span]))
            low, high = np.minimum(low, x.min(1)), np.maximum(high, x.max(1))
            x -= origin[:, None]
            total += x.sum(1)
            squares += np.einsum("cn,cn->c", x, x)
            count += x.shape[1]
        offset, scale = low, high - low
        if method == "standard":
            offset = origin + total / count
            scale = np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))
        # A constant channel has no unit of its own, so it takes the largest of the others.
        varies = scale > np.finfo(np.float32).tiny
        scale = np.where(varies, scale, scale.max() if varies.any() else 1.0)
        return cls(tuple(offset.tolist()), tuple(scale.tolist()))

    def __call__(self, x: Tensor) -> Tensor:
        return self.on(x.device)(x)

    def on(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        """This scaling with its numbers already on `device`, so that a call copies nothing."""
        pairs = torch.from_numpy(self._pairs).to(device)

        def scaled(x: Tensor) -> Tensor:
            offset, scale = _beside(pairs, x)
            return (x - offset) / scale

        return scaled

    def invert(self, x: Tensor) -> Tensor:
        """Scaled samples, such as reconstructions, back in the units of `Dataset.batch`."""
        offset, scale = _beside(torch.from_numpy(self._pairs).to(x.device), x)
        return x * scale + offset

    def to_json(self) -> dict[str, Any]:
        return {"offset": list(self.offset), "scale": list(self.scale)}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        try:
            offset, scale = pairs = np.array([fields["offset"], fields["scale"]], float)
            if pairs.ndim != 2 or not (np.abs(pairs) <= _LARGEST).all() or scale.min() <= 0:
                raise ValueError("expected finite offsets and positive scales")
        except (KeyError, TypeError, ValueError) as error:
            raise CapsnetError(f"The saved scaling is not valid ({error}).") from error
        return cls(tuple(offset.tolist()), tuple(scale.tolist()))

    @cached_property
    def _pairs(self) -> np.ndarray:
        return np.array([self.offset, self.scale], np.float32)


def _beside(pairs: Tensor, x: Tensor) -> tuple[Tensor, ...]:
    return pairs.view(2, -1, *[1] * (x.ndim - 2)).unbind()


def _by_channel(x: Tensor) -> np.ndarray:
    return x.numpy().swapaxes(0, 1).astype(np.float64, order="C").reshape(x.shape[1], -1)
