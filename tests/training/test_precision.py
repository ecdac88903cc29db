import numpy as np
import pytest

from capsnet.data import load_dataset, make_split
from capsnet.options.data import DataOptions
from capsnet.options.training import TrainOptions
from capsnet.training import precision
from capsnet.training.plan import make_plan

RNG = np.random.default_rng(0)
PICTURES = RNG.integers(256, size=(40, 3, 12, 12), dtype=np.uint8)
CHANNELS = np.array([0.229, 0.224, 0.225])[:, None, None]
FAINT_PEAKS = np.tile(np.linspace(0, 1, 64).round(1), (40, 1, 1))
FAINT_PEAKS[::2, 0, 30] += 0.001


def is_narrowed(x, monkeypatch, hardware=True):
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: hardware)
    layout = "CHW" if x.ndim == 4 else "CL"
    dataset = load_dataset((x, np.arange(len(x)) % 2), DataOptions(layout=layout))
    return make_plan(dataset, make_split(dataset, 0), TrainOptions(device="cpu")).bfloat16


@pytest.mark.parametrize(
    "x",
    [
        PICTURES,
        PICTURES.astype(np.int64),
        PICTURES / 255,
        ((PICTURES / 255 - 2 * CHANNELS) / CHANNELS).astype(np.float32),
        PICTURES.astype(np.uint16) * 257,
        PICTURES * np.array([1.0, 0.0, 1.0])[:, None, None],
    ],
    ids=["bytes", "integers", "fractions", "normalised", "widened", "a constant channel"],
)
def test_eight_bit_pictures_train_in_bfloat16_also_when_converted(x, monkeypatch):
    assert is_narrowed(x, monkeypatch)
    assert not is_narrowed(x, monkeypatch, hardware=False)


@pytest.mark.parametrize(
    "x",
    [
        FAINT_PEAKS,
        RNG.integers(4096, size=PICTURES.shape, dtype=np.uint16),
        RNG.integers(-1000, 1000, size=PICTURES.shape, dtype=np.int16),
        np.concatenate([PICTURES, RNG.normal(size=(40, 1, 12, 12))], 1),
    ],
    ids=["faint peaks", "12 bits", "signed", "one fine channel"],
)
def test_finer_data_trains_in_float32(x, monkeypatch):
    assert not is_narrowed(x, monkeypatch)
