"""What frame-capsnet gets right about MNIST digits that are turned, moved, zoomed and cut up.

    python benchmarks/frames.py [MODEL] [--split val|test] [--samples N]

MODEL takes 40x40 digits, and is frame-capsnet-mnist by default. Exits with status 1 on a miss.
"""

import argparse
import sys

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

import capsnet
from capsnet.data import load_dataset, make_split
from capsnet.data.subsets import on_canvas
from capsnet.data.warping import similarity, warp
from capsnet.studies.conditions import swap_quadrants

SIDE, SCRAP = 40, 6


def moved(x, degrees=0.0, zoom=1.0, shift=0.0):
    ones = torch.ones(len(x))
    return warp(x, similarity(degrees * ones, zoom * ones), shift * torch.ones(len(x), 2))


def with_scraps(x, donors, draws, beside):
    """Two inked scraps of other digits: on blank ground if `beside`, and otherwise anywhere."""
    x = x.clone()
    for image in x[:, 0]:
        blank = torch.nn.functional.max_pool2d(image[None], SCRAP, 1)[0] < (0.05 if beside else 2)
        for top, left in blank.nonzero()[draws.integers(int(blank.sum()), size=2)].tolist():
            scrap = torch.zeros(1)
            while scrap.mean() < 0.15:
                row, column = draws.integers(10, 25, 2)
                scrap = donors[draws.integers(len(donors)), 0, row:, column:][:SCRAP, :SCRAP]
            patch = image[top : top + SCRAP, left : left + SCRAP]
            patch.copy_(patch.maximum(scrap))
    return x


def angle_error(degrees):
    return np.median(np.abs((np.asarray(degrees) + 180) % 360 - 180))


def measure(predictor, x, y):
    """Each figure's name and value, and the range that it should be in."""
    draws = np.random.default_rng(0)
    turn = torch.tensor(draws.uniform(-180, 180, len(x)), dtype=torch.float32)
    shift = torch.tensor(draws.uniform(-6, 6, (len(x), 2)), dtype=torch.float32)

    def see(images, prior=None):
        return predictor.predict(images[:, 0].clamp(0, 1).numpy(), prior=prior)

    def accuracy(answers):
        return 100 * np.mean(answers.decisions == y)

    def turn_error(answers):
        return angle_error(answers.frames[:, 2] - plain.frames[:, 2] - turn.numpy())

    plain, turned = see(x), see(moved(x, turn))
    yield "Upright, accuracy %", accuracy(plain), None
    yield "Upright with the prior, accuracy %", accuracy(see(x, "upright")), (99.3, 100)
    yield "Any angle, accuracy %", accuracy(turned), (97, 100)
    yield "Error in a change of angle", turn_error(turned), (0, 4)
    yield "Error against the true turn", angle_error(turned.frames[:, 2] - turn.numpy()), (0, 15)
    for where in ("beside", "anywhere"):
        cluttered = see(with_scraps(moved(x, turn, shift=shift), x, draws, where == "beside"))
        yield f"Turned, moved, scraps {where}: accuracy %", accuracy(cluttered), (90, 100)
        yield f"Turned, moved, scraps {where}: angle error", turn_error(cluttered), (0, 6)
    slip = see(moved(x, shift=shift)).frames[:, :2] - plain.frames[:, :2] - shift.numpy()
    yield "Error in a shift, pixels", np.median(np.hypot(*slip.T)), (0, 1)
    for zoom in (0.75, 1.33):
        ratio = see(moved(x, zoom=zoom)).frames[:, 3] / plain.frames[:, 3] / zoom
        yield f"Error in a zoom of {zoom}, %", 100 * np.median(np.abs(ratio - 1)), (0, 10)
    tops = np.r_[plain.scores.max(1), see(swap_quadrants(28, x)).scores.max(1)]
    yield (
        "Whole against scrambled, AUC",
        roc_auc_score(np.arange(len(tops)) < len(x), tops),
        (0.99, 1),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="frame-capsnet-mnist")
    parser.add_argument("--split", choices=("val", "test"), default="test")
    parser.add_argument("--samples", type=int)
    options = parser.parse_args()
    digits = on_canvas(load_dataset("mnist"), SIDE)
    rows = getattr(make_split(digits, 0), options.split)[: options.samples]
    missed = False
    for name, value, wanted in measure(
        capsnet.load(options.model), digits.batch(rows), digits.y[rows]
    ):
        miss = wanted is not None and not wanted[0] <= value <= wanted[1]
        print(f"{name:<45} {value:#8.4g}" + f"  MISS: wanted {wanted}" * miss, flush=True)
        missed |= miss
    sys.exit(missed)


if __name__ == "__main__":
    main()
