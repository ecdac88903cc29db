"""Capsules whose poses are real coordinate frames."""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import cast, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnet.data.warping import resample, similarity
from capsnet.errors import CapsnetError, require_positive, unknown_name
from capsnet.models.frame_tree import Grid, Level, read_level
from capsnet.models.model import Model, ModelConfig, Output, require_images
from capsnet.models.readout import Readout
from capsnet.models.recipe import DataFacts, Recipe, standard_recipe
from capsnet.models.registry import register
from capsnet.models.stem import SteerableStem
from capsnet.nn.frames import Frames, PartCapsules, extent, local_contrast
from capsnet.nn.normalisation import BatchNorm
from capsnet.nn.steerable import SteerableConv2d
from capsnet.nn.usual_frames import UPRIGHT, UsualFrames, pick, upright_logits
from capsnet.nn.wholes import FrameCapsules
from capsnet.options.training import Prior
from capsnet.routing.algorithm import Capsules, without_autocast

POSE = 6
MOST_LOOKS = 8
PLAUSIBLE_ZOOM = 1.4
SIZE_STRICTNESS = 10.0
REACH = 2.0
"""Edges count towards an object's size up to about this many times its parts' radius."""
ABSOLUTE_WEIGHT = 0.2
"""The weight of the loss that makes a score mean something by itself, beside cross-entropy."""
SCORE_SCALE = 4.0
"""Scores are the sigmoid of the log-odds over this, so that sure answers still differ."""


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
        looks: int = 1,
        prior: str = "any",
        size_prior: bool = False,
        trained_upright: bool = False,
        pooling: bool = False,
    ) -> None:
        super().__init__(config)
        shape = require_images(config, 4)
        self.stem = SteerableStem(shape, width, orientations)
        self.grid = Grid((shape[2] - 1) / 2, (shape[1] - 1) / 2, 2**self.stem.halvings)
        self.looks, self.trained_upright, self.pooling = looks, trained_upright, pooling
        self.prior, self.size_prior = self._checked(prior), size_prior
        require_positive(parts=parts, **{"groups": groups} if groups else {})
        if looks not in range(1, MOST_LOOKS + 1):
            raise CapsnetError(f"Expected looks to be from 1 to {MOST_LOOKS}, got {looks!r}.")
        if pooling:
            if groups or looks > 1 or size_prior or trained_upright:
                raise CapsnetError("With pooling, set only width, orientations and parts.")
            self.widen = SteerableConv2d(self.stem.fields, 2 * parts, 1, orientations=orientations)
            self.head = nn.Sequential(
                BatchNorm(2 * parts), nn.Linear(2 * parts, config.num_classes)
            )
            return
        self.readout = Readout(config, POSE)
        self.parts = PartCapsules(self.stem.fields, parts, orientations=orientations)
        middle = (
            [FrameCapsules(parts, groups, iterations=iterations, refines=True)] if groups else []
        )
        classes, refines = self.readout.capsules, config.task == "regression"
        last = FrameCapsules(groups or parts, classes, iterations=iterations, refines=refines)
        self.routing = nn.ModuleList([*middle, last])
        self.usual = UsualFrames(classes, UPRIGHT) if trained_upright else UsualFrames(classes)

    @property
    def layers(self) -> list[FrameCapsules]:
        return cast(list[FrameCapsules], list(self.routing))

    def forward(self, x: Tensor, y: Tensor | None = None) -> Output:
        self.check_input(x)
        if self.pooling:
            maps = self.widen(self.stem(x)).amax((2, 3))
            logits = self.head(maps.unflatten(1, (self.stem.orientations, -1)).amax(1))
            return Output(logits, logits)
        levels, sizes = self._levels(x)
        guesses = self.usual(levels[-1], sizes)
        logits = self._under_prior(guesses)
        best, evidence = pick(guesses, logits.argmax(2)), _soft_maximum(logits)
        # An upright object already lies on the grid that training saw.
        if self.looks > 1 and self.prior == "any" and not self.training:
            others = [self._look(x, 90 * step / self.looks) for step in range(1, self.looks)]
            evidence, direction = _combine([(evidence, best.direction), *others])
            best = best._replace(direction=direction)
        if self.size_prior and not self.training:
            excess = best.scale[:, :, 0].log().abs() - math.log(PLAUSIBLE_ZOOM)
            evidence = evidence - SIZE_STRICTNESS * excess.clamp_min(0).square()
        scores = (evidence / SCORE_SCALE).sigmoid()
        entries = best.position[:, :, 0], best.direction[:, :, 0], best.scale.log()
        poses = torch.cat([scores[..., None], *entries], 2)
        if self.config.task == "regression":
            with without_autocast(poses):
                return self.readout(Capsules(poses, scores))
        auxiliary = None
        if self.training:
            seen = [self.usual.as_in_training(guesses)] if self.trained_upright else []
            auxiliary = torch.stack([_soft_maximum(each) for each in (guesses.logits, *seen)])
        return Output(scores, evidence, poses, None, self.grid.to_pixels(best)[:, :, 0], auxiliary)

    def label_loss(self, out: Output, targets: Tensor, progress: float) -> Tensor:
        """In training, at any angle. `trained_upright` averages in the loss at the usual angle."""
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
            changes = replace(
                changes, zoom=PLAUSIBLE_ZOOM, clutter=min(self.config.input_shape[1:]) // 4
            )
        batch_size = min(recipe.batch_size, 64)
        rate = round(0.04 * math.sqrt(batch_size / 64), 4)
        return replace(
            recipe,
            batch_size=batch_size,
            learning_rate=rate,
            weight_decay=0.02,
            augmentation=changes,
        )

    @torch.no_grad()
    def settle(self, batches: Iterable[Tensor]) -> None:
        """Clutter makes objects look larger, so the usual frames are measured again without."""
        if not self.pooling:
            self.eval().usual.train().fade()
            for x in batches:
                self(x)
            self.eval()

    def with_prior(self, prior: str) -> Model:
        twin = copy.copy(self)
        twin.prior = self._checked(prior)
        twin.config = replace(self.config, options=self.config.options | {"prior": prior})
        return twin

    @torch.no_grad()
    def parse(self, x: Tensor) -> list[Level]:
        """The parts of the images `x`, and their votes, for each layer from the lowest up."""
        self._require_frames()
        self.check_input(x)
        levels, sizes = self._levels(x)
        *lower, (layer, parts, classes) = zip(self.layers, levels, levels[1:], strict=False)
        logits = self._under_prior(self.usual.restate(classes))
        # Sizes are measured after the last round, and the rounds are shown in proportion.
        factor = (sizes / classes.scale).gather(2, logits.argmax(2, keepdim=True))[:, None]

        def restate(wholes: Frames) -> Frames:
            return self.usual.restate(wholes, factor * wholes.scale)

        return [
            *(read_level(each, below, above.logits, self.grid) for each, below, above in lower),
            read_level(layer, parts, logits, self.grid, restate),
        ]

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
        wholes = self.usual.invert(self.grid.from_pixels(values.expand(1, classes, 1, 4)))
        parts = self.layers[-1].expected_parts(wholes)
        return self.grid.to_pixels(parts)[0, index, 0], parts.presence[0, index, 0]

    def _levels(self, x: Tensor) -> tuple[list[Frames], Tensor]:
        """The capsules from the parts up, and the size of each of the last."""
        contrast = local_contrast(x, self.stem.halvings)
        levels = [self.parts(self.stem(x), contrast)]
        for layer in self.layers:
            levels.append(layer(levels[-1]))
        # Parts tend to keep their usual distances, so the edges around them tell a size better.
        with torch.no_grad(), without_autocast(x):
            reach = REACH * levels[-1].scale * layer.radius()[:, None]
            return levels, extent(contrast, levels[-1].position, reach)

    def _look(self, x: Tensor, degrees: float) -> tuple[Tensor, Tensor]:
        """Each class's evidence and direction on a turned pixel grid, which errs in other ways."""
        # The margin is whole regions, and wide enough that no corner is lost.
        region, diagonal = 2 * self.grid.cell, math.hypot(*x.shape[2:])
        margins = [region * math.ceil((diagonal - side) / 2 / region - 0.1) for side in x.shape[2:]]
        wide = F.pad(x, [margins[1]] * 2 + [margins[0]] * 2, mode="replicate")
        axes = similarity(x.new_full(x.shape[:1], degrees))
        turned = resample(wide, axes, torch.zeros_like(axes[:, 0]))
        guesses = self.usual.restate(self._levels(turned)[0][-1])
        best = pick(guesses, guesses.logits.argmax(2))
        return _soft_maximum(guesses.logits), best.direction @ axes[:, None].transpose(2, 3)

    def _under_prior(self, guesses: Frames) -> Tensor:
        return upright_logits(guesses) if self.prior == "upright" else guesses.logits

    def _require_frames(self) -> None:
        if self.pooling:
            raise CapsnetError("With pooling, frame-capsnet has no parts and no frames.")

    def _checked(self, prior: str) -> str:
        if prior not in get_args(Prior):
            raise unknown_name("prior", prior, get_args(Prior))
        if prior != "any" and (self.pooling or self.config.task == "regression"):
            raise CapsnetError(
                "With pooling, or for regression, there is no class frame to put a prior on."
            )
        return prior


def _combine(looks: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """The mean evidence, and the mean of the directions that are close to the surest look's."""
    evidence = torch.stack([each for each, _ in looks], 2)
    directions = torch.cat([each for _, each in looks], 2)
    surest = directions.gather(2, evidence.argmax(2)[..., None, None].expand(-1, -1, 1, 2))
    close = (directions * surest).sum(3, keepdim=True) > math.cos(math.pi / 4)
    return evidence.mean(2), F.normalize((directions * close).sum(2, keepdim=True), dim=3)


def _soft_maximum(logits: Tensor) -> Tensor:
    """Over the guesses. Unlike a log-sum-exp, it does not grow when several find one frame."""
    return (logits.softmax(2) * logits).sum(2)
