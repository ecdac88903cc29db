import numpy as np
import pytest

import capsnet
from capsnet.data import load_dataset, make_split


@pytest.fixture
def bars():
    """96 noisy 18x18 images, whose class says where a bright bar lies."""
    x = np.random.default_rng(0).random((96, 1, 18, 18), np.float32) * 0.3
    y = np.arange(96) % 3
    for image, label in zip(x, y, strict=True):
        [image[0, 7:11], image[0, :, 7:11], image[0, 5:13, 5:13]][label][:] += 0.7
    return load_dataset((x, y))


@pytest.fixture
def split(bars):
    return make_split(bars, 0)


@pytest.fixture
def train(bars, tmp_path):
    """Trains a tiny model, by default on `bars`, in a folder of the given name."""

    def run(name="run", data=bars, **options):
        model = options.setdefault("model", "compact-capsnet")
        small = {
            "capsnet": {"channels": 8, "primary_types": 2, "decoder": False},
            "compact-capsnet": {"width": 8},
            "cnn": {"width": 8},
        }
        defaults = {"epochs": 2, "batch_size": 16, "model_options": small.get(model, {})}
        return capsnet.train(data, out=tmp_path / name, **{"device": "cpu"} | defaults | options)

    return run
