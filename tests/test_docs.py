"""The Python in the README and in every page of the manual runs."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import capsnet
from capsnet.data import builtin, solids
from capsnet.explorer import motion
from capsnet.routing import algorithm

ROOT = Path(__file__).parent.parent
CODE = {
    page.name: "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
SIDE = 12


@pytest.fixture(autouse=True)
def brief(monkeypatch, tmp_path):
    """The real functions, on little data and for one epoch."""

    def shorten(function, **settings):
        return lambda *arguments, **options: function(*arguments, **options | settings)

    def few_digits(folder):
        return [(x[:: len(x) // 50], y[:: len(x) // 50]) for x, y in digits.reader(folder)]

    digits = builtin.BUILT_IN["mnist-5k"]
    monkeypatch.setitem(builtin.BUILT_IN, "mnist-5k", replace(digits, reader=few_digits))
    monkeypatch.setattr(solids, "_SPLITS", {"train": (5, 4), "val": (5, 2), "test": (5, 8)})
    monkeypatch.setattr(motion, "ANGLES", (0,))
    monkeypatch.setattr(capsnet, "train", shorten(capsnet.train, epochs=1))
    monkeypatch.setattr(capsnet, "compare", shorten(capsnet.compare, epochs=1, seeds=1, folds=1))
    monkeypatch.setattr(algorithm, "_ALGORITHMS", dict(algorithm._ALGORITHMS))
    monkeypatch.setenv("CAPSNET_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


def stand_in_for_the_readers_files(code):
    """Makes the files that the pages name, and returns the variables that they assume."""
    rng = np.random.default_rng(0)
    sets = [f"{name}/{i % 2}/{i}.png" for name in ("scans", "more-scans") for i in range(30)]
    for path in map(Path, [*sets, "new/1.png", "new/2.png", "seven.png"]):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (SIDE, SIDE), np.uint8)).save(path)
    if "runs/affine" in code:
        autoencoder = {"model": "transforming-autoencoder", "transform": "affine"}
        capsnet.train("scans", out="runs/affine", **autoencoder)
    if "runs/scans" in code and "capsnet.train" not in code:
        capsnet.train("scans", out="runs/scans")
    return {"capsnet": capsnet, "x": torch.rand(40, 1, SIDE, SIDE), "y": torch.arange(40) % 2}


@pytest.mark.parametrize("page", [page for page, code in CODE.items() if code])
def test_the_code_runs(page):
    exec(compile(CODE[page], page, "exec"), stand_in_for_the_readers_files(CODE[page]))
