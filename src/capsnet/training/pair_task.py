"""Learning from an image and its transformed twin."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsnet.data import Dataset, Scaling
from capsnet.inference import Calibration, Predictions, Predictor
from capsnet.inference.pose_predictor import PosePredictor
from capsnet.models.transforming_autoencoder import TransformingAutoencoder
from capsnet.training.pair_metrics import measure_pairs, summarise
from capsnet.training.pairs import PairMaker, Pairs
from capsnet.training.plan import Plan
from capsnet.training.task import Metrics, Task, Validation

HARDLY_BETTER = 0.9


class PairTask(Task):
    """A batch holds `Pairs` for each level of the model. No label is read."""

    def __init__(self, plan: Plan, outline: TransformingAutoencoder) -> None:
        scaling = _unit_scaling(plan.dataset, plan.split.train)
        self.maker, self.ranges = PairMaker(plan.dataset, outline.space, scaling), outline.ranges
        # A set that cannot fill one batch gives several pairs for each image.
        self.fewest = plan.recipe.batch_size if plan.steps_per_epoch == 1 else 0

    def draw(
        self, indices: np.ndarray, generator: torch.Generator | None, share: slice = slice(None)
    ) -> list[Tensor]:
        indices, widest = np.resize(indices, max(len(indices), self.fewest)), self.ranges[-1]
        return [
            part
            for ranges in self.ranges
            for part in self.maker.random_pairs(indices, widest, ranges, generator, share)
        ]

    def assemble(self, *drawn: Tensor) -> list[Pairs]:
        return list(map(Pairs, drawn[0::3], drawn[1::3], drawn[2::3]))

    def forward(self, model: Any, batch: list[Pairs]) -> list[Tensor]:
        return [model.pair_loss(*pairs, level) for level, pairs in enumerate(batch, start=1)]

    def loss(self, model: Any, out: list[Tensor], batch: list[Pairs], progress: Any) -> Tensor:
        return torch.stack(out).mean()

    def validate(self, model: Any, plan: Plan) -> Validation:
        size = plan.recipe.batch_size
        errors = measure_pairs(model, self.maker, plan.split.val, size, team=plan.team)
        metrics, warnings = summarise(errors), []
        if (metrics["relative_error"] or 0) > HARDLY_BETTER:
            warnings.append(
                "The predictions are hardly better than a copy of the input or the mean image. "
                "Train for more --epochs or on more images. For fine detail, raise "
                "--model-options.field_size and --model-options.capsules."
            )
        shown = ("relative_error", "shift_error")
        summary = {name: value for name in shown if (value := metrics[name]) is not None}
        predicted = errors["prediction_error"]
        return Validation(float(predicted.mean()), predicted, summary, warnings, metrics)

    def ship(self, model: Any, validation: Validation, plan: Plan) -> Predictor:
        return PosePredictor(
            model=model,
            labels=[],
            decoding=plan.dataset.decoding,
            scaling=self.maker.scaling,
            calibration=Calibration([], [], []),
        )

    def score(
        self, predictor: Any, validation: Validation, test: Predictions, plan: Plan
    ) -> tuple[Metrics, Metrics]:
        errors = measure_pairs(predictor.model, self.maker, plan.split.test, plan.recipe.batch_size)
        return validation.outputs, summarise(errors)


def _unit_scaling(dataset: Dataset, train: np.ndarray) -> Scaling:
    """Black to white becomes 0..1. Dim pictures and other units take their own range."""
    own, white = Scaling.fit(dataset, train, "range"), dataset.decoding.white
    low, span = np.array(own.offset), np.array(own.scale)
    if white and low.min() >= 0 and (low + span).max() <= white * 1.001 and span.max() > white / 4:
        return Scaling((0.0,) * len(low), (float(white),) * len(low))
    return own
