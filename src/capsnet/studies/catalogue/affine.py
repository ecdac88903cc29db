"""Trained on shifted digits only, capsules cope with affine changes better than a CNN."""

from functools import partial

from capsnet.data.optional_sets import read_affnist
from capsnet.data.subsets import part
from capsnet.report import Results
from capsnet.studies import equal_footing
from capsnet.studies.affine_digits import GENERATED, SHIFT, affine_mnist, load_shifted
from capsnet.studies.evidence import ACCURACY, Evidence
from capsnet.studies.galleries import examples, gallery
from capsnet.studies.lab import NARROW_CAPSNET, Lab

PAPER_ACCURACY = 0.992
BASELINE = "cnn-2018"
CAPSULES = ("capsnet", "compact-capsnet", "frame-capsnet")
NOTES = [
    f"Training digits are shifted by up to {SHIFT} pixels on 40x40, and changed in no other way.",
    f"{BASELINE}, with pooling, a wide dense layer and dropout, stands for the paper's baseline.",
    f"{equal_footing.NOTE} The accuracy is at most the paper's {PAPER_ACCURACY:.1%}.",
]


def run(lab: Lab) -> Results:
    centred, data = load_shifted(lab)
    real = read_affnist(lab.by_budget(1, 1, None))
    exam = real or affine_mnist(centred, "test")
    epochs = lab.by_budget(8, 5, 100)
    declare = partial(
        lab.declare,
        data,
        epochs=epochs,
        seeds=lab.by_budget(1, 1, 3),
        model_options=lab.by_budget(NARROW_CAPSNET, {}, {}),
        augmentation={"shift": SHIFT},
    )
    models = declare([*CAPSULES, BASELINE, "cnn"])
    lab.fit()
    states = equal_footing.match(lab, models, ("capsnet", BASELINE), declare, PAPER_ACCURACY)

    found = Evidence()
    for state, rivals in states.items():
        for name, test in {"shifted": None, exam.name: exam}.items():
            right = {model: each.right(test) for model, each in rivals.items()}
            groups = test.groups if test else None
            found.measure(ACCURACY, right, f"{name}, {state}", table="Test digits", groups=groups)
    equal, full = f"{exam.name}, matched", f"{exam.name}, fully trained"
    text = f"CapsNet beats a plain CNN on {exam.name} at matched accuracy"
    found.claim(text, "capsnet", BASELINE, ACCURACY, equal, headline=True)
    found.claim("fully trained, CapsNet beats a plain CNN", "capsnet", BASELINE, ACCURACY, full)
    for name in CAPSULES:
        text, first = f"{name} beats a tuned CNN on {exam.name}", name != "compact-capsnet"
        found.claim(f"{text} at matched accuracy", name, "cnn", ACCURACY, equal)
        found.claim(f"fully trained, {text}", name, "cnn", ACCURACY, full, headline=first)
    found.cite("CapsNet on affNIST (Sabour et al. 2017)", 0.79, "capsnet", ACCURACY, equal)
    found.cite("The paper's CNN on affNIST", 0.66, BASELINE, ACCURACY, equal)
    strips = {"Shifted, as in training": examples(part(data, "test")), exam.name: examples(exam)}
    return found.results(
        "Affine changes that training never shows",
        NOTES + [GENERATED] * (real is None),
        facts={"Data": data.name, "Tested on": f"{len(exam):,} of {exam.name}", "Epochs": epochs},
        galleries=[gallery("The test digits", "No model trains on the second kind.", strips)],
    )
