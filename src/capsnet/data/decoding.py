"""How inputs become a model's samples. Training and prediction share it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from capsnet.data import limits
from capsnet.data.layout import choose_layout, standard_layout
from capsnet.data.pixels import WHITE, recolour, resize
from capsnet.data.wording import dimensions
from capsnet.errors import CapsnetError, require_positive


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """Everything that is done to an input before `Scaling`. It is saved with a model."""

    shape: tuple[int, ...]
    """One decoded sample: [C, *spatial] or [F]."""
    layout: str
    """The axes of one sample in a raw array."""
    resizes: bool = False
    """Whether an array of another size is resized. Image files always are."""
    bit_depth: str | None = None
    """Either "uint8" or "uint16" where samples are pictures, kept so and read as 0..1."""
    white: float | None = None
    """What white in an image file becomes. None where image files cannot stand in for arrays."""
    standardises: bool = False
    """Whether each channel of each sample is brought to mean 0 and deviation 1."""
    removes_background: bool = False
    """Whether each value becomes its distance from its channel's median, so that ink is light."""
    margin: int = 0
    """What is then cut from each side. Shifts in training move the crop within it."""

    def __post_init__(self) -> None:
        if not 1 <= len(self.shape) <= 4 or min(self.shape) < 1:
            raise CapsnetError(f"Expected samples of 1 to 4 axes, none empty, got {self.shape}.")
        limits.require_within(
            math.prod(self.shape),
            limits.MAX_SAMPLE_VALUES,
            "values",
            f"A sample of shape {dimensions(self.shape)}",
            "Pass a smaller --size.",
        )

    def to_json(self) -> dict[str, Any]:
        fields = asdict(self) | {"shape": list(self.shape)}
        if not self.removes_background:  # A data set's fingerprint names it only where it is on.
            del fields["removes_background"]
        return fields

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        try:
            decoding = cls(**{**fields, "shape": tuple(fields["shape"])})
            if type(decoding.margin) is not int or decoding.margin < 0:
                raise ValueError("expected a margin from 0 up")
            for side in decoding.input_shape:
                require_positive(side=side)
            choose_layout((1,) * len(decoding.layout), decoding.layout)
            if decoding.bit_depth not in (None, *WHITE) or not (decoding.white or 1) > 0:
                raise ValueError("unknown bit depth")
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise CapsnetError(f"The saved decoding settings are not valid ({error}).") from error
        return decoding

    @property
    def input_shape(self) -> tuple[int, ...]:
        """One sample as the model sees it, without the margin."""
        return (self.shape[0], *(side - 2 * self.margin for side in self.shape[1:]))

    @property
    def is_picture(self) -> bool:
        """Whether a sample is a grey or RGB image."""
        return standard_layout(self.shape) == "CHW" and self.shape[0] in (1, 3)

    def conform(self, x: np.ndarray, white: float | None, name: Callable[[int], str]) -> np.ndarray:
        """The arranged batch `x` as it is stored. `white` is its white, or None for own units."""
        require_finite(x, name)
        if x.shape[1:] != self.shape:
            x = np.stack([resize(sample, self.shape[1:]) for sample in x])
            if self.is_picture:
                x = np.stack([recolour(sample, self.shape[0]) for sample in x])
        if self.bit_depth is None:
            gain = self.white / white if self.white and white else 1
            return x.astype(np.float32, copy=False) * np.float32(gain)
        top = WHITE[self.bit_depth]
        if x.dtype == self.bit_depth and white == top:
            return x
        x = x.astype(np.float32, copy=False) * np.float32(top / (white or 1))
        return x.round().clip(0, top).astype(self.bit_depth)

    def to_tensor(self, stored: np.ndarray) -> Tensor:
        """Stored samples as float32, with their margin."""
        return self.normalise(torch.from_numpy(stored.astype(np.float32, order="C", copy=False)))

    def normalise(self, x: Tensor) -> Tensor:
        """As `to_tensor`, for stored values that are already in a float32 tensor."""
        x = x if self.bit_depth is None else x / WHITE[self.bit_depth]
        if self.removes_background:
            values = x.flatten(2)
            median = values.topk(values.shape[2] // 2 + 1).values[..., -1:]  # ONNX has no median.
            x = (values - median).abs().view_as(x)
        return F.layer_norm(x, x.shape[2:], eps=1e-8) if self.standardises else x

    def crop(self, x: Tensor) -> Tensor:
        """The batch `x` without its margin."""
        return F.pad(x, [-self.margin] * 2 * (x.ndim - 2)) if self.margin else x


def require_finite(x: np.ndarray, name: Callable[[int], str]) -> None:
    """Refuse the first sample of the batch `x` that float32 cannot hold."""
    if x.dtype.kind != "f":
        return
    finite = (np.abs(x) <= np.finfo(np.float32).max).reshape(len(x), -1).all(1)
    if not finite.all():
        index = int(finite.argmin())
        found = "NaN" if np.isnan(x[index]).any() else "a value that is infinite in float32"
        raise CapsnetError(
            f"Expected finite numbers, but {name(index)} holds {found}. "
            "Fill in the value or remove the sample."
        )
