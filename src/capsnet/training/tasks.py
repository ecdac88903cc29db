"""The tasks that have labels or targets."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsnet.data import Dataset, Scaling
from capsnet.data.augment import apply_changes, draw_changes
from capsnet.data.storage import read_rows, spans
from capsnet.inference import Calibration, Predictions, Predictor
from capsnet.models import Model, Output, Recipe, create_loss
from capsnet.training.calibration import calibrate_classes, calibrate_labels
from capsnet.training.health import CapsuleWatch, diagnose, pooled
from capsnet.training.metrics import score
from capsnet.training.plan import Plan
from capsnet.training.task import Metrics, Task, Validation

TOLERATED_IMBALANCE = 3
"""A class is weighted up until it counts at least a third as much as the commonest."""
MAX_WEIGHT = 50
SETTLING_BATCHES = 32


class Batch(NamedTuple):
    x: Tensor
    """Ready for the model."""
    y: Tensor


class LabelledTask(Task):
    """Its subclasses weigh, judge and decode answers. Statistics come from the samples `train`."""

    def __init__(self, dataset: Dataset, train: np.ndarray, recipe: Recipe) -> None:
        self.dataset, self.augmentation = dataset, recipe.augmentation
        self.scaling = Scaling.fit(dataset, train, recipe.scaling)
        self.weights = torch.ones(len(dataset.labels), dtype=torch.float64)
        self.study(dataset.y[train])
        self.settle(torch.device("cpu"), room=0)

    def study(self, targets: np.ndarray) -> None:
        """Take what the task needs from the training split's targets."""
        raise NotImplementedError

    def settle(self, device: torch.device, room: int) -> None:
        self.scale, self.loss_weights = self.scaling.on(device), self.weights.float().to(device)
        self.resident: list[Tensor] = []
        x, y = self._stored(np.arange(1))
        if (x.nbytes + y.nbytes) * len(self.dataset) <= room:
            rows = np.arange(len(self.dataset))
            self.resident = [e.new_empty(len(rows), *e.shape[1:], device=device) for e in (x, y)]
            for span in spans(len(rows), x.shape[1:]):
                for whole, part in zip(self.resident, self._stored(rows[span]), strict=True):
                    whole[span] = part

    def draw(
        self, indices: np.ndarray, generator: torch.Generator | None, share: slice = slice(None)
    ) -> list[Tensor]:
        changes, rows = torch.empty(len(indices), 0), np.array(indices[share], np.int64)
        if generator is not None:
            shape = (len(indices), *self.dataset.x.shape[1:])
            changes = draw_changes(shape, self.augmentation, generator)
        samples = [torch.from_numpy(rows)] if self.resident else self._stored(rows)
        return [changes[share].contiguous(), *samples]

    def assemble(self, *drawn: Tensor) -> Batch:
        changes, *samples = drawn
        x, y = [each[samples[0]] for each in self.resident] or samples
        x = self.dataset.decoding.normalise(x.float())
        if changes.shape[1]:
            x = apply_changes(x, self.augmentation, changes)
        return Batch(self.scale(self.dataset.decoding.crop(x)), y)

    def _stored(self, rows: np.ndarray) -> list[Tensor]:
        """Samples and targets. Bytes stay bytes, which take a quarter of the room."""
        x = read_rows(self.dataset.x, rows)
        x = x if x.dtype == np.uint8 else x.astype(np.float32, copy=False)
        return [torch.from_numpy(x), self.targets(rows)]

    def targets(self, indices: np.ndarray) -> Tensor:
        return torch.from_numpy(self.dataset.y[indices])

    def forward(self, model: Model, batch: Batch) -> Output:
        """The model sees the labels only in training, to pick the capsule that it draws."""
        return model(batch.x, batch.y if model.training else None)

    def loss(self, model: Model, out: Output, batch: Batch, progress: Any) -> Tensor:
        return create_loss(model, self.loss_weights)(out, batch.x, batch.y, progress)

    @torch.no_grad()
    def validate(self, model: Model, plan: Plan) -> Validation:
        def answer(indices: np.ndarray) -> dict[str, Tensor]:
            batch = self.batch(indices, plan.device)
            out = self.forward(model, batch)
            loss = self.loss(model, out, batch, progress=1.0)
            # A CNN's scores are its logits, and safetensors packs no tensor twice.
            return {"loss": loss, "scores": out.scores.clone(), "logits": out.logits}

        model.eval()
        samples = plan.split.val
        batches = np.array_split(samples, math.ceil(len(samples) / plan.recipe.batch_size))
        with CapsuleWatch(model) as layers:
            parts = plan.team.map(answer, batches)
        total = sum(part["loss"].item() * len(part["logits"]) for part in parts)
        scores, logits = (torch.cat([p[name] for p in parts]) for name in ("scores", "logits"))
        return Validation(
            total / len(samples),
            self.errors(logits, samples),
            self.summary(logits, samples),
            diagnose(pooled(layers, plan.team), logits, self.dataset, samples, self.errors),
            Output(scores, logits),
        )

    def ship(self, model: Model, validation: Validation, plan: Plan) -> Predictor:
        samples = np.random.default_rng(0).permutation(plan.split.train)
        batches = np.resize(samples, (SETTLING_BATCHES, min(plan.recipe.batch_size, len(samples))))
        model.settle(self.batch(indices, plan.device).x for indices in batches)
        return Predictor(
            model=model,
            labels=self.dataset.labels,
            decoding=self.dataset.decoding,
            scaling=self.scaling,
            calibration=self.calibrate(validation.outputs.logits, plan.split.val),
        )

    def score(
        self, predictor: Predictor, validation: Validation, test: Predictions, plan: Plan
    ) -> tuple[Metrics, Metrics]:
        dataset, split = self.dataset, plan.split
        val = predictor.answer(validation.outputs, [dataset.ids[i] for i in split.val])
        return score(dataset.y[split.val], val), score(dataset.y[split.test], test)

    def calibrate(self, logits: Tensor, indices: np.ndarray) -> Calibration:
        """Fit the decoding of `logits` to the held-out samples `indices`."""
        raise NotImplementedError

    def errors(self, logits: Tensor, indices: np.ndarray) -> np.ndarray:
        """[N]: how wrong each answer is, by which epochs are compared."""
        raise NotImplementedError

    def summary(self, logits: Tensor, indices: np.ndarray) -> dict[str, float]:
        """The figure that shows progress, by its name."""
        right = self.errors(logits, indices) == 0
        return {"accuracy": float(right.mean())}


