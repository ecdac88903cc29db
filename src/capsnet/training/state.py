"""All that changes during training, and its checkpoints."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsnet.errors import CapsnetError
from capsnet.inference.tensor_file import DamagedFile, read_tensors, write_tensors
from capsnet.messages import warn
from capsnet.models import Model, Recipe
from capsnet.training.team import Team

CHECKPOINTS = "checkpoint-*.safetensors"
MIN_CHECKPOINT_SECONDS = 3.0
CHECKPOINT_SHARE = 0.01
"""How much of the time may go to writing checkpoints."""
CLEARLY_BETTER = 3.0
"""Standard errors. More than the usual two, because the best of many epochs is partly luck."""


@dataclass
class Tally:
    """Sums over the epoch in progress."""

    loss: float = 0.0
    seconds: float = 0.0
    data_seconds: float = 0.0

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        vars(self)[name] += time.perf_counter() - started


@dataclass
class Record:
    step: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    best_epoch: int = 0
    best_errors: list[float] = field(default_factory=list)
    """Of each validation sample."""
    peak_memory_mb: float = 0.0
    ailing: bool = False
    """Whether the last validation found a fault."""
    warned: bool = False


def create_optimiser(model: Model, recipe: Recipe) -> torch.optim.AdamW:
    groups = [
        {"params": chosen, "factor": factor, "weight_decay": recipe.weight_decay * decays}
        for parameters, factor in model.parameter_groups()
        for decays in (True, False)
        if (chosen := [each for each in parameters if (each.ndim > 1) == decays])
    ]
    return torch.optim.AdamW(groups, betas=recipe.betas, fused=True)


class State:
    """A model in training. Its two newest checkpoints are kept in `folder`."""

    def __init__(self, model: Model, recipe: Recipe, folder: Path) -> None:
        self.model, self.folder = model, folder
        self.optimiser = create_optimiser(model, recipe)
        self.record = Record()
        self.best_weights: dict[str, Tensor] = {}
        self.last_good: Path | None = None
        self.next_save = time.monotonic() + MIN_CHECKPOINT_SECONDS

    def keep_if_best(self, epoch: int, errors: np.ndarray) -> None:
        if not self.record.best_errors or errors.mean() < np.mean(self.record.best_errors):
            self.record.best_epoch, self.record.best_errors = epoch, errors.tolist()
            weights = self.model.state_dict().items()
            self.best_weights = {name: tensor.to("cpu", copy=True) for name, tensor in weights}

    def best_is_clearly_better(self, errors: np.ndarray) -> bool:
        """A paired test of the best epoch against validation `errors` of the present weights."""
        gains = errors - self.record.best_errors
        return bool(gains.sum() > CLEARLY_BETTER * np.sqrt(np.square(gains).sum()))

    def is_finite(self) -> bool:
        return all(tensor.isfinite().all() for tensor in self.model.state_dict().values())

    def save(self) -> None:
        started = time.monotonic()
        path = self.folder / CHECKPOINTS.replace("*", f"{self.record.step:09}")
        write_tensors(path, "checkpoint", self._tensors(), record=asdict(self.record))
        remove_checkpoints(self.folder, but={path, self.last_good})
        self.last_good = path
        cost = time.monotonic() - started
        self.next_save = time.monotonic() + max(MIN_CHECKPOINT_SECONDS, cost / CHECKPOINT_SHARE)

    def restore(self) -> bool:
        """Take up the newest sound checkpoint, if the folder has any."""
        paths = sorted(self.folder.glob(CHECKPOINTS), reverse=True)
        for path in paths:
            try:
                tensors, header = read_tensors(path, "checkpoint")
            except DamagedFile as error:
                if path == paths[-1]:
                    raise CapsnetError(
                        f"The checkpoint {path} is damaged, and there is no sound one before it. "
                        f"Restore it from a copy, or delete {self.folder / CHECKPOINTS} to train "
                        "from the start."
                    ) from error
                warn(f"The checkpoint {path} is damaged. Resuming from the one before it.")
                continue
            self._take(tensors, header["record"])
            self.last_good = path
            return True
        return False

    def follow_leader(self, team: Team) -> None:
        """Take up the leader's state, so that no other process need see the folder."""
        if team.size > 1:
            record = team.from_leader(asdict(self.record))
            tensors = team.gather_tensors(self._tensors() if team.leads else {})[0]
            if not team.leads:
                self._take(tensors, record)

    def _tensors(self) -> dict[str, Tensor]:
        tensors = {f"model/{name}": each for name, each in self.model.state_dict().items()}
        tensors |= {f"best/{name}": each for name, each in self.best_weights.items()}
        for name, parameter in self.model.named_parameters():
            moments = self.optimiser.state.get(parameter, {})
            tensors |= {f"{key}/{name}": each for key, each in moments.items()}
        return tensors

    def _take(self, tensors: dict[str, Tensor], record: dict[str, Any]) -> None:
        def part(prefix: str) -> dict[str, Tensor]:
            names = (name for name in tensors if name.startswith(prefix))
            return {name.removeprefix(prefix): tensors[name] for name in names}

        self.record = replace(Record(**record), tally=Tally(**record["tally"]))
        self.model.load_state_dict(part("model/"))
        self.best_weights = {name: tensor.clone() for name, tensor in part("best/").items()}
        parameters = dict(self.model.named_parameters())
        for name, step in part("step/").items():
            parameter = parameters[name]
            # The fused optimiser needs its moments in the memory layout of their parameter.
            self.optimiser.state[parameter] = {
                key: torch.empty_like(parameter).copy_(tensors[f"{key}/{name}"])
                for key in ("exp_avg", "exp_avg_sq")
            } | {"step": step.to(parameter.device, copy=True)}


def remove_checkpoints(folder: Path, but: set[Path | None] | None = None) -> None:
    for path in set(folder.glob(CHECKPOINTS)) - (but or set()):
        path.unlink()
