"""How well a transforming autoencoder predicts images, and how well its poses can be read."""

import math
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from capsnet.models.transforming_autoencoder import TransformingAutoencoder
from capsnet.nn.poses import PoseSpace
from capsnet.training.pairs import PairMaker
from capsnet.training.team import ALONE, Team

MEDIANS = ("rotation_error", "scale_error")
BASELINES = ("copy_error", "mean_image_error")

Errors = dict[str, np.ndarray]
"""By metric, one value for each pair."""


@torch.no_grad()
def measure_pairs(
    model: TransformingAutoencoder,
    maker: PairMaker,
    indices: np.ndarray,
    batch_size: int,
    changes: Tensor | None = None,
    team: Team = ALONE,
) -> Errors:
    """Pair each sample with itself after its change: by default, one in the model's ranges."""
    if changes is None:
        changes = model.ranges[-1].draw(model.space, maker.fixed_draws(indices))
    device = next(model.eval().parameters()).device
    batches = [slice(start, start + batch_size) for start in range(0, len(indices), batch_size)]

    def add_targets(rows: slice) -> dict[str, Tensor]:
        return {"sum": maker.view(indices[rows], changes[rows]).sum(0)}

    # No constant image is closer to these targets than their own mean.
    total = reduce(torch.add, (part["sum"] for part in team.map(add_targets, batches)))
    mean_image = (total / len(indices)).to(device)

    def measure(rows: slice) -> dict[str, Tensor]:
        source, target, change = maker.pairs(indices[rows], changes[rows]).to(device)
        before = model.encode(source)
        prediction = model.decode(before.presence, model.move(before.poses, change))
        guesses = zip(
            ("prediction_error", *BASELINES), (prediction, source, mean_image), strict=True
        )
        errors = {name: (guess - target).square().mean((1, 2, 3)) for name, guess in guesses}
        found = model.read_back(before, model.encode(target))
        return errors | _read_back_errors(model.space, found.cpu(), change.cpu())

    parts = team.map(measure, batches)
    return {name: torch.cat([part[name] for part in parts]).numpy() for name in parts[0]}


def summarise(errors: Errors) -> dict[str, float | None]:
    """The metrics, ready for JSON. `relative_error` is against the better of the baselines."""
    values = {
        name: float(np.median(each) if name in MEDIANS else each.mean(dtype=float))
        for name, each in errors.items()
    }
    if "prediction_error" in values:
        baseline = min(values[name] for name in BASELINES)
        relative = values["prediction_error"] / baseline if baseline else math.nan
        values = {"relative_error": relative, **values}
    return {name: value if math.isfinite(value) else None for name, value in values.items()}


def _read_back_errors(space: PoseSpace, found: Tensor, true: Tensor) -> dict[str, Tensor]:
    ours, theirs = space.split(found), space.split(true)
    errors = {"shift_error": (ours.place - theirs.place).norm(dim=1)}
    if space.has_axes:
        # Two rotations that differ by an angle t are 2 sqrt(2) sin(t / 2) apart.
        gap = (_rotation(ours.axes) - _rotation(theirs.axes)).norm(dim=(1, 2))
        errors["rotation_error"] = 2 * (gap / math.sqrt(8)).clamp(max=1).asin().rad2deg()
    if space.transform == "affine":
        stretch = ours.axes.norm(dim=1) / theirs.axes.norm(dim=1)
        errors["scale_error"] = (stretch - 1).abs().amax(1)
    if space.lighting:
        brightness, log_contrast = (ours.light - theirs.light).T
        errors["brightness_error"] = brightness.abs()
        errors["contrast_error"] = log_contrast.expm1().abs()
    return errors


def _rotation(axes: Tensor) -> Tensor:
    """The nearest matrix that neither stretches nor shears."""
    left, _, right = torch.linalg.svd(axes.nan_to_num())
    return left @ right
