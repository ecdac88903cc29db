"""One step of training, on any device and in any number of processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from capsnet.models import Model
from capsnet.training.graphs import Replayer
from capsnet.training.memory import spare_memory
from capsnet.training.parallel import in_parallel
from capsnet.training.plan import Plan
from capsnet.training.state import State
from capsnet.training.task import Task


class Objective(nn.Module):
    """A batch's loss as one module, because a task may call its model more than once."""

    def __init__(self, model: Model, plan: Plan, task: Task) -> None:
        super().__init__()
        self.model, self.plan, self.task = model, plan, task

    def forward(self, batch: Any, progress: Any) -> Tensor:
        with self.plan.autocast():
            out = self.task.forward(self.model, batch)
        return self.task.loss(self.model, out, batch, progress)


class Stepper:
    """Takes each step at once."""

    steps_between_reads = 1

    def __init__(self, objective: nn.Module, state: State, plan: Plan, task: Task) -> None:
        self.objective, self.optimiser = objective, state.optimiser
        self.plan, self.task = plan, task
        self.weight = 1.0
        """Of this process's part of the batch, which may have one sample more than another's."""

    def prepare(self, indices: np.ndarray, generator: torch.Generator) -> Any:
        """This process's part of the batch `indices`, for `take`."""
        drawn = self._draw(indices, generator)
        return self.task.assemble(*(each.to(self.plan.device) for each in drawn))

    def take(self, batch: Any, rate: float, progress: float) -> Tensor:
        """Update the weights. The mean over the processes of what it returns is the loss."""
        return self._update(batch, self._rates(rate), progress)

    def _draw(self, indices: np.ndarray, generator: torch.Generator) -> list[Tensor]:
        team = self.plan.team
        self.weight = team.size * len(indices[team.share]) / len(indices)
        return self.task.draw(indices, generator, team.share)

    def _rates(self, rate: float) -> list[float]:
        return [group["factor"] * rate for group in self.optimiser.param_groups]

    def _update(self, batch: Any, rates: Any, progress: Any) -> Tensor:
        for group, rate in zip(self.optimiser.param_groups, rates, strict=True):
            group["lr"] = rate
        try:
            loss = self.objective(batch, progress)
            if self.weight != 1:
                loss = loss * self.weight
            loss.backward()
            self.optimiser.step()
        finally:
            self.optimiser.zero_grad()
        return loss.detach()


class QueueingStepper(Stepper):
    """Only queues each step on the GPU. The host sends numbers, and waits for nothing."""

    steps_between_reads = 16

    def __init__(
        self, objective: nn.Module, state: State, plan: Plan, task: Task, capture: bool
    ) -> None:
        super().__init__(objective, state, plan, task)
        self.replayer = Replayer(self._on_device, plan.device, capture)

    def prepare(self, indices: np.ndarray, generator: torch.Generator) -> list[Tensor]:
        return self._draw(indices, generator)

    def take(self, batch: list[Tensor], rate: float, progress: float) -> Tensor:
        schedule = torch.tensor([progress, *self._rates(rate)], dtype=torch.float32)
        return self.replayer([schedule, *batch])

    def _on_device(self, schedule: Tensor, *drawn: Tensor) -> Tensor:
        # The fused optimiser is the same either way, but it warns or raises on a mismatch.
        capturing = schedule.is_cuda and torch.cuda.is_current_stream_capturing()
        for group in self.optimiser.param_groups:
            group["capturable"] = capturing
        progress, *rates = schedule.unbind()
        return self._update(self.task.assemble(*drawn), rates, progress)


@contextmanager
def stepping(state: State, plan: Plan, task: Task) -> Iterator[Stepper]:
    """The stepper that suits the plan's device."""
    spare = spare_memory(plan) if plan.queues_steps else 0
    task.settle(plan.device, room=spare // 2)
    with in_parallel(Objective(state.model, plan, task), plan.team, plan.device) as objective:
        if not plan.queues_steps:
            yield Stepper(objective, state, plan, task)
            return
        # A graph would freeze the weight of this process's part, which changes with the batch.
        capture = plan.team.size == 1 and spare > 0
        stepper = QueueingStepper(objective, state, plan, task, capture)
        try:
            yield stepper
        finally:
            # The two refer to each other, and the next run should find the device's memory free.
            del stepper.replayer
