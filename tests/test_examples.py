"""The examples run."""

import runpy
from pathlib import Path

import pytest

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
