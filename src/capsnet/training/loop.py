"""The training loop."""

import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsnet.errors import CapsnetError
from capsnet.messages import say, warn
from capsnet.models import Recipe, build_model
from capsnet.training.heap import keeping_freed_memory
from capsnet.training.interrupts import deferred_interrupts
from capsnet.training.meter import MemoryMeter
from capsnet.training.plan import Plan
from capsnet.training.progress import Progress
from capsnet.training.randomness import Stream, derive_seed, own_random_state, seed_torch
from capsnet.training.state import State, Tally
from capsnet.training.step import Stepper, stepping
from capsnet.training.task import Task
from capsnet.training.team import RESUMES

SETTLING_STEPS = 100
"""Capsules start short and normalisation starts off, so health means little before this."""


def run_loop(plan: Plan, task: Task, folder: Path, quiet: bool) -> State:
    """Train to the last step, from the newest checkpoint in `folder` if there is one."""
    with own_random_state(plan.device), torch.enable_grad(), MemoryMeter(plan.device) as meter:
        state = _start(plan, folder, quiet)
        record, unread = state.record, []
        progress = Progress(plan.config.name, record.step, plan.steps, quiet)
        with (
            stepping(state, plan, task) as stepper,
            keeping_freed_memory(),
            progress.shown(),
            deferred_interrupts(RESUMES) as interrupted,
        ):
            for epoch, position, indices in _batches(plan, record.step):
                ends_epoch = position + 1 == plan.steps_per_epoch
                with record.tally.timing("seconds"):
                    with record.tally.timing("data_seconds"):
                        seed = derive_seed(plan.seed, Stream.AUGMENTATION, epoch, position)
                        batch = stepper.prepare(indices, torch.Generator().manual_seed(seed))
                    seed = derive_seed(plan.seed, Stream.DROPOUT, epoch, position)
                    seed_torch(plan.device, seed + plan.team.rank)
                    unread.append((_take_step(state, plan, stepper, batch), len(indices)))
                    if len(unread) < stepper.steps_between_reads and not ends_epoch:
                        continue
                    loss, unread = _read_losses(state, plan, unread), []
                if ends_epoch:
                    _end_epoch(state, plan, task, epoch)
                record.peak_memory_mb = max(record.peak_memory_mb, meter.peak_mb)
                progress.update(record.step, _status(plan, epoch, loss, record.history))
                _save_if_due(state, plan, interrupted.is_set())
    return state


def learning_rate(recipe: Recipe, step: int, steps: int) -> float:
    """Up over the warm-up, then down, to reach zero just after the last step."""
    rising = math.ceil(recipe.warmup * steps)
    share = (step + 1) / rising if step < rising else (steps - step) / (steps - rising)
    return recipe.learning_rate * share


def _start(plan: Plan, folder: Path, quiet: bool) -> State:
    seed_torch(plan.device, derive_seed(plan.seed, Stream.WEIGHTS))
    state = State(build_model(plan.config).to(plan.device), plan.recipe, folder)
    resumes = plan.team.leads and state.restore()
    if resumes and not quiet:
        say(f"Resuming {folder} from step {state.record.step:,} of {plan.steps:,}.")
    elif not resumes and plan.team.leads:
        state.model.initialise()
    state.follow_leader(plan.team)
    return state


def _batches(plan: Plan, done: int) -> Iterator[tuple[int, int, np.ndarray]]:
    """The epoch from 1, the position in it and the samples, for each step after `done`."""
    finished, skip = divmod(done, plan.steps_per_epoch)
    for epoch in range(finished + 1, plan.recipe.epochs + 1):
        order = np.random.default_rng(derive_seed(plan.seed, Stream.ORDER, epoch))
        batches = np.array_split(order.permutation(plan.split.train), plan.steps_per_epoch)
        for position in range(skip, len(batches)):
            yield epoch, position, batches[position]
        skip = 0


def _take_step(state: State, plan: Plan, stepper: Stepper, batch: Any) -> Tensor:
    if not state.model.training:
        state.model.train()
    step = state.record.step
    rate = learning_rate(plan.recipe, step, plan.steps)
    loss = stepper.take(batch, rate, progress=step / max(plan.steps - 1, 1))
    state.record.step += 1
    return loss


def _read_losses(state: State, plan: Plan, unread: list[tuple[Tensor, int]]) -> float:
    """Wait for the steps whose losses and batch sizes are `unread`, and return the last loss."""
    own, sizes = zip(*unread, strict=True)
    losses = [each / plan.team.size for each in plan.team.total(*torch.stack(own).tolist())]
    for loss, size in zip(losses, sizes, strict=True):
        _require_finite(math.isfinite(loss), state, plan)
        state.record.tally.loss += loss * size / len(plan.split.train)
    return losses[-1]


def _save_if_due(state: State, plan: Plan, interrupted: bool) -> None:
    """Ctrl-C in any process stops them all after the same step."""
    team = plan.team
    stopping, due = team.total(interrupted, team.leads and time.monotonic() >= state.next_save)
    if stopping or due:
        with state.record.tally.timing("seconds"):
            if team.leads:
                _require_finite(state.is_finite(), state, plan)
                state.save()
            team.wait()
    if stopping:
        raise KeyboardInterrupt(f"Saved in {state.folder}. {RESUMES}")


def _end_epoch(state: State, plan: Plan, task: Task, epoch: int) -> None:
    record = state.record
    with record.tally.timing("seconds"):
        validation = task.validate(state.model, plan)
        _require_finite(math.isfinite(validation.loss), state, plan)
        state.keep_if_best(epoch, validation.errors)
    figures = {"loss": validation.loss, **validation.summary}
    row = {f"val_{name}": value for name, value in figures.items()}
    record.history.append({"epoch": epoch, **vars(record.tally), **row})
    record.tally = Tally()
    settled = max(SETTLING_STEPS, plan.recipe.warmup * plan.steps) < record.step < plan.steps
    # At a high learning rate, a healthy model can look lost for one epoch.
    if validation.warnings and record.ailing and settled and not record.warned:
        warn(f"After epoch {epoch}: {' '.join(validation.warnings)}")
        record.warned = True
    record.ailing = bool(validation.warnings)


def _require_finite(finite: bool, state: State, plan: Plan) -> None:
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
