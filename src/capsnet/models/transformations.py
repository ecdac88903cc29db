"""Transformations from their plain descriptions, and the ranges that training draws them from."""

from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor

from capsnet.data.viewpoints import viewpoint_pose
from capsnet.errors import CapsnetError
from capsnet.nn.poses import PoseSpace

DRAWS = 8
"""How many random numbers one transformation takes."""
_NEUTRAL = {"scale": 1.0, "contrast": 1.0}
_GEOMETRY = {
    "translation": ("shift",),
    "affine": ("shift", "rotate", "scale", "shear"),
    "3d": ("shift", "azimuth", "elevation"),
}


def amounts_of(space: PoseSpace) -> tuple[str, ...]:
    """The keywords that `transformation` takes for this kind of pose."""
    return (*_GEOMETRY[space.transform], *("brightness", "contrast") * space.lighting)


def transformation(space: PoseSpace, **amounts: Any) -> Tensor:
    """Transformations [B, *space.shape]. Each amount is given once, or for each of B images.

    `shift` is (x, y) in pixels, right and down. `rotate` is in degrees, counter-clockwise.
    `scale` is a factor, or [B, 2] factors for x and y. An image is scaled, sheared along x, turned
    about its centre and then shifted. In 3-D, `azimuth`, `elevation` and `shift` (x, y, z) are as
    in `viewpoint_pose`. `contrast` is a factor about the image's mean, and `brightness` is added.
    """
    known = amounts_of(space)
    for name in amounts.keys() - known:
        raise CapsnetError(
            f"This model learned {', '.join(known)}, and cannot apply {name}. Train one with "
            "another --transform, or with --lighting for brightness and contrast."
        )

    def amount(name: str, columns: int = 1) -> Tensor:
        given = amounts.get(name, [0.0] * columns if name == "shift" else _NEUTRAL.get(name, 0.0))
        try:
            values = torch.as_tensor(given, dtype=torch.float32)
        except (TypeError, ValueError):
            values = torch.tensor(torch.nan)
        if name != "shift" and values.ndim < 2:
            values = values.reshape(-1, 1).expand(-1, columns)
        lowest = 0 if name in _NEUTRAL else -torch.inf
        finite = bool((values.isfinite() & (values > lowest)).all())
        if not finite or values.ndim not in (1, 2) or values.shape[-1] != columns:
            what = f"{columns} finite numbers" if name == "shift" else "a finite number"
            raise CapsnetError(
                f"Expected {name} to be {what}{' above 0' * (lowest == 0)}, got {given!r}."
            )
        return values.reshape(-1, columns)

    turns = ("azimuth", "elevation") if space.dimensions == 3 else ("rotate", "shear")
    columns = [amount(name) for name in (*turns, "brightness", "contrast")]
    columns += [amount("scale", 2), amount("shift", space.dimensions)]
    if len(counts := {len(each) for each in columns} - {1}) > 1:
        raise CapsnetError(f"Expected amounts for one number of images, got {sorted(counts)}.")
    first, second, brightness, contrast, scale, place = (
        each.expand(max(counts, default=1), -1) for each in columns
    )
    if space.dimensions == 3:
        axes = torch.from_numpy(viewpoint_pose(first[:, 0].numpy(), second[:, 0].numpy()))[
            :, :3, :3
        ]
    else:
        cos, sin = first.deg2rad().cos(), first.deg2rad().sin()
        turned = torch.cat([cos, sin + cos * second, -sin, cos - sin * second], 1)
        axes = (turned.view(-1, 2, 2) * scale[:, None])[..., : 2 * space.has_axes]
    light = torch.cat([brightness, contrast.log()], 1)[:, : 2 * space.lighting]
    return space.join(axes, place, light)


@dataclass(frozen=True, kw_only=True)
class Ranges:
    """The largest change of each kind, either way. Those of 2-D matrices are affine MNIST's."""

    shift: float
    rotate: float = 20.0
    scale: float = 0.2
    shear: float = 0.2
    azimuth: float = 40.0
    elevation: float = 20.0
    brightness: float = 0.2
    contrast: float = 0.3

    def times(self, factor: float) -> "Ranges":
        return Ranges(**{each.name: getattr(self, each.name) * factor for each in fields(self)})

    def exceeded_by(self, **amounts: Any) -> list[str]:
        """Which of these keywords of `transformation` lie outside the ranges, in words."""
        found = []
        for name, given in sorted(amounts.items()):
            centre, reach = _NEUTRAL.get(name, 0.0), getattr(self, name)
            if (torch.as_tensor(given) - centre).abs().max() > reach * 1.001:
                found.append(f"{name} from {centre - reach:g} to {centre + reach:g}")
        return found

    def draw(self, space: PoseSpace, uniform: Tensor) -> Tensor:
        """Transformations spread evenly over the ranges, from [B, DRAWS] numbers in 0..1."""
        signed = (2 * uniform - 1).T
        amounts = {
            "shift": signed[: space.dimensions].T * self.shift,
            "scale": 1 + signed[2:4].T * self.scale,
            "rotate": signed[4] * self.rotate,
            "shear": signed[5] * self.shear,
            "azimuth": signed[4] * self.azimuth,
            "elevation": signed[5] * self.elevation,
            "brightness": signed[6] * self.brightness,
            "contrast": 1 + signed[7] * self.contrast,
        }
        return transformation(space, **{name: amounts[name] for name in amounts_of(space)})
