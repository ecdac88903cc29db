"""A trained transforming autoencoder, with all that it needs to take raw images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from capsnet.data import read_batches
from capsnet.errors import CapsnetError
from capsnet.inference.predictions import Encodings
from capsnet.inference.predictor import Predictor
from capsnet.messages import warn
from capsnet.models import Output
from capsnet.models.transforming_autoencoder import TransformingAutoencoder


@dataclass(kw_only=True, eq=False)
class PosePredictor(Predictor):
    """Its answers are `Encodings`. It has no labels, and its calibration is empty."""

    model: TransformingAutoencoder

    def answer(self, out: Output, names: Sequence[str]) -> Encodings:
        assert out.poses is not None
        return Encodings(
            task="unlabelled",
            classes=self.model.space.names,
            inputs=names,
            scores=out.scores.cpu().numpy(),
            decisions=out.poses.cpu().numpy(),
        )

    def redraw(
        self, inputs: Any, batch_size: int | None = None, **amounts: Any
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Each input's name, and its image [C, H, W] in 0..1 after one transformation."""
        if self.model.space.dimensions == 3 and np.shape(amounts.get("shift", ())) == (2,):
            amounts["shift"] = (*amounts["shift"], 0)
        change = self.model.transformation(**amounts)
        if len(change) > 1:
            raise CapsnetError(f"Expected one transformation for all inputs, got {len(change)}.")
        if limits := self.model.ranges[-1].exceeded_by(**amounts):
            warn(f"The model learned {' and '.join(limits)}. Beyond that, expect a poor drawing.")
        white = self.decoding.white
        for names, x, _ in read_batches(self.decoding, inputs, batch_size or self.batch_size):
            with torch.no_grad():
                drawn = self.model.eval()(self.scaling(x.to(change.device)), change).reconstruction
            if not drawn.isfinite().all():
                raise CapsnetError(
                    "The drawing is not finite. Expected a transformation and inputs on the scale "
                    f"of the training data, got {amounts} and {x.min():g} to {x.max():g}."
                )
            if white and (self.decoding.bit_depth == "uint8" or white == 255):
                # Scaling stretches each channel of dim pictures, which changes their colours.
                drawn = self.scaling.invert(drawn) / white
            yield from zip(names, drawn.clamp(0, 1).cpu().numpy(), strict=True)