def _weights(counts: np.ndarray, rivals: np.ndarray) -> Tensor:
    weights = rivals / TOLERATED_IMBALANCE / np.maximum(counts, 1)
    return torch.from_numpy(np.where(counts > 0, weights.clip(1, MAX_WEIGHT), 1).astype(float))


class SingleLabel(LabelledTask):
    def study(self, targets: np.ndarray) -> None:
        counts = np.bincount(targets, minlength=len(self.weights))
        self.weights = _weights(counts, counts.max())

    def calibrate(self, logits: Tensor, indices: np.ndarray) -> Calibration:
        return calibrate_classes(logits, self.targets(indices), self.weights)

    def errors(self, logits: Tensor, indices: np.ndarray) -> np.ndarray:
        targets = self.targets(indices)
        return ((logits.argmax(1) != targets) * self.weights[targets]).numpy()


class MultiLabel(LabelledTask):
    def study(self, targets: np.ndarray) -> None:
        self.weights = _weights(targets.sum(0), (1 - targets).sum(0))

    def calibrate(self, logits: Tensor, indices: np.ndarray) -> Calibration:
        return calibrate_labels(logits, self.targets(indices), self.weights)

    def errors(self, logits: Tensor, indices: np.ndarray) -> np.ndarray:
        present = self.targets(indices) > 0
        return (((logits > 0) != present) * torch.where(present, self.weights, 1)).mean(1).numpy()


class Regression(LabelledTask):
    """The model learns standardised targets, and its answers go back to their own units."""

    def study(self, targets: np.ndarray) -> None:
        self.mean, spread = targets.mean(0), targets.std(0)
        self.spread = np.where(spread > 0, spread, 1)

    def targets(self, indices: np.ndarray) -> Tensor:
        return torch.from_numpy((self.dataset.y[indices] - self.mean) / self.spread).float()

    def calibrate(self, logits: Tensor, indices: np.ndarray) -> Calibration:
        return Calibration(self.spread.tolist(), self.mean.tolist(), self.weights.tolist())

    def errors(self, logits: Tensor, indices: np.ndarray) -> np.ndarray:
        return (logits - self.targets(indices)).abs().mean(1).double().numpy()

    def summary(self, logits: Tensor, indices: np.ndarray) -> dict[str, float]:
        gaps = (logits - self.targets(indices)).abs().numpy()
        return {"mae": float((gaps * self.spread).mean())}


_TASKS = {"single-label": SingleLabel, "multi-label": MultiLabel, "regression": Regression}


def create_task(dataset: Dataset, train: np.ndarray, recipe: Recipe) -> LabelledTask:
    """The task of the labelled `dataset`, to be learned from its samples `train`."""
    return _TASKS[dataset.task](dataset, train, recipe)
