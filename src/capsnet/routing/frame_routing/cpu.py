"""Frame routing's sums on the CPU. Each lane holds one guess, and no vote is ever stored."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from capsnet.kernels.jit import claim, kernel, launch, piece
from capsnet.kernels.matrices import fill
from capsnet.kernels.memory import empty
from capsnet.kernels.simd import (
    LANES,
    Pointer,
    Vector,
    at,
    broadcast,
    exp,
    fma,
    load,
    registers,
    store,
    total,
)
from capsnet.routing.frame_routing.reference import SUMS

_TASKS = 16
_PART, _SLOT, _MOMENTS = 5, 6, 6


def tally(parts: Tensor, slots: Tensor, guesses: Tensor, focus: float) -> Tensor:
    """As `reference.tally`."""
    count, slots, guesses = guesses.shape[2], _blocks(slots), _blocks(guesses)
    sums = empty(*guesses.shape[:2], SUMS, LANES)
    launch(_tally, len(parts), parts.contiguous(), slots, guesses, sums, float(focus))
    return _unblocked(sums, count)


def mass_gradients(
    grad: Tensor, parts: Tensor, slots: Tensor, guesses: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of `parts` and `slots`, from that of the mass [B, N]."""
    count, slots, tasks = guesses.shape[2], _blocks(slots), min(_TASKS, len(parts))
    grad_parts, grad_slots = empty(*parts.shape), empty(tasks, *slots.shape).zero_()
    arrays = (_blocks(grad[:, None]), parts.contiguous(), slots, _blocks(guesses))
    scratch = [(parts.shape[2], _PART, LANES)]
    launch(_mass_gradients, tasks, *arrays, grad_parts, grad_slots, scratch=scratch)
    return grad_parts, _unblocked(grad_slots.sum(0), count)


def _blocks(x: Tensor) -> Tensor:
    """[A, K, N] to [A, blocks, K, 16]."""
    return F.pad(x, (0, -x.shape[2] % LANES)).unflatten(2, (-1, LANES)).transpose(1, 2).contiguous()


def _unblocked(x: Tensor, count: int) -> Tensor:
    x = x.transpose(1, 2).flatten(2)[..., :count]
    return x.clone(memory_format=torch.contiguous_format)


@piece
def _expect(slot: Pointer, guess: Pointer) -> tuple[Vector, Vector, Vector, Vector]:
    """Where a part should be, and its direction times the concentration."""
    cos, sin, scale = load(guess, 2), load(guess, 3), load(guess, 4)
    x = fma(scale, cos * load(slot, 0) - sin * load(slot, 1), load(guess, 0))
    y = fma(scale, sin * load(slot, 0) + cos * load(slot, 1), load(guess, 1))
    u, v = load(slot, 2), load(slot, 3)
    return x, y, cos * u - sin * v, sin * u + cos * v


@piece
def _agree(
    part: Pointer, x: Vector, y: Vector, u: Vector, v: Vector, precision: Vector, offset: Vector
) -> tuple[Vector, Vector, Vector]:
    """How well a part meets what is expected of it, and how far it is from there."""
    dx, dy = part[1] - x, part[2] - y
    aligned = fma(u, part[3], fma(v, part[4], offset))
    return exp(aligned - precision * fma(dx, dx, dy * dy)), dx, dy


@piece
def _add(sums: Pointer, index: int, a: Vector, b: Vector) -> None:
    store(sums, index, fma(a, b, load(sums, index)))


@kernel
def _tally(
    queue: int,
    parts: np.ndarray,
    slots: np.ndarray,
    guesses: np.ndarray,
    out: np.ndarray,
    focus: float,
) -> None:
    for sample in claim(queue):
        for block in range(guesses.shape[1]):
            sums, moments = at(out, sample, block), registers(_MOMENTS)
            fill(sums, SUMS, 0.0)
            for kind in range(len(slots)):
                slot = at(slots, kind, block)
                x, y, u, v = _expect(slot, at(guesses, sample, block))
                precision, offset = load(slot, 4), load(slot, 5)
                focused = precision * focus
                fill(moments, _MOMENTS, 0.0)
                for region in range(parts.shape[2]):
                    part = at(parts, sample, kind, region)
                    weight = _agree(part, x, y, u, v, focused, offset)[0] * part[0]
                    store(moments, 0, load(moments, 0) + weight)
                    for entry in range(1, _PART):
                        _add(moments, entry, weight, part[entry])
                    _add(moments, _PART, weight, part[1] * part[1] + part[2] * part[2])
                _add_type(sums, moments, slot)


