"""Routing matters: every algorithm against uniform couplings, on one stem."""

from capsnet.data.subsets import part
from capsnet.report import Results
from capsnet.routing import list_algorithms
from capsnet.studies.couplings import examine_routing
from capsnet.studies.evidence import ERROR, Evidence, Metric
from capsnet.studies.lab import Lab
from capsnet.studies.trained import wrong

MODEL = "compact-capsnet"
UNIFORM = f"{MODEL}:uniform"
CHANGED = Metric("changed", "Answers unlike uniform's", None)
NOTES = [
    "All models have the stem of compact-capsnet, its recipe and equal epochs. Its head was tuned "
    "for dynamic and uniform routing. em and self train with cross-entropy, the others with the "
    "margin loss.",
    "Answers unlike uniform's compares separately trained models of one seed. The figure for cnn "
    "shows how far two models differ anyway.",
    "The largest coupling is the share that a child gives its favourite class: 10% is uniform. "
    "The other coupling figures are the share of a child that goes to another class.",
    "The charts run the trained weights with other numbers of rounds. One round switches routing "
    "off, and the models were trained with three.",
    "A capsule is dead if the mean and the deviation of its activation are both under 0.01 "
    "(Mitterreiter 2023).",
    "The published figures are for the papers' own models and data, with one round as the control.",
]


def run(lab: Lab) -> Results:
    data = lab.load(lab.by_budget("mnist-5k", "fashion-mnist", "fashion-mnist"))
    routed = {f"{MODEL}:{name}": name for name in list_algorithms() if name != "uniform"}
    epochs = lab.by_budget(8, 3, 30)
    models = lab.declare(
        data, [*routed, UNIFORM, "cnn"], epochs=epochs, seeds=lab.by_budget(1, 3, 5)
    )
    lab.fit()

    found = Evidence()
    found.measure(ERROR, wrong(models))
    control = models[UNIFORM].answers()
    changed = {
        name: [a.decisions != b.decisions for a, b in zip(model.answers(), control, strict=True)]
        for name, model in models.items()
        if name != UNIFORM
    }
    found.measure(CHANGED, changed)
    capsules = {name: models[name] for name in (*routed, UNIFORM)}
    sweeps = examine_routing(found, capsules, part(data, "test"))
    for name, algorithm in routed.items():
        text = f"{algorithm} routing beats uniform couplings on {data.name}"
        found.claim(text, name, UNIFORM, ERROR, headline=algorithm in ("dynamic", "em"))
    dynamic, em = f"{MODEL}:dynamic", f"{MODEL}:em"
    text = f"dynamic routing beats a tuned CNN on {data.name}"
    found.claim(text, dynamic, "cnn", ERROR, headline=True)
    found.cite("CapsNet on MNIST, 3 rounds (Sabour et al. 2017)", 0.0025, dynamic, ERROR)
    found.cite("The same, 1 round", 0.0029, UNIFORM, ERROR)
    found.cite("Matrix capsules on smallNORB, 3 rounds (Hinton et al. 2018)", 0.018, em, ERROR)
    found.cite("The same, 1 round", 0.097, UNIFORM, ERROR)
    facts = {"Data": data.name, "Epochs": epochs}
    return found.results(
        "Does routing matter?", NOTES, facts=facts, sweeps=sweeps, sweeps_title="Round by round"
    )
