"""Saying in plain words why a model does not learn."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from capsnet.data import Dataset
from capsnet.routing import Capsules, Routing
from capsnet.training.team import Team

STILL = 0.01
"""A capsule is dead if its activation has a mean and a standard deviation under this."""
SATURATED = 0.95
MOST = 0.9
FAULTS = {
    "dead": "they stay near 0 for every validation sample. If the run was short, train for more "
    "--epochs; otherwise lower --learning-rate to a tenth.",
    "saturated": "they stay near 1 for every validation sample. Lower --learning-rate to a tenth, "
    "and look for extreme values in the inputs.",
}


@dataclass
class Layer:
    """Sums of each capsule's activation over the samples seen."""

    samples: int = 0
    total: Any = 0.0
    squares: Any = 0.0

    def add(self, samples: int, total: Tensor, squares: Tensor) -> None:
        self.samples += samples
        self.total += total
        self.squares += squares

    def stuck(self) -> dict[str, Tensor]:
        """Which capsules are dead, and which saturated."""
        mean = self.total / self.samples
        still = self.squares / self.samples - mean.square() < STILL**2
        return {"dead": still & (mean < STILL), "saturated": still & (mean > SATURATED)}


class CapsuleWatch:
    """While entered, gathers a `Layer` for each module that returns capsules, in their order."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.layers: dict[str, Layer] = {}
        self.latest: Tensor | None = None

    def __enter__(self) -> dict[str, Layer]:
        self.hooks = [
            module.register_forward_hook(partial(self._record, name))
            for name, module in self.model.named_modules()
            if not isinstance(module, Routing)
        ]
        return self.layers

    def __exit__(self, *error: object) -> None:
        for hook in self.hooks:
            hook.remove()

    def _record(self, name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        # A block that only hands on its last layer's capsules is not another layer.
        if isinstance(output, Capsules) and output.activations is not self.latest:
            self.latest = output.activations
            activations = output.activations.flatten(1).float()
            # Nor is a last layer whose capsules its block only rescales.
            for inner in list(self.layers)[-1:]:
                same = self.layers[inner].total.shape == activations.shape[1:]
                if same and inner.startswith(f"{name}."):
                    del self.layers[inner]
            layer = self.layers.setdefault(name, Layer())
            layer.add(len(activations), activations.sum(0), activations.square().sum(0))


def pooled(layers: dict[str, Layer], team: Team) -> dict[str, Layer]:
    """The sums over what all the processes saw, on the CPU."""
    own = {name: [x.samples, x.total.tolist(), x.squares.tolist()] for name, x in layers.items()}
    whole: dict[str, Layer] = {}
    for part in team.gather(own):
        for name, (samples, total, squares) in part.items():
            whole.setdefault(name, Layer()).add(samples, torch.tensor(total), torch.tensor(squares))
    return whole


def diagnose(
    layers: dict[str, Layer],
    logits: Tensor,
    dataset: Dataset,
    samples: np.ndarray,
    errors: Callable[[Tensor, np.ndarray], np.ndarray],
) -> list[str]:
    """What is wrong with a model that gave `logits` for the validation `samples`."""
    targets = dataset.y[samples]
    if len(np.unique(targets, axis=0)) < 2:
        return []
    usual = logits.median(0).values.expand_as(logits)
    # Models that work often leave many inner capsules idle, so those count only if it fails.
    failing = errors(logits, samples).mean() > MOST * errors(usual, samples).mean()
    found = []
    for name, layer in layers.items():
        for fault, stuck in layer.stuck().items():
            if failing and stuck.float().mean() >= MOST:
                which = f"{int(stuck.sum()):,} of the {len(stuck):,} capsules"
            elif name == list(layers)[-1] and (labels := _stuck_classes(stuck, dataset, targets)):
                which = f"The class capsules for {', '.join(labels[:5])}"
                which += f" and {len(labels) - 5} more" if len(labels) > 5 else ""
            else:
                continue
            found.append(f"{which} in layer '{name}' are {fault}: {FAULTS[fault]}")
    one_label = targets.ndim == 1 and len(logits.argmax(1).unique()) == 1
    if failing and (one_label or logits.std(0).max() < STILL):
        where = f"of layer '{list(layers)[-1]}' " if layers else ""
        found.append(
            f"The output {where}ignores the input, or nearly: every validation sample gets the "
            "same answer. Check that the inputs differ and match their labels, then train for "
            "more --epochs or lower --learning-rate."
        )
    return found


def _stuck_classes(stuck: Tensor, dataset: Dataset, targets: np.ndarray) -> list[str]:
    """The labels of `stuck` class capsules that the validation samples should have moved."""
    labels = dataset.labels
    if dataset.task == "regression" or len(stuck) != len(labels):
        return []
    counts = np.bincount(targets, minlength=len(labels)) if targets.ndim == 1 else targets.sum(0)
    # A sound capsule for a rarer class than this could have a deviation under STILL.
    enough = max(3, len(targets) / 500)
    varies = torch.from_numpy(np.minimum(counts, len(targets) - counts) >= enough)
    return [repr(labels[index]) for index in (stuck & varies).nonzero()]
