"""The panels that only a transforming autoencoder has."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnet.explorer.decoders import choose_pixels, pack_layer
from capsnet.explorer.pictures import Painter
from capsnet.inference import Predictor
from capsnet.models.transformations import amounts_of
from capsnet.models.transforming_autoencoder import TransformingAutoencoder
from capsnet.nn.transforming import resample

STEPS = 41
BRANCHES = 3


def describe_generator(
    predictor: Predictor, painter: Painter, model: TransformingAutoencoder, x: Tensor
) -> dict[str, Any]:
    """The generation units, and what they are given for the samples `x`."""
    units: Any = model.generation[-1]
    presence, poses = model.encode(predictor.scaling(x))
    pixels, canvas = choose_pixels(predictor, painter, units.field)
    return canvas | {
        "clips": not model.space.lighting,
        "presence": presence,
        "offsets": model.space.to_offsets(poses),
        "hidden": [{"weight": each.weight.mT, "bias": each.bias[:, 0]} for each in units.hidden],
        "fields": pack_layer(units.fields.weight[pixels], units.fields.bias[pixels]),
        "sliders": _sliders(model),
    }


def _sliders(model: TransformingAutoencoder) -> list[dict[str, Any]]:
    """A slider for each way in which a pose can change, in the order in which they apply.

    A transformation is an affine map of a pose's offsets. Each step carries that map, as the
    images of the unit vectors and of zero, so the page needs no geometry of its own.
    """
    space, ranges, solid = model.space, model.ranges[-1], model.space.dimensions == 3
    t, length = torch.arange(STEPS)[:, None] / (STEPS // 2) - 1, "" if solid else " px"
    along, sides = torch.eye(space.dimensions), torch.eye(2)
    controls = [  # The name, the keyword, the neutral value, the unit, and the axis if any.
        ("width", "scale", 1, "", sides[0]),
        ("height", "scale", 1, "", sides[1]),
        ("shear", "shear", 0, "", None),
        ("turn", "rotate", 0, "°", None),
        ("azimuth", "azimuth", 0, "°", None),
        ("elevation", "elevation", 0, "°", None),
        *((name, "shift", 0, length, axis) for name, axis in zip("xyz", along, strict=False)),
        ("contrast", "contrast", 1, "", None),
        ("brightness", "brightness", 0, "", None),
    ]
    basis = space.from_offsets(torch.eye(space.freedom + 1, space.freedom))
    sliders = []
    for name, keyword, neutral, unit, axis in controls:
        if keyword in amounts_of(space):
            change = t * getattr(ranges, keyword)
            amounts = neutral + (change[:, 0] if axis is None else change * axis)
            moved = model.move(
                basis.expand(STEPS, *basis.shape), model.transformation(**{keyword: amounts})
            )
            values = (neutral + change[:, 0]).tolist()
            sliders.append(
                {"name": name, "unit": unit, "values": values, "maps": space.to_offsets(moved)}
            )
    return sliders


def describe_wholes(model: TransformingAutoencoder, x: Tensor) -> dict[str, Any]:
    """For one scaled sample: the wholes that draw the most, and the parts that place each."""
    assert model.wholes is not None
    parts, wholes = (_pieces(model, x, level) for level in (1, 2))
    ties = model.wholes.shares(model.encode(x[None], 1).presence)[0]

    def strongest(pieces: Tensor, shares: Tensor, below: bool) -> list[dict[str, Any]]:
        return [
            {
                "name": f"capsule {index + 1}",
                "piece": pieces[index],
                "shares": [float(shares[index])],
                "children": strongest(parts, ties[:, index], False) if below else [],
            }
            for index in shares.argsort(descending=True)[:BRANCHES].tolist()
        ]

    ink = F.normalize(wholes.abs().sum((1, 2)), p=1, dim=0)
    return {"name": "the image", "children": strongest(wholes, ink, True)}


def _pieces(model: TransformingAutoencoder, x: Tensor, level: int) -> Tensor:
    """[capsules, h, w]: what each capsule adds to the first channel of the drawing."""
    presence, poses = model.encode(x[None], level)
    alone = torch.cat([presence[0].diag(), 0 * presence])
    drawn = model.generation[level - 1](alone, poses.expand(len(alone), *poses.shape[1:]))[:, 0]
    return resample(drawn[:-1] - drawn[-1], model.recognition.field[1:])
