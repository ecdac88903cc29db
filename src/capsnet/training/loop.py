"""The training loop."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
import torch

from capsnet.errors import CapsnetError
from capsnet.models import Recipe, build_model
from capsnet.training.interrupts import deferred_interrupts
from capsnet.training.memory import MemoryMeter
from capsnet.training.plan import Plan
from capsnet.training.progress import Progress, say, warn
from capsnet.training.state import State, Tally
from capsnet.training.tasks import Batch, Task
from capsnet.training.validation import validate

SETTLING_STEPS = 100
"""Capsules start short and normalisation starts off, so health means little before this."""


class Stream(IntEnum):
    """Independent sources of chance. Models with one seed see the same batches."""

    WEIGHTS = 0
    ORDER = 1
    AUGMENTATION = 2
    DROPOUT = 3


def run_loop(plan: Plan, task: Task, folder: Path, quiet: bool) -> State:
    """Train to the last step, from the newest checkpoint in `folder` if there is one."""
    with _own_random_state(plan.device), MemoryMeter(plan.device) as meter:
        state = _start(plan, folder, quiet)
        record, warned = state.record, False
        progress = Progress(plan.config.name, record.step, plan.steps, quiet)
        with progress.shown(), deferred_interrupts() as interrupted:
            clock = time.perf_counter()
            for epoch, position, indices in _batches(plan, record.step):
                started = time.perf_counter()
                draws = torch.Generator().manual_seed(
                    _seed(plan, Stream.AUGMENTATION, epoch, position)
                )
                batch = task.batch(indices, plan.device, draws)
                record.tally.data_seconds += time.perf_counter() - started

                _seed_torch(plan.device, _seed(plan, Stream.DROPOUT, epoch, position))
                loss = _take_step(state, plan, task, batch)
                _require(math.isfinite(loss), state, plan)
                record.step += 1
                record.tally.loss += loss * len(indices) / len(plan.split.train)

                validation = None
                if position + 1 == plan.steps_per_epoch:
                    validation = validate(state.model, task, plan)
                    _require(math.isfinite(validation.loss), state, plan)
                    state.keep_if_best(epoch, validation.errors)
                record.tally.seconds -= clock - (clock := time.perf_counter())
                record.peak_memory_mb = max(record.peak_memory_mb, meter.peak_mb)

                if validation is not None:
                    summary = task.summary(validation.logits, plan.split.val)
                    figures = {"loss": validation.loss, **summary}
                    row = {f"val_{name}": value for name, value in figures.items()}
                    record.history.append({"epoch": epoch, **vars(record.tally), **row})
                    record.tally = Tally()
                    settled = max(SETTLING_STEPS, plan.recipe.warmup * plan.steps)
                    if validation.warnings and not warned and settled < record.step < plan.steps:
                        warn(f"After epoch {epoch}: {' '.join(validation.warnings)}")
                        warned = True

                progress.update(record.step, _status(plan, epoch, loss, record.history))
                stopping = interrupted.is_set()
                if stopping or time.monotonic() >= state.next_save:
                    _require(state.is_finite(), state, plan)
                    state.save()
                if stopping:
                    raise KeyboardInterrupt(f"Saved in {folder}. The same command resumes.")
    return state


def learning_rate(recipe: Recipe, step: int, steps: int) -> float:
    """Up over the warm-up, then down, to reach zero just after the last step."""
    rising = math.ceil(recipe.warmup * steps)
    share = (step + 1) / rising if step < rising else (steps - step) / (steps - rising)
    return recipe.learning_rate * share


def _start(plan: Plan, folder: Path, quiet: bool) -> State:
    _seed_torch(plan.device, _seed(plan, Stream.WEIGHTS))
    state = State(build_model(plan.config).to(plan.device), plan.recipe, folder)
    if not state.restore():
        state.model.initialise()
    elif not quiet:
        say(f"Resuming {folder} from step {state.record.step:,} of {plan.steps:,}.")
    return state


def _batches(plan: Plan, done: int) -> Iterator[tuple[int, int, np.ndarray]]:
    """The epoch from 1, the position in it and the samples, for each step after `done`."""
    finished, skip = divmod(done, plan.steps_per_epoch)
    for epoch in range(finished + 1, plan.recipe.epochs + 1):
        order = np.random.default_rng(_seed(plan, Stream.ORDER, epoch))
        batches = np.array_split(order.permutation(plan.split.train), plan.steps_per_epoch)
        for position in range(skip, len(batches)):
            yield epoch, position, batches[position]
        skip = 0


def _take_step(state: State, plan: Plan, task: Task, batch: Batch) -> float:
    model, optimiser, step = state.model, state.optimiser, state.record.step
    if not model.training:
        model.train()
    for group in optimiser.param_groups:
        group["lr"] = group["factor"] * learning_rate(plan.recipe, step, plan.steps)
    with plan.autocast():
        out = task.forward(model, batch)
    loss = task.loss(model, out, batch, progress=step / max(plan.steps - 1, 1))
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()
    return loss.item()


def _require(finite: bool, state: State, plan: Plan) -> None:
    if not finite:
        kept = f" The last good checkpoint, {state.last_good}, is intact." * bool(state.last_good)
        raise CapsnetError(
            f"Training stopped at step {state.record.step:,} of {plan.steps:,}: the loss or the "
            f"weights are no longer finite.{kept} Train again with a --learning-rate below "
            f"{plan.recipe.learning_rate:g}, and look for extreme values in the inputs."
        )


def _status(plan: Plan, epoch: int, loss: float, history: list[dict[str, Any]]) -> str:
    status = f"epoch {epoch}/{plan.recipe.epochs}  loss {loss:.4f}"
    for row in history[-1:]:
        name, value = list(row.items())[-1]
        status += f"  {name.replace('_', ' ')} {value:.4g}"
    return status


def _seed(plan: Plan, stream: Stream, epoch: int = 0, position: int = 0) -> int:
    return int(np.random.SeedSequence([plan.seed, stream, epoch, position]).generate_state(1)[0])


def _seed_torch(device: torch.device, seed: int) -> None:
    """`torch.manual_seed` would also reseed devices that this run does not use."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def _own_random_state(device: torch.device) -> Iterator[None]:
    if device.type == "cpu":
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            yield
    else:
        index = device.index or 0
        with (
            torch.accelerator.device_index(index),
            torch.random.fork_rng([index], device_type=device.type),
            torch.enable_grad(),
        ):
            yield
