"""Measuring how far any model is from turning with its input."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from capsnet.data.warping import similarity, warp
from capsnet.errors import CapsnetError
from capsnet.nn.frames import Frames


class EquivarianceError(NamedTuple):
    """Each is 0 for a perfect model. The last three are medians, and None without frames."""

    scores: float
    """How much the scores change, relative to how much they differ between classes."""
    changed: float
    """The share of images whose top class changes."""
    position: float | None = None
    """Pixels between where the top class's frame goes and where it should."""
    angle: float | None = None
    """The same in degrees."""
    scale: float | None = None
    """The same as a fraction."""


@torch.no_grad()
def equivariance_error(
    model: Callable[[Tensor], Any],
    x: Tensor,
    *,
    rotate: float = 0.0,
    shift: tuple[float, float] = (0.0, 0.0),
    scale: float = 1.0,
) -> EquivarianceError:
    """Compare `model` on the images `x` [B, C, H, W] with `model` on the same images, moved.

    They are turned counter-clockwise by `rotate` degrees and scaled about their centre, and then
    shifted right and down. What leaves the image is lost, which counts as error too. `model`
    returns scores [B, K], `Frames`, or an object with `scores` and perhaps `frames` [B, K, 4]. A
    module is run in evaluation mode.
    """
    if not isinstance(x, Tensor) or x.ndim != 4 or not x.is_floating_point() or not len(x):
        got = f"{x.dtype} {list(x.shape)}" if isinstance(x, Tensor) else type(x).__name__
        raise CapsnetError(f"Expected a float tensor of images [B, C, H, W], got {got}.")
    if not callable(model):
        raise CapsnetError(
            f"Expected a module or a function, got a {type(model).__name__}. For a predictor, pass "
            "predictor.model and predictor.scaling(x)."
        )
    if not scale > 0:
        raise CapsnetError(f"Expected a scale above 0, got {scale!r}.")
    axes, place = similarity(x.new_tensor(rotate), scale), x.new_tensor(shift)
    moved = warp(x, axes.expand(len(x), 2, 2), place.expand(len(x), 2))
    (scores, frames), (new_scores, new_frames) = _run(model, x), _run(model, moved)
    spread = (scores - scores.mean(1, keepdim=True) if scores.shape[1] > 1 else scores).norm()
    top = scores.argmax(1)
    figures = [(new_scores - scores).norm() / spread, (new_scores.argmax(1) != top).float().mean()]
    if frames is not None and new_frames is not None:
        before, after = (each[torch.arange(len(x)), top] for each in (frames, new_frames))
        centre = (x.new_tensor(x.shape[:1:-1]) - 1) / 2
        expected = (before[:, :2] - centre) @ axes.T + centre + place
        figures += [
            (after[:, :2] - expected).norm(dim=1).median(),
            ((after[:, 2] - before[:, 2] - rotate + 180) % 360 - 180).abs().median(),
            (after[:, 3] / before[:, 3] / scale - 1).abs().median(),
        ]
    return EquivarianceError(*map(float, figures))


def _run(model: Callable[[Tensor], Any], x: Tensor) -> tuple[Tensor, Tensor | None]:
    training = (
        [each for each in model.modules() if each.training] if isinstance(model, nn.Module) else []
    )
    try:
        for module in training:
            module.training = False
        out = model(x)
    finally:
        for module in training:
            module.training = True
    if isinstance(out, Frames):
        return out.logits.amax(2), None
    return getattr(out, "scores", out).flatten(1), getattr(out, "frames", None)
