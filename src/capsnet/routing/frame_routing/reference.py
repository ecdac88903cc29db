"""Frame routing in plain PyTorch: the specification.

Points and directions are complex numbers, kept as pairs of reals. The axes are B samples, T types
of part, R parts of each type, and N guesses at a whole.

    parts    [B, T, R, 5]  presence a, position p, direction u
    slots    [T, 6, N]     where each type belongs in the whole's frame: place q, direction times
                           concentration k, precision P and offset b
    guesses  [B, 5, N]     centre c, unit direction d, scale s
"""

import torch
from torch import Tensor

SUMS = 12
SCALES = (1 / 3, 3.0)
STIFFNESS = 0.06
"""Holds the scale at 1 where the parts lie too close together to tell it."""
_TINY = 1e-12
_NEGLIGIBLE = -60.0

Complex = tuple[Tensor, Tensor]


def times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def times_conjugate(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] + a[1] * b[1], a[1] * b[0] - a[0] * b[1]


def agreement(parts: Tensor, slots: Tensor, guesses: Tensor, focus: float) -> Tensor:
    """[B, T, R, N]: a exp(b + u . dk - focus P |p - c - sdq|^2)."""
    a, px, py, ux, uy = parts[..., None].unbind(3)
    qx, qy, kx, ky, precision, offset = slots[:, None].unbind(2)
    cx, cy, dx, dy, scale = guesses[:, None, None].unbind(3)
    (ex, ey), (vx, vy) = times((scale * dx, scale * dy), (qx, qy)), times((dx, dy), (kx, ky))
    distance = (px - (cx + ex)).square() + (py - (cy + ey)).square()
    exponent = offset + ux * vx + uy * vy - focus * precision * distance
    return a * exponent.clamp_min(_NEGLIGIBLE).exp()


def votes(parts: Tensor, slots: Tensor, guesses: Tensor) -> Tensor:
    """[B, T, R, N, 5]: the frame that each part gives its whole, at the guess's angle and scale."""
    _, px, py, ux, uy = parts[..., None].unbind(3)
    qx, qy, kx, ky = slots[:, None, :4].unbind(2)
    _, _, dx, dy, scale = guesses[:, None, None].unbind(3)
    ex, ey = times((scale * dx, scale * dy), (qx, qy))
    vx, vy = times_conjugate((ux, uy), (kx / kx.hypot(ky), ky / kx.hypot(ky)))
    return torch.stack([px - ex, py - ey, vx, vy, scale.expand_as(vx)], 4)


def tally(parts: Tensor, slots: Tensor, guesses: Tensor, focus: float) -> Tensor:
    """[B, SUMS, N]: sums over the parts, weighted by agreement, from which `fit` works.

    They are of 1 (the mass), P, Pp, Pq, Pp conj(q), P|p|^2, P|q|^2 and u conj(k).
    """
    squares = parts[..., 1:3].square().sum(3, keepdim=True)
    terms = torch.cat([torch.ones_like(squares), parts[..., 1:], squares], 3)
    moments = terms.transpose(2, 3) @ agreement(parts, slots, guesses, focus)
    mass, px, py, ux, uy, squares = moments.unbind(2)
    qx, qy, kx, ky, precision, _ = slots.unbind(1)
    weight, px, py = precision * mass, precision * px, precision * py
    sums = (
        *(mass, weight, px, py, weight * qx, weight * qy),
        *times_conjugate((px, py), (qx, qy)),
        *(precision * squares, weight * (qx * qx + qy * qy)),
        *times_conjugate((ux, uy), (kx, ky)),
    )
    return torch.stack([each.sum(1) for each in sums], 1)


def fit(sums: Tensor, guesses: Tensor, centre_only: bool = False) -> Tensor:
    """The frames that best explain the agreeing parts: one step of mean shift."""
    _, px, py, qx, qy, cross_x, cross_y, pp, qq, ux, uy = (
        sums[:, 1:] / (sums[:, 1:2] + _TINY)
    ).unbind(1)
    _, _, dx, dy, scale = guesses.unbind(1)
    if not centre_only:
        means = times_conjugate((px, py), (qx, qy))
        cross_x, cross_y = cross_x - means[0], cross_y - means[1]
        # The parts' directions and their layout both speak for an angle.
        dx, dy = ux + 2 * scale * cross_x + _TINY * dx, uy + 2 * scale * cross_y + _TINY * dy
        length = (dx * dx + dy * dy).sqrt()
        dx, dy = dx / length, dy / length
        # A ratio of spreads, since least squares would shrink a whole onto any one heap of parts.
        seen, expected = pp - px * px - py * py, qq - qx * qx - qy * qy
        scale = ((seen + STIFFNESS) / (expected + STIFFNESS)).clamp(*(s * s for s in SCALES)).sqrt()
    ex, ey = times((scale * dx, scale * dy), (qx, qy))
    return torch.stack([px - ex, py - ey, dx, dy, scale], 1)
