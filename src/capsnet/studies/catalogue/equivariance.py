"""A capsule's pose changes more predictably with the input than a CNN's features do."""

from collections import defaultdict
from functools import partial

import numpy as np

from capsnet.data.subsets import draw_rows, own_split
from capsnet.report import Results
from capsnet.studies.conditions import Change, rotate, scale, shift
from capsnet.studies.evidence import ACCURACY, Evidence, Metric
from capsnet.studies.galleries import gallery, spread_rows
from capsnet.studies.lab import Lab
from capsnet.studies.pose_maps import predict_change, represent
from capsnet.studies.trained import right

CAPSULES = ("capsnet", "matrix-capsnet-small", "compact-capsnet", "frame-capsnet")
CHANGES: dict[str, tuple[str, Change]] = {
    "shift": ("3 pixels right", partial(shift, 3)),
    "rotation": ("20 degrees", partial(rotate, 20)),
    "scale": ("0.8 times", partial(scale, 0.8)),
    "lighting": ("half as bright", lambda x: x / 2),
}
PREDICTED = Metric("predicted", "Share predicted", decimals=1, fraction=False)
SIZE = Metric("change_size", "Size of the change", None, False, 3, fraction=False)
TESTED = 1000
NOTES = [
    "The papers show this in pictures, and give no figure for it.",
    "A capsule model is represented by the pose of the true class's capsule, and cnn by its 128 "
    "pooled features. Each entry is divided by its spread.",
    "For each class and change, ridge regression on training images maps the representation to "
    "its change. Share predicted is 1 minus the squared error of that map on test images, over "
    "the squared change. 0 is no better than predicting that nothing changes.",
    "The size of the change is its squared length over that of the difference between two images "
    "of a class. Near 0 the representation is invariant, and there is little to predict.",
    "No model trains on turned, scaled or darkened images.",
    f"The standard budget tests on {TESTED:,} of MNIST's test digits.",
]


def run(lab: Lab) -> Results:
    data = lab.digits(train=15_000, val=1000, test=TESTED)
    epochs = lab.by_budget(3, 3, 30)
    models = lab.declare(
        data,
        [*CAPSULES, "cnn"],
        epochs=epochs,
        seeds=lab.by_budget(1, 3, 5),
    )
    lab.fit()

    split = own_split(data)
    known = draw_rows(data, split.train, lab.by_budget(1000, 2000, 20_000), lab.options.seed)
    rows = np.r_[known, split.test]
    x, y, fitted = data.batch(rows), data.y[rows], np.isin(rows, known)
    images = {kind: change(x) for kind, (_, change) in CHANGES.items()}
    terms: dict[str, dict[str, list]] = {kind: defaultdict(list) for kind in CHANGES}
    for name, model in models.items():
        for predictor in model.predictors():
            before = represent(predictor, x, y)
            for kind, moved in images.items():
                after = represent(predictor, moved, y)
                terms[kind][name].append(predict_change(before, after, y, fitted))

    found = Evidence()
    for index, metric in enumerate((PREDICTED, SIZE)):
        for kind, by_model in terms.items():
            values = {name: np.array(seeds)[:, index] for name, seeds in by_model.items()}
            found.measure(metric, values, kind, table=metric.title)
    found.measure(ACCURACY, right(models))
    for name in ("capsnet", "frame-capsnet"):
        for kind in CHANGES:
            text = f"{name}'s poses follow {kind} more predictably than a tuned CNN's features"
            headline = kind == "rotation" or (name, kind) == ("capsnet", "shift")
            found.claim(text, name, "cnn", PREDICTED, kind, headline=headline)
    shown = len(known) + spread_rows(len(split.test))
    strips = {f"{kind.title()}: {CHANGES[kind][0]}": each[shown] for kind, each in images.items()}
    return found.results(
        "Do poses change predictably?",
        NOTES,
        facts={"Data": f"{len(split.train):,} of {data.name} to train on", "Epochs": epochs},
        galleries=[gallery("The changes", "On test digits.", {"Unchanged": x[shown]} | strips)],
    )
