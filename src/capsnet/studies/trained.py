"""One model's finished runs in a study."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from capsnet.data import Dataset
from capsnet.data.overlaps import are_on_top
from capsnet.inference import Predictions, Predictor, load
from capsnet.training import Run


@dataclass(frozen=True)
class Trained:
    """A run for each seed. They can be read once `Lab.fit` has returned."""

    runs: list[Run]
    device: str

    def predictors(self) -> Iterator[Predictor]:
        return (load(run.folder, self.device) for run in self.runs)

    def answers(self, exam: Dataset | None = None) -> list[Predictions]:
        """Each seed's answers for all of `exam`, or else for the test split."""
        if exam is None:
            return [run.predictions for run in self.runs]
        return [each.predict_dataset(exam, np.arange(len(exam))) for each in self.predictors()]

    def right(self, exam: Dataset | None = None) -> np.ndarray:
        """[seeds, N]: which answers are right. A sample with k labels needs them as its top k."""
        targets = self.runs[0].targets if exam is None else exam.y
        if targets.ndim == 1:
            return np.array([each.decisions == targets for each in self.answers(exam)])
        return np.array([are_on_top(targets, each.scores) for each in self.answers(exam)])


Models = dict[str, Trained]


def batches(predictor: Predictor, x: Tensor) -> list[Tensor]:
    """Decoded samples, as the model itself takes them."""
    device = next(predictor.model.parameters()).device
    return [predictor.scaling(batch.to(device)) for batch in x.split(predictor.batch_size)]


def right(models: Models, exam: Dataset | None = None) -> dict[str, np.ndarray]:
    return {name: model.right(exam) for name, model in models.items()}


def wrong(models: Models, exam: Dataset | None = None) -> dict[str, np.ndarray]:
    return {name: ~each for name, each in right(models, exam).items()}
