"""Measuring a transforming autoencoder on test images, with intervals."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsnet.data import Dataset
from capsnet.report.results import Row
from capsnet.studies.conditions import place_inside
from capsnet.studies.resampling import RESAMPLES
from capsnet.training.pair_metrics import Errors, measure_pairs, summarise
from capsnet.training.pairs import PairMaker

FRAMES, SPEED = 8, 2.0
"""A moving digit's frames, and its pixels a frame. A model sees the first two."""
MOVING_DIGITS = 500


def _metric(title: str, decimals: int, percent: bool = False) -> dict[str, Any]:
    return {"title": title, "higher_is_better": False, "percent": percent, "decimals": decimals}


METRICS = {
    "relative_error": _metric("Against best baseline", 3),
    "prediction_error": _metric("Prediction", 4),
    "copy_error": _metric("Copying", 4),
    "mean_image_error": _metric("Mean image", 4),
    "shift_error": _metric("Shift read back", 3),
    "joint_shift_error": _metric("Shift, by both presences", 3),
    "rotation_error": _metric("Rotation, degrees", 2),
    "scale_error": _metric("Scale", 1, percent=True),
    "brightness_error": _metric("Brightness", 4),
    "contrast_error": _metric("Contrast", 1, percent=True),
    "own_speed_error": _metric("Each capsule's own speed", 4),
    "mean_speed_error": _metric("The capsules' mean speed", 4),
    "last_frame_error": _metric("Repeating the last frame", 4),
}


@dataclass(frozen=True, eq=False)
class Probe:
    """A trained model with the images that it never saw."""

    name: str
    load: Callable[[], Any]
    dataset: Dataset
    test: np.ndarray

    @cached_property
    def predictor(self) -> Any:
        return self.load()

    @property
    def model(self) -> Any:
        return self.predictor.model

    @cached_property
    def maker(self) -> PairMaker:
        return PairMaker(self.dataset, self.model.space, self.predictor.scaling)

    @cached_property
    def changes(self) -> Tensor:
        """For each test image, the transformation that `capsnet eval` scores it under."""
        return self.model.ranges[-1].draw(self.model.space, self.maker.fixed_draws(self.test))

    def measure(self, changes: Tensor) -> Errors:
        return measure_pairs(self.model, self.maker, self.test, self.predictor.batch_size, changes)

    @torch.no_grad()
    def joint_shift_errors(self, shifts: Tensor) -> Errors:
        """As `shift_error`, with each capsule weighted by its presence in both images."""
        size, parts = self.predictor.batch_size, []
        for start in range(0, len(self.test), size):
            rows = slice(start, start + size)
            source, target, shift = self.maker.pairs(self.test[rows], shifts[rows]).to(self.device)
            before, after = self.model.encode(source), self.model.encode(target)
            found = self.model.read_back((before.presence * after.presence, before.poses), after)
            parts.append((found - shift).norm(dim=1).cpu())
        return {"joint_shift_error": torch.cat(parts).numpy()}

    def rows(self, condition: str, errors: Errors) -> list[Row]:
        """Every metric, with a 95% interval from resampling images, or whole objects."""
        groups = None if self.dataset.groups is None else self.dataset.groups[self.test]
        return [
            {"model": self.name, "condition": condition, "metric": metric, **estimate}
            for metric, estimate in estimates(errors, summarise, groups).items()
        ]

    def ring_of_shifts(self, pixels: float) -> Tensor:
        """For each test image, a shift of exactly `pixels` along one axis and less on the other."""
        shifts = 2 * self.maker.fixed_draws(self.test)[:, :2] - 1
        return pixels * shifts / shifts.abs().amax(1, keepdim=True)

    def affine_mnist(self) -> Tensor:
        """`changes`, with shifts drawn evenly from all that keep the ink inside the image."""
        axes, _, light = self.model.space.split(self.changes)
        draws = self.maker.fixed_draws(self.test)[:, :2]
        return self.model.space.join(
            axes, place_inside(self.maker.view(self.test), axes, draws), light
        )

    @torch.no_grad()
    def moving_digits(self) -> dict[str, Tensor]:
        """Films [B, FRAMES, C, H, W]: the `truth`, and guesses at it from its first two frames."""
        samples, model = self.test[:MOVING_DIGITS], self.model
        angle = 2 * math.pi * self.maker.fixed_draws(samples)[:, 0]
        step = SPEED * torch.stack([angle.cos(), angle.sin()], 1)
        truth = [self.maker.view(samples, (t - (FRAMES - 1) / 2) * step) for t in range(FRAMES)]
        first, second = (model.encode(frame.to(self.device)) for frame in truth[:2])
        speeds = {
            "own_speed": second.poses - first.poses,
            "mean_speed": model.read_back(first, second)[:, None],
        }
        films = {"truth": truth, "last_frame": truth[:2] + truth[1:2] * (FRAMES - 2)}
        for name, speed in speeds.items():
            ahead = (second.poses + t * speed for t in range(1, FRAMES - 1))
            films[name] = truth[:2] + [model.decode(second.presence, p).cpu() for p in ahead]
        return {name: torch.stack(frames, 1) for name, frames in films.items()}

    def film_errors(self) -> Errors:
        films = self.moving_digits()
        return {
            f"{name}_error": (films[name] - films["truth"])[:, 2:]
            .flatten(1)
            .square()
            .mean(1)
            .numpy()
            for name in ("own_speed", "mean_speed", "last_frame")
        }

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device


def estimates(
    errors: Errors, statistic: Callable[[Errors], dict[str, Any]], groups: np.ndarray | None = None
) -> dict[str, dict[str, float]]:
    """The `value`, `low` and `high` of each figure that `statistic` gives."""
    members = np.arange(len(next(iter(errors.values()))))[:, None]
    if groups is not None:
        members = groups.argsort().reshape(len(np.unique(groups)), -1)  # of equal size
    picks = np.random.default_rng(0).integers(len(members), size=(RESAMPLES, len(members)))
    samples = (members[pick].ravel() for pick in picks)
    drawn = [statistic({name: each[rows] for name, each in errors.items()}) for rows in samples]
    found = {}
    for name, value in statistic(errors).items():
        low, high = np.quantile(np.array([each[name] for each in drawn], float), [0.025, 0.975])
        found[name] = {"value": value, "low": low, "high": high}
    return found
