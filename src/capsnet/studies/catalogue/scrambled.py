"""A CNN accepts a face whose parts are misplaced, and capsules do not."""

from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from capsnet.data import Dataset
from capsnet.data.faces import face_twins, generate_faces
from capsnet.data.subsets import changed, part, take
from capsnet.inference import Predictions
from capsnet.report import Results
from capsnet.studies.conditions import swap_quadrants
from capsnet.studies.evidence import ACCURACY, Evidence, Metric
from capsnet.studies.galleries import examples, gallery
from capsnet.studies.lab import NARROW_CAPSNET, Lab
from capsnet.studies.sample_terms import auc_terms
from capsnet.studies.trained import Models, Trained, right

CAPSULES = ("capsnet", "compact-capsnet", "frame-capsnet")
DIGIT_BOX = 20
LEARNED = 0.95
TESTED = 2000
WHOLE = Metric("whole_accepted", "Whole faces accepted")
SCRAMBLED = Metric("scrambled_accepted", "Scrambled faces accepted", False)
TOLD_APART = Metric("told_apart", "Twins told apart")
AUC = Metric("auc", "AUC, whole against scrambled", percent=False, decimals=3)
NOTES = [
    "No paper on capsules gives a figure for this claim. No training image is scrambled.",
    "Models learn to tell faces from heads in which one or two parts are missing or are other "
    "marks. Each test face has a twin with the same parts in other places. A pair is told apart "
    "if the face is called a face and its twin is not.",
    f"In a cut-up digit, the quadrants of the central {DIGIT_BOX}x{DIGIT_BOX} pixels trade places "
    "diagonally. Each run is judged by its top score or by its top probability, whichever tells "
    "cut-up validation digits from whole ones better. An AUC of 0.5 is chance.",
    "cnn pools over all positions. cnn-small ends in a dense layer, which sees where things are.",
    f"The standard budget tests on {TESTED:,} of MNIST's test digits.",
]


def run(lab: Lab) -> Results:
    faces = lab.load(generate_faces(lab.by_budget(4000, 8000, 50_000)))
    digits = lab.digits(train=15_000, val=1000, test=TESTED)
    declare = partial(
        lab.declare,
        names=[*CAPSULES, "cnn-small", "cnn"],
        seeds=lab.by_budget(1, 3, 5),
        model_options=lab.by_budget(NARROW_CAPSNET, {}, {}),
    )
    on_faces = declare(faces, epochs=lab.by_budget(8, 8, 20), tag="faces")
    on_digits = declare(digits, epochs=lab.by_budget(4, 3, 30), tag="digits")
    lab.fit()

    found = Evidence()
    strips = _scramble_faces(found, on_faces, faces) | _cut_up_digits(found, on_digits, digits)
    for name in CAPSULES:
        text, headline = f"{name} rejects", name != "compact-capsnet"
        faces_text = f"{text} scrambled faces better than a tuned CNN"
        found.claim(faces_text, name, "cnn", TOLD_APART, "faces", headline=headline)
        digits_text = f"{text} cut-up digits better than a tuned CNN"
        found.claim(digits_text, name, "cnn", AUC, "digits", headline=headline)
    text = "capsnet rejects scrambled faces better than a small CNN"
    found.claim(text, "capsnet", "cnn-small", TOLD_APART, "faces")
    found.warnings += [
        f"{name} tells faces from other heads with only {score.mean():.0%} accuracy, so its "
        "answers for scrambled faces say little."
        for name, score in right(on_faces).items()
        if score.mean() < LEARNED
    ]
    return found.results(
        "Parts in the wrong places",
        NOTES,
        facts={"Data": f"{len(faces):,} generated heads, and {len(digits):,} of {digits.name}"},
        galleries=[gallery("The test images", "Training shows neither kind of twin.", strips)],
    )


def _scramble_faces(found: Evidence, models: Models, data: Dataset) -> dict[str, Tensor]:
    test, face = part(data, "test"), data.labels.index("face")
    whole, twins = (replace(test, x=x, y=np.full_like(test.y, face)) for x in face_twins(len(test)))
    accepted, fooled = right(models, whole), right(models, twins)
    measure = partial(found.measure, condition="faces", table="Faces")
    measure(ACCURACY, right(models))
    measure(WHOLE, accepted)
    measure(SCRAMBLED, fooled)
    measure(TOLD_APART, {name: accepted[name] & ~fooled[name] for name in models})
    others = take(test, np.flatnonzero(test.y != face))
    sets = {"Not faces, as in training": others, "Faces": whole, "Their scrambled twins": twins}
    return {name: examples(each) for name, each in sets.items()}


def _cut_up_digits(found: Evidence, models: Models, data: Dataset) -> dict[str, Tensor]:
    cut = partial(changed, change=partial(swap_quadrants, DIGIT_BOX))
    val, test = ((whole, cut(whole)) for whole in (part(data, "val"), part(data, "test")))

    def separation(model: Trained) -> np.ndarray:
        best = _auc_by_signal(model, *val).mean(2).argmax(1)
        return _auc_by_signal(model, *test)[np.arange(len(best)), best]

    measure = partial(found.measure, condition="digits", table="Digits")
    measure(ACCURACY, right(models))
    measure(AUC, {name: separation(model) for name, model in models.items()})
    return {"Digits": examples(test[0]), "Their cut-up twins": examples(test[1])}


def _auc_by_signal(model: Trained, whole: Dataset, cut: Dataset) -> np.ndarray:
    """[seeds, 2, N]"""

    def signals(answers: Predictions) -> tuple[np.ndarray, np.ndarray]:
        return answers.scores.max(1), np.asarray(answers.confidence)

    seeds = zip(model.answers(whole), model.answers(cut), strict=True)
    return np.array([list(map(auc_terms, signals(a), signals(b))) for a, b in seeds])
