import base64
import json
import re

import numpy as np
import pytest

import capsnet
from capsnet.data import Decoding, Scaling
from capsnet.data.layout import standard_layout
from capsnet.explorer import motion, samples
from capsnet.inference import Calibration, Predictor
from capsnet.inference.pose_predictor import PosePredictor
from capsnet.models import model_options

SMALL = {"channels": 4, "primary_types": 2, "conv_types": 2, "width": 4, "capsules": 3}


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    """Fewer samples and angles, to spare time."""
    monkeypatch.setattr(samples, "EXAMPLES", 3)
    monkeypatch.setattr(samples, "MISTAKES", 2)
    monkeypatch.setattr(motion, "ANGLES", (-90, 0, 90))


@pytest.fixture
def untrained():
    def create(name, shape, labels=("a", "b", "c"), task="single-label", **options):
        options = {key: SMALL[key] for key in SMALL.keys() & model_options(name).keys()} | options
        model = capsnet.create_model(name, shape, len(labels), task=task, **options).eval()
        if name == "capsnet":  # Its first votes are too short for routing to do anything.
            model.classes.weight.data *= 100
        labels = labels if model.learns_labels else []
        return (Predictor if model.learns_labels else PosePredictor)(
            model=model,
            labels=labels,
            decoding=Decoding(shape=shape, layout=standard_layout(shape)),
            scaling=Scaling((0.0,) * shape[0], (1.0,) * shape[0]),
            calibration=Calibration(*([value] * len(labels) for value in (1.0, 0.0, 1.0))),
        )

    return create


@pytest.fixture
def explained(tmp_path):
    """Writes page.html, and returns the data in it."""

    def unpack(value):
        if "step" not in value or "packed" not in value:
            return value
        levels = np.frombuffer(base64.b64decode(value["bytes"]), "<u2")
        return value["low"] + value["step"] * levels.reshape(value["packed"]).astype(float)

    def explain(*arguments, **options):
        text = capsnet.explain(*arguments, out=tmp_path / "page.html", **options).read_text("utf-8")
        return json.loads(re.search(r'/json">(.*?)</script>', text)[1], object_hook=unpack)

    return explain
