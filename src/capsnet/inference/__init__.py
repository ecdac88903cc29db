"""Saved models and their predictions."""

from capsnet.inference.calibration import Calibration
from capsnet.inference.exporting import export
from capsnet.inference.model_file import load
from capsnet.inference.predicting import predict
from capsnet.inference.predictions import Encodings, Predictions
from capsnet.inference.predictor import Predictor
from capsnet.inference.redrawing import redraw

__all__ = [
    "Calibration",
    "Encodings",
    "Predictions",
    "Predictor",
    "export",
    "load",
    "predict",
    "redraw",
]
