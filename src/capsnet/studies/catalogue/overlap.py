"""CapsNet recognises both of two overlapping digits, and draws them apart."""

from typing import Any

import torch

from capsnet.data.overlaps import SHIFT, Overlaps, overlap_digits, overlay
from capsnet.data.subsets import own_split
from capsnet.report import Results
from capsnet.studies.evidence import ERROR, Evidence, Metric
from capsnet.studies.galleries import gallery, redrawn, spread_rows
from capsnet.studies.lab import NARROW_CAPSNET, Lab
from capsnet.studies.trained import Trained, wrong

ONE_ROUND, PAPERS_CNN = "capsnet:iterations=1", "cnn-2017-overlap"
UNSPLIT, MOST_PAIRS = "half of the image", 2000
APART = Metric("drawing_error", "Squared error of each digit", False, False, 4, fraction=False)
NOTES = [
    f"Two digits of different classes are each shifted by up to {SHIFT} pixels on 36x36, summed "
    "and clipped. Training pairs are drawn anew at every step, and an epoch has one for each "
    "training digit. Each test digit is paired once, with another test digit.",
    "The paper trains on a set of 60 million pairs, and the standard budget on a third of a "
    "million. At that budget every model is still improving, so the errors compare the models with "
    "each other, and not with the paper's.",
    "An answer is right if the two highest scores are the two labels.",
    "In training, the decoder draws one digit of each pair from that digit's capsule alone. Its "
    "error is measured on both digits, with their true labels, where white is 1. The control "
    "gives half of the image to each.",
    f"The paper's baseline, {PAPERS_CNN}, runs only under --budget paper. cnn-2018 stands in for "
    "it, with a smaller first kernel and far fewer channels.",
]


def run(lab: Lab) -> Results:
    data = overlap_digits(lab.digits(), lab.options.seed)
    baseline, epochs = lab.by_budget("cnn-2018", "cnn-2018", PAPERS_CNN), lab.by_budget(14, 6, 1000)
    models = lab.declare(
        data,
        ["capsnet", ONE_ROUND, "compact-capsnet", baseline, "cnn"],
        epochs=epochs,
        seeds=lab.by_budget(1, 1, 3),
        model_options=lab.by_budget(NARROW_CAPSNET, {}, {}),
        augment=False,
    )
    lab.fit()

    found = Evidence()
    found.measure(ERROR, wrong(models))
    pictures = _draw_apart(found, models["capsnet"], data)
    text = "CapsNet reads overlapping digits better than a plain CNN"
    found.claim(text, "capsnet", baseline, ERROR, headline=True)
    found.claim(
        "CapsNet reads overlapping digits better than a tuned CNN",
        "capsnet",
        "cnn",
        ERROR,
        headline=True,
    )
    found.claim(
        "three rounds beat one on overlapping digits", "capsnet", ONE_ROUND, ERROR, headline=True
    )
    found.claim("a capsule head beats pooling on one stem", "compact-capsnet", "cnn", ERROR)
    found.claim("the decoder draws the digits apart", "capsnet", UNSPLIT, APART, "apart")
    found.cite("CapsNet (Sabour et al. 2017)", 0.052, "capsnet", ERROR)
    found.cite("With one round", 0.075, ONE_ROUND, ERROR)
    found.cite("The paper's CNN", 0.081, baseline, ERROR)
    facts = {"Data": data.name, "Epochs": epochs}
    return found.results("Overlapping digits", NOTES, facts=facts, galleries=[pictures])


def _draw_apart(found: Evidence, capsnet: Trained, data: Overlaps) -> dict[str, Any]:
    test = own_split(data).test
    rows = test[spread_rows(len(test), min(len(test), MOST_PAIRS))]
    layers = data.layers(rows)
    x, truth = (data.decoding.to_tensor(each) for each in (overlay(layers), layers))
    labels = torch.from_numpy(data.digit_labels[rows])
    drawn = [torch.cat([redrawn(p, x, y) for y in labels.T], 1) for p in capsnet.predictors()]
    errors = {
        name: [(each - truth).square().mean((1, 2, 3)).numpy() for each in seeds]
        for name, seeds in {"capsnet": drawn, UNSPLIT: [x / 2] * len(drawn)}.items()
    }
    found.measure(APART, errors, "apart", table=f"Drawing {len(rows):,} test pairs apart")

    shown, predictor = spread_rows(len(rows)), next(capsnet.predictors())
    x, truth, labels = x[shown], truth[shown], labels[shown]
    longest = torch.from_numpy(predictor.predict_batch(x).scores).topk(2).indices
    # Where it can, a digit keeps its colour from the true row.
    longest = torch.where((longest == labels.flip(1)).any(1, True), longest.flip(1), longest)
    own = torch.cat([redrawn(predictor, x, y) for y in longest.T], 1)
    return gallery(
        "Drawn apart",
        "CapsNet gets no label here. It draws its two longest capsules, in red and in cyan.",
        {"Input": x, "CapsNet's drawing": own[:, [0, 1, 1]], "The two digits": truth[:, [0, 1, 1]]},
    )
