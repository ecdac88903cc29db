"""The tasks that have labels or targets."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsnet.data import Dataset, Scaling
from capsnet.data.augment import augment
from capsnet.inference import Calibration, Predictions, Predictor
from capsnet.models import Model, Output, Recipe, create_loss
from capsnet.training.calibration import calibrate_classes, calibrate_labels
from capsnet.training.health import CapsuleWatch, diagnose
from capsnet.training.metrics import score
from capsnet.training.plan import Plan
from capsnet.training.task import Metrics, Task, Validation

TOLERATED_IMBALANCE = 3
"""A class is weighted up until it counts at least a third as much as the commonest."""
MAX_WEIGHT = 50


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

    def study(self, targets: np.ndarray) -> None:
        """Take what the task needs from the training split's targets."""
        raise NotImplementedError

    def batch(
        self, indices: np.ndarray, device: torch.device, generator: torch.Generator | None = None
    ) -> Batch:
        x = self.dataset.uncropped(indices).to(device)
        if generator is not None:
            x = augment(x, self.augmentation, generator)
        x = self.dataset.decoding.crop(x)
        return Batch(self.scaling(x), self.targets(indices).to(device))

    def targets(self, indices: np.ndarray) -> Tensor:
        return torch.from_numpy(self.dataset.y[indices])

    def forward(self, model: Model, batch: Batch) -> Output:
        """The model sees the labels only in training, to pick the capsule that it draws."""
        return model(batch.x, batch.y if model.training else None)

    def loss(self, model: Model, out: Output, batch: Batch, progress: float) -> Tensor:
        return create_loss(model, self.weights.float())(out, batch.x, batch.y, progress)

    @torch.no_grad()
    def validate(self, model: Model, plan: Plan) -> Validation:
        model.eval()
        samples, total, parts = plan.split.val, 0.0, []
        batches = math.ceil(len(samples) / plan.recipe.batch_size)
        with CapsuleWatch(model) as layers:
            for indices in np.array_split(samples, batches):
                batch = self.batch(indices, plan.device)
                out = self.forward(model, batch)
                total += self.loss(model, out, batch, progress=1.0).item() * len(indices)
                parts.append((out.scores.cpu(), out.logits.cpu()))
        scores, logits = map(torch.cat, zip(*parts, strict=True))
        return Validation(
            total / len(samples),
            self.errors(logits, samples),
            self.summary(logits, samples),
            diagnose(layers, logits, self, samples),
            Output(scores, logits),
        )

    def ship(self, model: Model, validation: Validation, plan: Plan) -> Predictor:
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
