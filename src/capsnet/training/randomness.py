"""Chance that depends only on the seed and the step, so that a checkpoint need not store it."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch


class Stream(IntEnum):
    """Independent sources of chance. Models with one seed and recipe see the same batches."""

    WEIGHTS = 0
    ORDER = 1
    AUGMENTATION = 2
    DROPOUT = 3


def derive_seed(seed: int, stream: Stream, epoch: int = 0, position: int = 0) -> int:
    return int(np.random.SeedSequence([seed, stream, epoch, position]).generate_state(1)[0])


def seed_torch(device: torch.device, seed: int) -> None:
    """`torch.manual_seed` would also reseed devices that this run does not use."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def own_random_state(device: torch.device) -> Iterator[None]:
    """Leaves the caller's generators as they were."""
    if device.type == "cpu":
        with torch.random.fork_rng(devices=[]):
            yield
        return
    index = torch.accelerator.current_device_index() if device.index is None else device.index
    # Seeding goes to the current device, so the run's own must be that.
    with (
        torch.accelerator.device_index(index),
        torch.random.fork_rng([index], device_type=device.type),
    ):
        yield
