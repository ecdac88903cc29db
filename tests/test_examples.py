"""The examples run."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import capsnet
from capsnet.data import load_dataset
from capsnet.data.subsets import take
from capsnet.routing import algorithm

ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(algorithm, "_ALGORITHMS", dict(algorithm._ALGORITHMS))


def test_a_model_of_ones_own_learns(capsys):
    runpy.run_path(ROOT / "examples/own_model.py")
    assert float(capsys.readouterr().out.split()[-1]) > 0.85


def test_a_routing_algorithm_of_ones_own_is_used_by_name():
    names = runpy.run_path(ROOT / "examples/own_routing.py")
    assert isinstance(names["stack"][1].routing, names["StrongestVote"])
    assert any(isinstance(each, names["StrongestVote"]) for each in names["model"].modules())


def test_the_shipped_models_recipe_makes_a_model_like_it(tmp_path):
    names = runpy.run_path(ROOT / "examples/train_frame_capsnet_mnist.py")
    names["main"](tmp_path, take(load_dataset("mnist-5k"), np.arange(0, 5000, 49)), epochs=1)
    made = capsnet.load(tmp_path)
    assert made.model.config == capsnet.load("frame-capsnet-mnist").model.config
    assert made.predict(np.zeros((2, 40, 40), np.uint8)).frames.shape == (2, 4)