@piece
def _add_type(sums: Pointer, moments: Pointer, slot: Pointer) -> None:
    qx, qy, u, v = load(slot, 0), load(slot, 1), load(slot, 2), load(slot, 3)
    precision = load(slot, 4)
    weight = precision * load(moments, 0)
    px, py = precision * load(moments, 1), precision * load(moments, 2)
    terms = (
        *(load(moments, 0), weight, px, py, weight * qx, weight * qy),
        *(
            px * qx + py * qy,
            py * qx - px * qy,
        ),
        *(precision * load(moments, 5), weight * (qx * qx + qy * qy)),
        *(load(moments, 3) * u + load(moments, 4) * v, load(moments, 4) * u - load(moments, 3) * v),
    )
    for entry in range(SUMS):
        store(sums, entry, load(sums, entry) + terms[entry])


@kernel
def _mass_gradients(
    queue: int,
    grad: np.ndarray,
    parts: np.ndarray,
    slots: np.ndarray,
    guesses: np.ndarray,
    grad_parts: np.ndarray,
    grad_slots: np.ndarray,
    room: np.ndarray,
) -> None:
    """Each task has its own `grad_slots`, so that no two threads add to the same gradient."""
    (samples, types, regions, _), tasks = parts.shape, len(grad_slots)
    for task in claim(queue):
        for sample in range(task, samples, tasks):
            for kind in range(types):
                fill(at(room, 0), regions * _PART, 0.0)
                for block in range(guesses.shape[1]):
                    _push_back(
                        load(at(grad, sample, block), 0),
                        at(parts, sample, kind),
                        regions,
                        at(slots, kind, block),
                        at(guesses, sample, block),
                        at(room, 0),
                        at(grad_slots, task, kind, block),
                    )
                out = at(grad_parts, sample, kind)
                for entry in range(regions * _PART):
                    out[entry] = total(load(at(room, 0), entry))


@piece
def _push_back(
    grad: Vector,
    parts: Pointer,
    regions: int,
    slot: Pointer,
    guess: Pointer,
    grad_parts: Pointer,
    grad_slot: Pointer,
) -> None:
    x, y, u, v = _expect(slot, guess)
    precision, offset, found = load(slot, 4), load(slot, 5), registers(_SLOT)
    fill(found, _SLOT, 0.0)
    for region in range(regions):
        part, out = parts + region * _PART, grad_parts + region * _PART * LANES
        agreement, dx, dy = _agree(part, x, y, u, v, precision, offset)
        weight = grad * agreement * part[0]
        pull = weight * precision * -2.0
        _add(out, 0, grad, agreement)
        _add(out, 1, pull, dx)
        _add(out, 2, pull, dy)
        _add(out, 3, weight, u)
        _add(out, 4, weight, v)
        _add(found, 0, pull, dx)
        _add(found, 1, pull, dy)
        _add(found, 2, weight, part[3])
        _add(found, 3, weight, part[4])
        _add(found, 4, weight, fma(dx, dx, dy * dy))
        store(found, 5, load(found, 5) + weight)
    # The place and the direction are turned back into the whole's frame.
    cos, sin = load(guess, 2), load(guess, 3)
    for entry, factor in ((0, load(guess, 4) * -1.0), (2, broadcast(1.0))):
        a, b = load(found, entry), load(found, entry + 1)
        _add(grad_slot, entry, factor, cos * a + sin * b)
        _add(grad_slot, entry + 1, factor, cos * b - sin * a)
    _add(grad_slot, 4, load(found, 4), -1.0)
    _add(grad_slot, 5, load(found, 5), 1.0)
