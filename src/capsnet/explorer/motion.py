"""What the model makes of an input that is turned and shifted."""

from itertools import product
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from capsnet.data.warping import similarity, warp
from capsnet.explorer.answers import in_words
from capsnet.explorer.pictures import Painter, plane
from capsnet.explorer.running import run
from capsnet.inference import Predictor
from capsnet.models import Output
from capsnet.models.transforming_autoencoder import TransformingAutoencoder

ANGLES = tuple(range(-180, 181, 15))
SHIFT_SHARE = 0.07
"""One step of a shift, as a share of the input's side."""
MOST_OPERATIONS, MOST_VALUES = 5e12, 5e7
"""What running every combination of turn and shifts may cost. Beyond it, they go one at a time."""


def plan_motion(predictor: Predictor, painter: Painter, x: Tensor) -> dict[str, Any] | None:
    """The values of each slider, and the `states` (turn, right, down) that the model is run on."""
    model, picture = predictor.model, painter.describe()
    if len(painter.shape) == 1:
        return None
    steps = [max(round(picture[side] * SHIFT_SHARE), 1) for side in ("width", "height")]
    turns, (right, down) = [*ANGLES], ([step * i for i in range(-2, 3)] for step in steps)
    if painter.is_plot:
        turns, right, down = [0], sorted({round(steps[0] * i / 2) for i in range(-4, 5)}), [0]
    if isinstance(model, TransformingAutoencoder):
        if model.space.dimensions == 3:
            return None
        reach = model.ranges[-1]
        turns = [round(reach.rotate * i / 4) for i in range(-4, 5)] if model.space.has_axes else [0]
        right = down = sorted({round(max(reach.shift, 1) * i / 3) for i in range(-3, 4)})
    states = list(product(turns, right, down))
    work = len(x) * len(states)
    if work * x[0].numel() > MOST_VALUES or work * _operations(predictor, x[:1]) > MOST_OPERATIONS:
        states = [state for state in states if np.count_nonzero(state) <= 1]
    return {"sliders": [turns, right, down], "states": states}


def describe_motion(
    predictor: Predictor, painter: Painter, x: Tensor, sample: dict[str, Any], states: list[Any]
) -> dict[str, Any]:
    """For each state: the answer, the rows' probabilities, and the winner's pose."""
    parts = torch.tensor(states, dtype=torch.float32).split(predictor.batch_size)
    fill, model = _background(x), predictor.model
    out, answer = run(predictor, (_moved(x, fill, part) for part in parts))
    described: dict[str, Any] = {}
    if not painter.is_plot:
        described["fill"] = painter.levels(plane(fill)).flatten().expand(3).tolist()
    if isinstance(model, TransformingAutoencoder):
        return described | {"frames": _read_back(model, out, states.index((0, 0, 0)))}
    words, which = np.unique(in_words(answer, answer.decisions), return_inverse=True)
    described |= {"words": words.tolist(), "answers": which.tolist()}
    shown = [row["index"] for row in sample["rows"]]
    curves = (
        answer.decisions[:, :1] if answer.probabilities is None else answer.probabilities[:, shown]
    )
    described["curves"] = curves
    if out.frames is not None:
        described["frames"] = out.frames[:, shown[sample["order"][0]]]
    elif out.poses is not None:
        described["poses"] = out.poses[:, shown[sample["order"][0]]]
    return described


def turn(x: Tensor) -> tuple[list[int], Tensor]:
    """The angles of the turning slider, and `x` at each."""
    states = F.pad(torch.tensor(ANGLES, dtype=torch.float32)[:, None], (0, 2))
    return [*ANGLES], _moved(x, _background(x), states)


def _operations(predictor: Predictor, x: Tensor) -> int:
    predictor.model.set_backend("reference")
    with FlopCounterMode(display=False) as counter:
        predictor.model(predictor.scaling(x))
    predictor.model.set_backend("auto")
    return counter.get_total_flops()


def _background(x: Tensor) -> Tensor:
    """The median of each channel's border, shaped to broadcast."""
    edges = [x[..., [0, -1]]] + [x[..., [0, -1], :]] * (x.ndim > 2)
    border = torch.cat([edge.flatten(1) for edge in edges], 1)
    return border.median(1).values.view(-1, *[1] * (x.ndim - 1))


def _moved(x: Tensor, fill: Tensor, states: Tensor) -> Tensor:
    """`x` after each state, on a plain background, as the page draws it. Slices turn alike."""
    planes = (x - fill).reshape(1, -1, *((1, x.shape[1]) if x.ndim == 2 else x.shape[-2:]))
    framed = F.pad(planes, (1, 1, 1, 1)).expand(len(states), -1, -1, -1)
    moved = warp(framed, similarity(states[:, 0]), states[:, 1:])[..., 1:-1, 1:-1]
    return moved.reshape(-1, *x.shape) + fill


def _read_back(model: TransformingAutoencoder, out: Output, still: int) -> Tensor:
    """[states, 4]: the frame that the capsules' poses give to the centre of the unmoved image."""
    assert out.poses is not None
    before = out.scores[still : still + 1], out.poses[still : still + 1]
    axes, place, _ = model.space.split(model.read_back(before, (out.scores, out.poses)))  # type: ignore[arg-type]
    if not model.space.has_axes:
        axes = torch.eye(2).expand(len(place), 2, 2)
    cos, sin = (axes[:, 0, 0] + axes[:, 1, 1]) / 2, (axes[:, 0, 1] - axes[:, 1, 0]) / 2
    centre = (torch.tensor(model.config.input_shape[:0:-1]) - 1) / 2
    return torch.column_stack([place + centre, sin.atan2(cos).rad2deg(), sin.hypot(cos)])
