"""Saved models and their predictions."""

from capsnet.inference.calibration import Calibration
from capsnet.inference.model_file import load, predict
from capsnet.inference.predictions import Predictions
from capsnet.inference.predictor import Predictor

__all__ = ["Calibration", "Predictions", "Predictor", "load", "predict"]
