"""Capsules need a tenth of the training data that a CNN needs."""

from typing import Any

from capsnet.report import Results
from capsnet.studies.evidence import ACCURACY, Evidence
from capsnet.studies.lab import Lab
from capsnet.studies.trained import right

CAPSULES = ("capsnet", "compact-capsnet", "frame-capsnet")
CNNS = {"cnn": "a tuned CNN", "cnn-small": "a small CNN"}
TESTED = 3000
NOTES = [
    "No paper on capsules gives a figure for this claim. cnn-small is the baseline that published "
    "comparisons used.",
    "Each seed draws its own training digits, equally many of each class, and all models get the "
    "same ones. A larger draw holds every smaller one. Another tenth validates.",
    "Each model follows its own recipe for that many samples, and so has its own epochs.",
    f"The standard budget tests on {TESTED:,} of MNIST's test digits.",
]


def run(lab: Lab) -> Results:
    data = lab.digits(test=TESTED)
    sizes = (100, 300, 1000, 3000, 10_000, 30_000)[: lab.by_budget(3, 4, 6)]
    effort, seeds = lab.by_budget(0.3, 1, 3), lab.by_budget(1, 3, 5)
    names = [*CAPSULES, *CNNS]
    models = {
        size: lab.declare(data, names, effort=effort, seeds=seeds, samples=size, tag=str(size))
        for size in sizes
    }
    lab.fit()

    found, at = Evidence(), {size: f"{size:,} digits" for size in sizes}
    for size in sizes:
        found.measure(ACCURACY, right(models[size]), at[size], table="Test accuracy")
    for few in (size for size in sizes if 10 * size in sizes):
        for name in CAPSULES:
            for cnn in CNNS if name == "capsnet" else ["cnn"]:
                found.claim(
                    f"{name} with {at[few]} does as well as {CNNS[cnn]} with {10 * few:,}",
                    name,
                    cnn,
                    ACCURACY,
                    at[few],
                    baseline_condition=at[10 * few],
                    headline=(few, name, cnn) == (sizes[0], "capsnet", "cnn"),
                )
    for name in CAPSULES:
        text = f"{name} beats a tuned CNN when both have {at[sizes[0]]}"
        found.claim(text, name, "cnn", ACCURACY, at[sizes[0]], headline=name != "compact-capsnet")
    sweep: dict[str, Any] = {
        "title": "Test accuracy",
        "axis": "Training digits",
        "metric": ACCURACY.name,
    }
    sweep |= {"x": sizes, "conditions": list(at.values()), "log": True, "from_zero": False}
    return found.results(
        "Accuracy against the number of training examples",
        NOTES,
        facts={"Data": data.name, "Epochs": f"{effort:.0%} of each recipe's"},
        sweeps=[sweep],
        sweeps_title="By the amount of data",
    )
