"""CapsNet, with leaky routing, also beats CNNs on CIFAR-10's natural images."""

from dataclasses import replace

import numpy as np

from capsnet.data.subsets import own_split, part
from capsnet.report import Results
from capsnet.studies.contest import NOTE, curves, hold_contest
from capsnet.studies.evidence import ERROR
from capsnet.studies.galleries import examples, gallery, redrawn
from capsnet.studies.lab import Lab

MARGIN = 4
ENSEMBLE = "capsnet, all seeds together"
NOTES = [
    NOTE,
    "As in the paper, CapsNet has 64 primary types and leaky routing, and images are cropped to "
    "24x24: at random in training, centrally otherwise. Every model gets those crops, and "
    "left-right flips.",
    "compact-capsnet has the stem of cnn, so that pair differs only in its head.",
    "Under the quick and standard budgets every model stops long before it converges. They "
    "compare how fast the models learn, and not the best that each can reach.",
]


def run(lab: Lab) -> Results:
    data = lab.photos()
    data = replace(data, decoding=replace(data.decoding, margin=MARGIN))
    epochs = lab.by_budget(3, 8, 300)
    found, models = hold_contest(
        lab,
        data,
        ["compact-capsnet"],
        epochs=epochs,
        seeds=lab.by_budget(1, 1, 7),
        model_options={"capsnet": {"primary_types": 64, "leaky": True}},
    )
    found.claim("a capsule head beats pooling on one stem", "compact-capsnet", "cnn", ERROR)
    test, answers = part(data, "test"), models["capsnet"].answers()
    if together := len(answers) > 1:
        decisions = np.mean([each.scores for each in answers], 0).argmax(1)
        found.measure(ERROR, {ENSEMBLE: [decisions != test.y]})
    ours = ENSEMBLE if together else "capsnet"
    found.cite("Seven CapsNets together (Sabour et al. 2017)", 0.106, ours, ERROR)
    x = examples(test)
    strips = {
        "Test images": x,
        "CapsNet's drawing": redrawn(next(models["capsnet"].predictors()), x),
    }
    return found.results(
        "CapsNet against CNNs on CIFAR-10",
        NOTES,
        facts={"Training images": f"{len(own_split(data).train):,}", "Epochs": epochs},
        curves=curves(models),
        galleries=[gallery("Reconstructions", "From the longest class capsule.", strips)],
    )
