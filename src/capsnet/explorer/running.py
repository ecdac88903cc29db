"""Running a model for both its raw output and its answers."""

from collections.abc import Iterable

import torch
from torch import Tensor

from capsnet.inference import Predictions, Predictor
from capsnet.models import Output


def run(predictor: Predictor, x: Tensor | Iterable[Tensor]) -> tuple[Output, Predictions]:
    """For any number of decoded samples before scaling, or for batches of them."""
    batches = x.split(predictor.batch_size) if isinstance(x, Tensor) else x
    fields = zip(*(predictor.model(predictor.scaling(each)) for each in batches), strict=True)
    out = Output._make(None if each[0] is None else torch.cat(each) for each in fields)
    return out, predictor.answer(out, [""] * len(out.scores))
