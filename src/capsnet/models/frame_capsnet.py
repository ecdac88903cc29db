"""Capsules whose poses are real coordinate frames."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, cast, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnet.errors import CapsnetError, unknown_name
from capsnet.models.model import Model, ModelConfig, Output, require_images
from capsnet.models.readout import Readout
from capsnet.models.recipe import DataFacts, Recipe, standard_recipe
from capsnet.models.registry import register
from capsnet.models.stem import SteerableStem
from capsnet.nn.frames import Frames, PartCapsules, extent, local_contrast
from capsnet.nn.normalisation import BatchNorm
from capsnet.nn.steerable import SteerableConv2d
from capsnet.nn.usual_frames import UsualFrames, pick, upright_logits
from capsnet.nn.wholes import FrameCapsules
from capsnet.options.training import Prior
from capsnet.routing.algorithm import Capsules, without_autocast

POSE = 6
REACH = 2.0
"""Edges count towards an object's size up to about this many times its parts' radius."""
ABSOLUTE_WEIGHT = 0.2
"""The weight of the loss that makes a score mean something by itself, beside cross-entropy."""
SCORE_SCALE = 4.0
"""Scores are the sigmoid of the log-odds over this, so that sure answers still differ."""


class Level(NamedTuple):
    """One layer of routing, with P parts and J wholes. Frames are as in `Output.frames`."""

    parts: Tensor
    """[B, P, 4]"""
    presence: Tensor
    """[B, P]"""
    types: Tensor
    """[P]"""
    guesses: Tensor
    """[B, rounds, J, 4]: the best guess at each whole, round by round."""
    votes: Tensor
    """[B, rounds, J, P, 4]: the frame of each whole according to each part."""
    weights: Tensor
    """[B, rounds, J, P]: how much each vote counts. They sum to 1 over the parts."""


@register("frame-capsnet")
class FrameCapsNet(Model):
    """Equivariant capsules that know objects at any angle, and give their place, angle and size."""

    def __init__(
        self,
        config: ModelConfig,
        *,
        width: int = 6,
        orientations: int = 8,
        parts: int = 32,
        groups: int = 0,
        iterations: int = 3,
        prior: str = "any",
        pooling: bool = False,
    ) -> None:
        super().__init__(config)
        self.stem = SteerableStem(require_images(config, 4), width, orientations)
        self.prior, self.pooling = _checked(prior), pooling
        if pooling:
            if groups or prior != "any":
                raise CapsnetError("With pooling there are no frames, so no groups and no prior.")
            self.widen = SteerableConv2d(self.stem.fields, 2 * parts, 1, orientations=orientations)
            self.head = nn.Sequential(
                BatchNorm(2 * parts), nn.Linear(2 * parts, config.num_classes)
            )
            return
        self.readout = Readout(config, POSE)
        self.parts = PartCapsules(self.stem.fields, parts, orientations=orientations)
        types = [parts, *[groups] * bool(groups), self.readout.capsules]
        self.routing = nn.ModuleList(
            FrameCapsules(*pair, iterations=iterations, refines=refines)
            for pair, refines in zip(
                pairwise(types), [True] * bool(groups) + [config.task == "regression"], strict=True
            )
        )
        self.usual = UsualFrames(types[-1])

    @property
    def layers(self) -> list[FrameCapsules]:
        return cast(list[FrameCapsules], list(self.routing))

    def forward(self, x: Tensor, y: Tensor | None = None) -> Output:
        self.check_input(x)
        if self.pooling:
            maps = self.widen(self.stem(x)).amax((2, 3))
            logits = self.head(maps.unflatten(1, (self.stem.orientations, -1)).amax(1))
            return Output(logits, logits)
        contrast = local_contrast(x, self.stem.halvings)
        wholes = self._levels(x, contrast)[-1]
        # Parts tend to keep their usual distances, so the edges around them tell a size better.
        with torch.no_grad(), without_autocast(x):
            reach = REACH * wholes.scale * self.layers[-1].radius()[:, None]
            sizes = extent(contrast, wholes.position, reach)
        guesses = self.usual(wholes, sizes)
        logits = self._under_prior(guesses)
        best, evidence = pick(guesses, logits.argmax(2)), _soft_maximum(logits)
        scores = (evidence / SCORE_SCALE).sigmoid()
        entries = (
            scores[..., None, None],
            best.position,
            best.direction,
            best.scale.log()[..., None],
        )
        poses = torch.cat(entries, 3)[:, :, 0]
        if self.config.task == "regression":
            with without_autocast(poses):
                return self.readout(Capsules(poses, scores))
        auxiliary = None
        if self.training:
            both = guesses.logits, self.usual.as_in_training(guesses)
            auxiliary = torch.stack([_soft_maximum(each) for each in both])
        return Output(scores, evidence, poses, None, self._in_pixels(best)[:, :, 0], auxiliary)

    def label_loss(self, out: Output, targets: Tensor, progress: float) -> Tensor:
        """In training, the mean of the losses at any angle and at the angles that were seen."""
        if self.pooling:
            return super().label_loss(out, targets, progress)
        logits = out.logits[None] if out.auxiliary is None else out.auxiliary
        losses = F.binary_cross_entropy_with_logits(
            logits, targets.expand_as(logits), reduction="none"
        )
        if self.config.task == "single-label":
            losses = ABSOLUTE_WEIGHT * losses - targets * logits.log_softmax(2)
        return losses.mean(0)

    def recipe(self, data: DataFacts) -> Recipe:
        recipe = standard_recipe(self.config.input_shape, self.config.task, data)
        changes = recipe.augmentation
        if changes.shift:
            # Zooms blur, as turns will. Clutter keeps a class from resting on a few parts.
            changes = replace(changes, zoom=1.4, clutter=min(self.config.input_shape[1:]) // 4)
        batch_size = min(recipe.batch_size, 64)
        rate = round(0.04 * math.sqrt(batch_size / 64), 4)
        return replace(
            recipe,
            batch_size=batch_size,
            learning_rate=rate,
            weight_decay=0.02,
            augmentation=changes,
        )

    def with_prior(self, prior: str) -> Model:
        if self.pooling:
            return super().with_prior(prior)
        twin = copy.copy(self)
        twin.prior = _checked(prior)
        twin.config = replace(self.config, options=self.config.options | {"prior": prior})
        return twin

    @torch.no_grad()
    def parse(self, x: Tensor) -> list[Level]:
        """The parts of the images `x`, and their votes, for each layer from the lowest up."""
        self._require_frames()
        self.check_input(x)
        levels, found = self._levels(x, local_contrast(x, self.stem.halvings)), []
        for layer, parts, wholes in zip(self.layers, levels, levels[1:], strict=False):
            restate = self.usual.restate if wholes is levels[-1] else lambda frames: frames
            logits = self._under_prior(restate(wholes)) if wholes is levels[-1] else wholes.logits
            guesses, votes = layer.trace(parts, logits.argmax(2))
            guesses = Frames(*(each.unsqueeze(3) for each in guesses))
            types, regions = parts.logits.shape[1:]
            level = Level(
                self._in_pixels(parts).flatten(1, 2),
                parts.presence.flatten(1),
                torch.arange(types, device=x.device).repeat_interleave(regions),
                self._in_pixels(restate(guesses))[..., 0, :],
                self._in_pixels(restate(votes)),
                votes.presence,
            )
            found.append(level)
        return found

    @torch.no_grad()
    def expected_parts(self, index: int, frame: Sequence[float] | Tensor) -> tuple[Tensor, Tensor]:
        """Top down: where the class `index` has its parts when it is in `frame`.

        Returns a frame for each type of part [T, 4], and their shares of importance [T].
        """
        self._require_frames()
        classes, values = self.readout.capsules, torch.as_tensor(frame).to(self.usual.sums)
        if index not in range(classes) or values.shape != (4,):
            raise CapsnetError(
                f"Expected a class index below {classes} and a frame (x, y, angle, scale), got "
                f"{index!r} and {values.tolist()}."
            )
        x, y, angle, scale = values[:, None, None, None].expand(4, 1, classes, 1)
        (left, top), cell = self._centre(), 2**self.stem.halvings
        position = torch.stack([x - left, y - top], 3) / cell
        direction = torch.stack([angle.deg2rad().cos(), -angle.deg2rad().sin()], 3)
        wholes = self.usual.invert(Frames(scale, position, direction, scale))
        parts = self.layers[-1].expected_parts(wholes)
        return self._in_pixels(parts)[0, index, 0], parts.presence[0, index, 0]

    def _levels(self, x: Tensor, contrast: Tensor) -> list[Frames]:
        levels = [self.parts(self.stem(x), contrast)]
        for layer in self.layers:
            levels.append(layer(levels[-1]))
        return levels

    def _under_prior(self, guesses: Frames) -> Tensor:
        return upright_logits(guesses) if self.prior == "upright" else guesses.logits

    def _centre(self) -> tuple[float, float]:
        _, height, width = self.config.input_shape
        return (width - 1) / 2, (height - 1) / 2

    def _in_pixels(self, frames: Frames) -> Tensor:
        (left, top), (x, y) = self._centre(), (frames.position * 2**self.stem.halvings).unbind(-1)
        return torch.stack([left + x, top + y, frames.angle, frames.scale], -1)

    def _require_frames(self) -> None:
        if self.pooling:
            raise CapsnetError("With pooling, frame-capsnet has no parts and no frames.")


def _checked(prior: str) -> str:
    if prior not in get_args(Prior):
        raise unknown_name("prior", prior, get_args(Prior))
    return prior


def _soft_maximum(logits: Tensor) -> Tensor:
    """Over the guesses. Unlike a log-sum-exp, it does not grow when several find one frame."""
    return (logits.softmax(2) * logits).sum(2)
