"""The panels that only frame capsules have. A frame is x and y in pixels, an angle and a scale."""

from typing import Any

import torch
from torch import Tensor

from capsnet.explorer.motion import turn
from capsnet.inference import Predictor
from capsnet.models.frame_capsnet import FrameCapsNet, Level

MOST_PARTS = 40
BRANCHES = 3
FEW = 5
"""Images parsed at once. Each holds every part's vote for every class."""
ORIGIN = (0.0, 0.0, 0.0, 1.0)


def describe_frames(predictor: Predictor, x: Tensor, sample: dict[str, Any]) -> dict[str, Any]:
    """The parts of `x` as it turns, and for each row of `sample` their votes and their places."""
    model = predictor.model
    assert isinstance(model, FrameCapsNet)
    parsed = model.parse(predictor.scaling(x[None]))
    levels = [Level(*(each if each.ndim == 1 else each[0] for each in level)) for level in parsed]
    last, shown = levels[-1], [row["index"] for row in sample["rows"]]
    # The same parts vote for every class, so that their agreement can be compared.
    prominence = last.presence / last.presence.sum() + last.weights[-1, shown].amax(0)
    voters = prominence.argsort(descending=True)[:MOST_PARTS]
    angles, turned = turn(x)
    parts = [_clearest(model.parse(predictor.scaling(each))[0]) for each in turned.split(FEW)]
    expected = [model.expected_parts(index, ORIGIN) for index in shown]
    described: dict[str, Any] = {
        "frames": {
            "count": len(levels[0].parts),
            "angles": angles,
            **{key: torch.cat([each[key] for each in parts]) for key in parts[0]},
            "voters": last.parts[voters],
            "guesses": last.guesses[:, shown],
            "votes": last.votes[:, shown][:, :, voters],
            "weights": last.weights[:, shown][:, :, voters],
            "places": torch.stack([places for places, _ in expected]),
            "importance": torch.stack([shares for _, shares in expected]),
        }
    }
    if len(levels) > 1:
        winner = sample["rows"][sample["order"][0]]
        described["tree"] = {
            "name": winner["name"],
            "frame": last.guesses[-1, winner["index"]].tolist(),
            "children": _branches(levels, winner["index"]),
        }
    return described


def _clearest(level: Level) -> dict[str, Tensor]:
    order = level.presence.argsort(descending=True)[:, :MOST_PARTS]
    return {
        "parts": level.parts.take_along_dim(order[..., None], 1),
        "presence": level.presence.gather(1, order),
        "types": level.types[order],
    }


def _branches(levels: list[Level], whole: int) -> list[dict[str, Any]]:
    """The parts that count most for `whole` in the top level, one of each type, and their parts."""
    *lower, level = levels
    nodes: dict[int, dict[str, Any]] = {}
    for part in level.weights[-1, whole].argsort(descending=True).tolist():
        kind, frame = int(level.types[part]), level.parts[part]
        if kind in nodes:
            continue
        # Only the best guess at each type is traced, and this part may be another.
        traced = bool(lower) and _is_near(lower[-1].guesses[-1, kind], frame)
        nodes[kind] = {
            "name": f"type {kind + 1}",
            "frame": frame.tolist(),
            "shares": level.weights[:, whole, part].tolist(),
            "children": _branches(lower, kind) if traced else [],
        }
        if len(nodes) == BRANCHES:
            break
    return list(nodes.values())


def _is_near(a: Tensor, b: Tensor) -> bool:
    return bool((a - b)[:2].norm() < 2 and (a[2] - b[2]).deg2rad().cos() > 0.95)
