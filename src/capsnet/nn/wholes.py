"""Wholes that are found where their parts' frames agree."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnet.errors import CapsnetError, require_positive
from capsnet.kernels.backend import Backend, check_backend
from capsnet.nn.frames import Frames, turns
from capsnet.nn.steerable import check_orientations
from capsnet.routing.algorithm import check_iterations, without_autocast
from capsnet.routing.frame_routing import agreeing_mass, focus, reference, search

FIRST_TOLERANCE = 0.75
"""How far a part may be from its place at the start of training, in cells."""
FIRST_MASS = 24
ABSENT = -5.0
"""The log-odds of a whole when there are no parts."""


class Trace(NamedTuple):
    """How one guess at each of J wholes moved, with P = T R parts. Round 0 only centres it."""

    guesses: Frames
    """[B, rounds, J]"""
    votes: Frames
    """[B, rounds, J, P]: where each part says the whole is. `presence` is how much it counts."""


class FrameCapsules(nn.Module):
    """`Frames` of `in_types` parts to `Frames` of `out_types` wholes, with `guesses` at each.

    Each whole has a learned slot for each type of part: a place and an angle in its own frame, and
    how strict it is about them. Guesses start at equal steps of angle, and mean shift moves each
    to a frame in which many parts are in their slots. The agreeing mass raises its log-odds,
    and parts that it should not have lower them.

    The frames that come out have no gradient, unless `refines` adds a round that has one.
    """

    def __init__(
        self,
        in_types: int,
        out_types: int,
        *,
        guesses: int = 8,
        iterations: int = 3,
        refines: bool = False,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        require_positive(in_types=in_types, out_types=out_types)
        check_iterations(iterations)
        check_orientations(guesses=guesses)
        check_backend(backend)
        self.guesses, self.iterations = guesses, iterations
        self.refines, self.backend = refines, backend
        # Each is stored in units that let it learn at the same rate as the stem.
        shape = (in_types, out_types)
        self.place = nn.Parameter(nn.init.normal_(torch.empty(2, *shape), std=0.5))
        self.turn = nn.Parameter(nn.init.uniform_(torch.empty(shape), -math.pi / 4, math.pi / 4))
        self.strictness = nn.Parameter(torch.zeros(2, *shape))
        self.importance = nn.Parameter(torch.zeros(shape))
        self.gain = nn.Parameter(torch.zeros(1))
        self.veto = nn.Parameter(nn.init.uniform_(torch.empty(shape), 0, 2 / in_types))

    def slots(self) -> Tensor:
        """[T, 6, J], as `routing.frame_routing.reference` describes them."""
        precision, concentration = (2 * self.strictness).exp()
        precision, concentration = precision / (2 * FIRST_TOLERANCE**2), 2 * concentration
        direction = concentration * (4 * self.turn).cos(), concentration * (4 * self.turn).sin()
        offset = 2 * self.importance - concentration + math.log(FIRST_MASS / len(self.turn))
        return torch.stack([*(2 * self.place), *direction, precision, offset], 1)

    def forward(self, parts: Frames) -> Frames:
        with without_autocast(parts.logits):
            packed, slots, history = self._search(parts)
            found = history[-1]
            mass = agreeing_mass(packed, slots, found, self.backend)
            if self.refines:
                found = reference.fit(reference.tally(packed, slots, found, 1.0), found)
            logits = (2 * self.gain).exp() * mass.unflatten(1, (-1, self.guesses))
            # Only agreement speaks for a whole, or one class would come to mean "nothing here".
            logits = logits + ABSENT - (packed[..., 0].sum(2) @ self.veto.abs())[..., None]
            return _as_frames(logits, found.transpose(1, 2).unflatten(1, (-1, self.guesses)))

    @torch.no_grad()
    def trace(self, parts: Frames, chosen: Tensor) -> Trace:
        """The rounds of the guess `chosen` [B, J] at each whole."""
        packed, _, history = self._search(parts)
        slots, index = self.slots(), chosen[:, None, :, None].expand(-1, 5, -1, 1)
        path = [each.unflatten(2, (-1, self.guesses)).gather(3, index)[..., 0] for each in history]
        guesses, votes = [], []
        for number, frames in enumerate(path[1:]):
            counts = (
                reference.agreement(packed, slots, path[number], focus(number)).flatten(1, 2).mT
            )
            cast = reference.votes(packed, slots, frames).flatten(1, 2).transpose(1, 2)
            guesses.append(_as_frames(counts.sum(2).log(), frames.mT))
            votes.append(_as_frames((counts / counts.sum(2, keepdim=True)).logit(1e-12), cast))
        return Trace(
            *(
                Frames(*(torch.stack(x, 1) for x in zip(*each, strict=True)))
                for each in (guesses, votes)
            )
        )

    def radius(self) -> Tensor:
        """[J]: how far each whole's slots are from its centre, in cells, weighted by importance."""
        shares = (2 * self.importance).softmax(0)
        return (shares * (2 * self.place).square().sum(0)).sum(0).sqrt()

    def expected_parts(self, wholes: Frames) -> Frames:
        """Top down: for `wholes` [B, J, R], where their parts should be, as [B, J, R, T].

        `presence` is each slot's share of the whole's importance.
        """
        qx, qy, kx, ky, _, offset = self.slots().permute(1, 2, 0)[:, :, None]
        concentration, scale = torch.hypot(kx, ky), wholes.scale[..., None]
        axis = wholes.direction[..., :1], wholes.direction[..., 1:]
        place = torch.stack(reference.times(axis, (scale * qx, scale * qy)), -1)
        direction = torch.stack(reference.times(axis, (kx / concentration, ky / concentration)), -1)
        logits = (offset + concentration).softmax(-1).logit(1e-12).expand(place.shape[:-1])
        return Frames(
            logits, wholes.position[..., None, :] + place, direction, scale.expand_as(logits)
        )

    def _search(self, parts: Frames) -> tuple[Tensor, Tensor, list[Tensor]]:
        types, wholes = self.turn.shape
        if parts.logits.shape[1:2] != (types,):
            raise CapsnetError(f"Expected parts [B, {types}, R], got {list(parts.logits.shape)}.")
        packed = torch.cat([parts.presence[..., None], parts.position, parts.direction], 3)
        slots = self.slots()[..., None].expand(-1, -1, -1, self.guesses).flatten(2)
        start = F.pad(F.pad(turns(self.guesses, packed), (2, 0)), (0, 1), value=1.0)
        start = start.T.repeat(1, wholes).expand(packed.shape[0], -1, -1)
        return packed, slots, search(packed, slots, start, self.iterations, self.backend)


def _as_frames(logits: Tensor, frames: Tensor) -> Frames:
    return Frames(logits, frames[..., :2], frames[..., 2:4], frames[..., 4])
