"""A trained model with all that it needs to answer for raw inputs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsnet.data import Dataset, Decoding, Scaling, read_batches
from capsnet.data.dataset import Label
from capsnet.data.originals import in_original_pixels, original_picture
from capsnet.errors import CapsnetError
from capsnet.inference.calibration import Calibration
from capsnet.inference.frame_pictures import FramePictures
from capsnet.inference.predictions import Predictions
from capsnet.models import Model, Output
from capsnet.routing import Routing

VALUES_IN_A_BATCH = 2**20
FEW_SAMPLES, FEW_VALUES = 32, 2**15


def default_batch_size(decoding: Decoding) -> int:
    """Keeps the memory for a batch about the same at any input size."""
    return min(max(VALUES_IN_A_BATCH // math.prod(decoding.shape), 1), 128)


@dataclass(kw_only=True, eq=False)
class Predictor:
    """Decodes and scales inputs as in training, runs the model and calibrates its output."""

    model: Model
    labels: Sequence[Label]
    decoding: Decoding
    scaling: Scaling
    calibration: Calibration
    origin: dict[str, Any] = field(default_factory=dict)
    """Which data the model was trained on, and which of its samples were held out."""

    @property
    def batch_size(self) -> int:
        return default_batch_size(self.decoding)

    def with_prior(self, prior: str | None) -> "Predictor":
        """The same weights, expecting objects at "any" angle or about "upright"."""
        return self if prior is None else replace(self, model=self.model.with_prior(prior))

    def predict(
        self, inputs: Any, batch_size: int | None = None, *, prior: str | None = None
    ) -> Predictions:
        """Answer for paths, folders, manifests or raw arrays laid out as in training."""
        return Predictions.join(list(self.with_prior(prior).stream(inputs, batch_size)))

    def stream(
        self,
        inputs: Any,
        batch_size: int | None = None,
        *,
        one_off: bool = False,
        pictures: FramePictures | None = None,
    ) -> Iterator[Predictions]:
        """As `predict`, a batch at a time and in constant memory.

        `one_off` says that the process ends after this call. A few samples then take the
        reference backend, which finishes sooner than the kernels can start.
        """
        seen, decoding = 0, self.decoding
        for names, x, originals in read_batches(decoding, inputs, batch_size or self.batch_size):
            seen += len(x)
            if one_off:
                self._start_quickly(seen)
            answers = self.predict_batch(x, names)
            if answers.frames is not None:
                frames = in_original_pixels(answers.frames, originals, decoding)
                answers = replace(answers, frames=frames)
            if pictures:
                if answers.frames is None:
                    raise CapsnetError(
                        f"This {self.model.config.name} gives no frames to draw or to straighten "
                        "by. Train a classifier with --model frame-capsnet."
                    )
                for row, original in enumerate(originals):
                    image = original_picture(original, x[row].numpy(), decoding)
                    pictures.add(names[row], image, answers.frames[row].tolist())
            yield answers
        if not seen:
            raise CapsnetError("Expected at least one input to predict, got none.")

    def _start_quickly(self, samples: int) -> None:
        self.model.set_backend("reference" if samples <= FEW_SAMPLES else "auto")
        # A routing algorithm's reference stores all votes, which take gigabytes on large inputs.
        if samples * math.prod(self.model.config.input_shape) > FEW_VALUES:
            for routing in (each for each in self.model.modules() if isinstance(each, Routing)):
                routing.backend = "auto"

    def predict_dataset(
        self, dataset: Dataset, indices: Any, batch_size: int | None = None
    ) -> Predictions:
        """Answer for the samples `indices` of a data set that is decoded like the model's."""
        size = batch_size or self.batch_size
        parts = (indices[start : start + size] for start in range(0, len(indices), size))
        answers = [
            self.predict_batch(dataset.batch(part), [dataset.ids[i] for i in part])
            for part in parts
        ]
        # A data set no longer knows its images' own sizes, in whose pixels frames are given.
        return replace(Predictions.join(answers), frames=None)

    def predict_batch(self, x: Tensor, names: Sequence[str] | None = None) -> Predictions:
        """Answer for a decoded float batch [B, *input_shape], before scaling."""
        self.model.check_input(x)
        self.model.eval()
        with torch.no_grad():
            out = self.model(self.scaling(x.to(next(self.model.parameters()).device)))
        names = [str(row) for row in range(len(x))] if names is None else names
        for row in (~out.logits.isfinite().all(1)).nonzero()[:1]:
            raise CapsnetError(
                f"The model's output for input {names[row]} is not finite. Expected values on "
                f"the scale of its training data, got {x[row].min():g} to {x[row].max():g}."
            )
        return self.answer(out, names)

    def answer(self, out: Output, names: Sequence[str]) -> Predictions:
        """Turn the model's output for the inputs `names` into answers."""
        task = self.model.config.task
        probabilities, decisions = self.calibration.decode(task, out.logits.cpu())
        frames = None
        if out.frames is not None and probabilities is not None:
            likeliest = decisions if task == "single-label" else probabilities.argmax(1)
            frames = out.frames.cpu().numpy()[np.arange(len(names)), likeliest]
        return Predictions(
            task=task,
            classes=self.labels,
            inputs=names,
            scores=out.scores.cpu().numpy(),
            probabilities=probabilities,
            decisions=decisions,
            frames=frames,
        )
