"""CapsNet beats CNNs on MNIST, thanks to routing and a decoder that mends broken strokes."""

from typing import Any

import numpy as np
import torch

from capsnet.data import Dataset
from capsnet.data.subsets import part
from capsnet.report import Results
from capsnet.studies.contest import NO_DECODER, NOTE, ONE_ROUND, curves, hold_contest
from capsnet.studies.evidence import ERROR, Evidence, Metric
from capsnet.studies.galleries import gallery, redrawn, spread_rows
from capsnet.studies.lab import Lab
from capsnet.studies.trained import Trained

GAP_ROWS, GAP_TOPS, MOST_DIGITS = 3, (8, 18), 2000
BROKEN, CLASS_MEAN = "the broken digit", "the class's mean digit"
GAP_ERROR = Metric("gap_error", "Squared error in the gap", False, False, 4, fraction=False)
NOTES = [
    NOTE,
    "The paper trains for about 670 epochs with a rate that decays exponentially. Here the rate "
    "rises and then falls to zero, under every budget.",
    f"A digit is broken by blanking {GAP_ROWS} rows across it, which no training image shows. "
    "The error is against the whole digit, in those rows, where white is 1. The class's mean "
    "digit is a control that knows the true label and nothing of the handwriting.",
]


def run(lab: Lab) -> Results:
    data = lab.digits()
    epochs = lab.by_budget(5, 4, 670)
    found, models = hold_contest(lab, data, epochs=epochs, seeds=lab.by_budget(1, 2, 3))
    pictures = _mend(found, models["capsnet"], data)
    found.claim("the decoder mends broken strokes", "capsnet", BROKEN, GAP_ERROR, "broken")
    text = "the decoder mends them better than a class's mean digit would"
    found.claim(text, "capsnet", CLASS_MEAN, GAP_ERROR, "broken")
    found.cite("CapsNet (Sabour et al. 2017)", 0.0025, "capsnet", ERROR)
    found.cite("With one round", 0.0029, ONE_ROUND, ERROR)
    found.cite("With no decoder", 0.0035, NO_DECODER, ERROR)
    found.cite("The paper's CNN", 0.0039, "cnn-2017", ERROR)
    return found.results(
        "CapsNet against CNNs on MNIST",
        NOTES,
        facts={"Data": data.name, "Epochs": epochs},
        curves=curves(models),
        galleries=[pictures],
    )


def _mend(found: Evidence, capsnet: Trained, data: Dataset) -> dict[str, Any]:
    train, test = part(data, "train"), part(data, "test")
    rows = spread_rows(len(test), min(len(test), MOST_DIGITS))
    whole = test.batch(rows)
    tops = torch.from_numpy(np.random.default_rng(0).integers(*GAP_TOPS, (len(rows), 1, 1, 1)))
    below_top = torch.arange(whole.shape[2])[:, None] - tops
    gap = ((below_top >= 0) & (below_top < GAP_ROWS)).expand_as(whole)
    broken = whole.masked_fill(gap, 0)
    means = torch.stack([train.batch(np.flatnonzero(train.y == k)).mean(0) for k in range(10)])
    drawn = [redrawn(predictor, broken) for predictor in capsnet.predictors()]
    controls = {BROKEN: broken, CLASS_MEAN: means[test.y[rows]]}
    guesses = {"capsnet": drawn} | {name: [x] * len(drawn) for name, x in controls.items()}
    errors = {
        name: [(x - whole)[gap].view(len(rows), -1).square().mean(1).numpy() for x in seeds]
        for name, seeds in guesses.items()
    }
    found.measure(GAP_ERROR, errors, "broken", table=f"{len(rows):,} broken test digits")
    strips = {"Broken": broken, "CapsNet's drawing": drawn[0], "Whole": whole}
    return gallery(
        "Mending broken strokes",
        "The model gets the broken digit and no label.",
        {name: images[spread_rows(len(rows))] for name, images in strips.items()},
    )
