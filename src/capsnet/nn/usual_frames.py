"""Giving each class's frame its meaning: the usual place, angle and size in training."""

import torch
from torch import Tensor, nn

from capsnet.nn.frames import Frames
from capsnet.routing.frame_routing.reference import Complex, times, times_conjugate

MOMENTUM = 0.02
UPRIGHT = 6.0
"""The concentration of the prior "about upright". A turn of 30 degrees costs 0.8 in log-odds."""


class UsualFrames(nn.Module):
    """Restates the `Frames` of `classes` wholes so that the training images' mean is the identity.

    Class labels alone leave a whole's frame arbitrary. Like batch normalisation, this keeps a
    running mean in training, of the frames in which each class is found. Among its guesses, one
    near the usual angle is preferred by a prior of up to this `concentration`. The default only
    breaks ties: more would find one angle even where the training images have none.
    """

    sums: Tensor

    def __init__(self, classes: int, concentration: float = 0.5) -> None:
        super().__init__()
        self.concentration = concentration
        # Weight, direction, the image's centre in the whole's frame, log scale and log size.
        self.register_buffer("sums", torch.zeros(7, classes, 1))

    def forward(self, wholes: Frames, sizes: Tensor | None = None) -> Frames:
        """`sizes` [B, classes, R] are a better measure than the wholes' scale, if there is one."""
        restated = self.restate(wholes, sizes)
        if self.training:
            sizes = wholes.scale if sizes is None else sizes
            self._follow(wholes, sizes, self.as_in_training(restated))
        return restated

    def restate(self, wholes: Frames, sizes: Tensor | None = None) -> Frames:
        """For any `wholes` whose last two axes are classes and capsules."""
        axis, centre, scale, size = self._usual()
        direction = _pair(wholes.direction)
        shift = torch.stack(times(direction, centre), -1) * wholes.scale[..., None]
        turned = torch.stack(times_conjugate(direction, axis), -1)
        scale = wholes.scale / scale if sizes is None else sizes / size
        return Frames(wholes.logits, wholes.position + shift, turned, scale)

    def fade(self) -> None:
        """Keep the means, but let the next batches outweigh all earlier ones."""
        self.sums.mul_(MOMENTUM)

    def invert(self, restated: Frames) -> Frames:
        axis, centre, scale, _ = self._usual()
        direction, scale = times(_pair(restated.direction), axis), restated.scale * scale
        position = restated.position - torch.stack(times(direction, centre), -1) * scale[..., None]
        return Frames(restated.logits, position, torch.stack(direction, -1), scale)

    def as_in_training(self, restated: Frames) -> Tensor:
        """`upright_logits`, for as far as each class keeps to one angle in the training images."""
        weight, right, down = self.sums[:3]
        strength = self.concentration * torch.hypot(right, down) / (weight + 1e-12)
        return upright_logits(restated, strength)

    def _usual(self) -> tuple[Complex, Complex, Tensor, Tensor]:
        right, down, x, y, log_scale, log_size = self.sums[1:] / (self.sums[0] + 1e-12)
        right = right + 1e-12
        length = (right * right + down * down).sqrt()
        return (right / length, down / length), (x, y), log_scale.exp(), log_size.exp()

    @torch.no_grad()
    def _follow(self, wholes: Frames, sizes: Tensor, logits: Tensor) -> None:
        chosen = logits.argmax(2)
        best, size = pick(wholes, chosen), sizes.gather(2, chosen[..., None])
        direction = _pair(best.direction)
        centre = times_conjugate(_pair(-best.position / best.scale[..., None]), direction)
        seen = torch.stack(
            [torch.ones_like(size), *direction, *centre, best.scale.log(), size.log()]
        )
        weight = logits.amax(2, keepdim=True).softmax(1).square()
        self.sums.lerp_((weight * seen).mean(1), MOMENTUM)


def upright_logits(frames: Frames, concentration: Tensor | float = UPRIGHT) -> Tensor:
    """Each capsule's log-odds under a von Mises prior about the angle 0."""
    return frames.logits + concentration * (frames.direction[..., 0].detach() - 1)


def pick(frames: Frames, chosen: Tensor) -> Frames:
    """[B, T, 1]: the capsule `chosen` [B, T] of each type."""
    one, two = chosen[..., None], chosen[..., None, None].expand(-1, -1, 1, 2)
    return Frames(*(each.gather(2, one if each.ndim == 3 else two) for each in frames))


def _pair(points: Tensor) -> Complex:
    return points[..., 0], points[..., 1]
