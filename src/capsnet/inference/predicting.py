"""The answers of a saved model, all at once or as a stream."""

from collections.abc import Iterator
from typing import Any

from capsnet.inference.frame_pictures import FramePictures
from capsnet.inference.model_file import ModelSource, as_predictor
from capsnet.inference.predictions import Predictions
from capsnet.options import parse_options
from capsnet.options.training import PredictOptions


def predict(model: ModelSource, inputs: Any, **options: Any) -> Predictions:
    """What the saved `model` says about `inputs`. Takes the fields of `PredictOptions`."""
    return Predictions.join(list(stream(model, inputs, parse_options(PredictOptions, options))))


def stream(
    model: ModelSource, inputs: Any, options: PredictOptions, one_off: bool = False
) -> Iterator[Predictions]:
    predictor, pictures = as_predictor(model, options.device).with_prior(options.prior), None
    if options.draw is not None or options.straighten is not None:
        pictures = FramePictures(options.draw, options.straighten, options.overwrite)
        pictures.check(inputs)
    return predictor.stream(inputs, options.batch_size, one_off=one_off, pictures=pictures)
