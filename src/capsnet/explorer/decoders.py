"""The weights with which a page redraws an image itself, while a slider moves."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from capsnet.explorer.pictures import Painter, plane
from capsnet.inference import Predictor
from capsnet.nn import MaskedDecoder

MOST_VALUES = 3200
"""A larger drawing is thinned to this many values, each of which takes a row of weights."""
EDITABLE = 3
"""How many of a sample's strongest capsules have sliders."""


def describe_decoder(
    predictor: Predictor, painter: Painter, decoder: MaskedDecoder, samples: list[dict[str, Any]]
) -> dict[str, Any]:
    """The layers of a masked decoder, with the first cut down to the capsules on show."""
    first, *middle, last = (each for each in decoder.layers if isinstance(each, nn.Linear))
    together = predictor.model.config.task == "regression"
    rows = [
        each["rows"][i] for each in samples for i in each["order"][: None if together else EDITABLE]
    ]
    capsules = sorted({row["index"] for row in rows})
    weight = first.weight.unflatten(1, (-1, len(rows[0]["pose"])))[:, capsules].flatten(1)
    pixels, canvas = choose_pixels(predictor, painter, decoder.output_shape)
    layers = [
        pack_layer(weight, first.bias),
        *(pack_layer(each.weight, each.bias) for each in middle),
        pack_layer(last.weight[pixels], last.bias[pixels]),
    ]
    return canvas | {
        "capsules": capsules,
        "together": together,
        "layers": layers,
        "editable": EDITABLE,
    }


def choose_pixels(
    predictor: Predictor, painter: Painter, shape: tuple[int, ...]
) -> tuple[Tensor, dict[str, Any]]:
    """Which of a drawing's values the page shows, and the levels that 0 and 1 stand for."""
    pixels = plane(torch.arange(math.prod(shape)).view(shape))
    step = 1
    while pixels[:, ::step, ::step].numel() > MOST_VALUES:
        step += 1
    pixels = pixels[:, ::step, ::step]
    ends = predictor.scaling.invert(torch.tensor([[0.0], [1.0]]).expand(2, shape[0]))
    levels = painter.levels(ends[:, : len(pixels)]).T.tolist()
    return pixels.flatten(), {"shape": list(pixels.shape), "levels": levels, "step": step}


def pack_layer(weight: Tensor, bias: Tensor) -> dict[str, Tensor]:
    """Weights as one byte each, with a scale for each output."""
    scale = weight.abs().amax(1).clamp_min(1e-30) / 127
    return {
        "weight": (weight / scale[:, None]).round().to(torch.int8),
        "scale": scale,
        "bias": bias,
    }
