"""Capsules that predict transformed images learn poses, with no labels."""

from typing import Any

from capsnet.data import Dataset, load_dataset
from capsnet.data.subsets import on_canvas
from capsnet.models import configure, outline
from capsnet.options.data import DataOptions
from capsnet.report import Results
from capsnet.report.results import Row
from capsnet.studies import pose_pictures as pictures
from capsnet.studies.lab import Lab
from capsnet.studies.pose_probes import METRICS, Probe, estimates

MODEL = "transforming-autoencoder"
CANVAS, SMALL_SHIFT, LARGE_SHIFT, AFFINE_SHIFT = 40, 3, 8, 10
SMALL, LARGE = f"Shifts of up to {SMALL_SHIFT} pixels", f"Shifts of {LARGE_SHIFT} pixels"
NOTES = [
    "The paper reports only pictures, so there is no published figure to set beside ours.",
    "No model reads a label. All but paper-loss add two terms to the paper's prediction error. "
    "Both compare the poses in the two images of a pair with the known transformation.",
    "paper-loss keeps the units and the recipe that were tuned with those terms. It shows what "
    "they add here, and is no reproduction of the paper's own result.",
    "Prediction, copying and the mean image are mean squared errors for each pixel, where white "
    "is 1. The mean image is that of the very targets that are scored.",
    "A transformation is read back from the two images' poses alone. Shift errors are mean "
    "distances, in pixels (3-D: object radii). Rotation and scale errors are medians, and scale "
    "is that of the worse axis.",
    "Capsules are weighted by their presence in the first image, as in training. For the large "
    "shifts, a second column weights them by the product of their presences in both images.",
    f"A shift of {LARGE_SHIFT} pixels is that long along one axis, and no longer along the other.",
    "Each model was trained once. Intervals cover the choice of test images (3-D: of objects), "
    "and leave out the spread between training runs. --seed trains another set.",
    "The two-level model sees a pair for each level in every step. So the one-level model trains "
    "for twice its recipe's epochs, and both see as many pairs.",
]


def run(lab: Lab) -> Results:
    unlabelled, effort = DataOptions(task="unlabelled"), lab.by_budget(0.15, 1, 10)
    digits = load_dataset(lab.by_budget("mnist-5k", "mnist", "mnist"), unlabelled)
    canvas, solids = on_canvas(digits, CANVAS), load_dataset("solids", unlabelled)

    def declare(
        name: str, description: str, data: Dataset, longer: int = 1, **options: Any
    ) -> Probe:
        trained = lab.declare_one(
            name, description, data, effort * longer, model=MODEL, model_options=options
        )
        return Probe(name, lambda: next(trained.predictors()), data, lab.split(data).test)

    plain = declare("translation", "30 capsules with x and y", digits)
    affine = declare("affine", "3x3 poses on 40x40", canvas, transform="affine", shift=AFFINE_SHIFT)
    solid = declare("3d", "4x4 poses from stereo pairs", solids, transform="3d")
    two = declare("two-levels", "30 parts and 30 wholes on 40x40", canvas, levels=2)
    capsules = _capsules_of_equal_size(canvas)
    rival = f"{capsules} capsules on 40x40"
    one = declare("one-level", rival, canvas, longer=2, capsules=capsules, shift=LARGE_SHIFT)
    paper = declare("paper-loss", "As translation, on prediction alone", digits, consistency=0.0)
    lit = declare("lighting", "As translation, with brightness and contrast", digits, lighting=True)
    lab.fit()

    trials = [
        (SMALL, plain, plain.changes),
        (SMALL, paper, paper.changes),
        ("Shifts and light", lit, lit.changes),
        ("Affine MNIST", affine, affine.affine_mnist()),
        ("New viewpoints of unseen objects", solid, solid.changes),
        (LARGE, two, two.ring_of_shifts(LARGE_SHIFT)),
        (LARGE, one, one.ring_of_shifts(LARGE_SHIFT)),
    ]
    errors = {probe.name: probe.measure(changes) for _, probe, changes in trials}
    for probe in (two, one):
        errors[probe.name] |= probe.joint_shift_errors(probe.ring_of_shifts(LARGE_SHIFT))
    rows = [row for name, probe, _ in trials for row in probe.rows(name, errors[probe.name])]
    for probe in (two, one):
        rows += probe.rows("The next six frames of a moving digit", probe.film_errors())
    gaps = {"gap": errors[two.name]["shift_error"] - errors[one.name]["shift_error"]}
    gap = estimates(gaps, lambda each: {"gap": float(each["gap"].mean())})["gap"]
    return {
        "title": "Transforming autoencoders",
        "verdict": _verdict(rows, gap),
        "facts": {
            "Digits": f"{digits.name}, {len(plain.test):,} to test",
            "Objects": f"solids, {len(solid.test):,} views to test",
        },
        "metrics": METRICS,
        "rows": rows,
        "two_levels_minus_one": gap,
        "captions": {"rows": "Errors on test images, with 95% intervals."},
        "scatters": [pictures.poses_before_and_after(each, SMALL_SHIFT) for each in (plain, paper)],
        "galleries": [
            *(
                pictures.predictions(p, changes)
                for _, p, changes in trials
                if p not in (paper, one)
            ),
            pictures.moving_digit(one),
            pictures.generative_fields(plain),
        ],
        "notes": NOTES,
    }


def _capsules_of_equal_size(data: Dataset) -> int:
    def size(**options: int) -> int:
        model = outline(configure(MODEL, data.input_shape, 0, "unlabelled", options))
        return sum(parameter.numel() for parameter in model.parameters())

    each = size(capsules=2) - size(capsules=1)
    return 1 + round((size(levels=2) - size(capsules=1)) / each)


def _verdict(rows: list[Row], gap: dict[str, float]) -> str:
    at = {(row["model"], row["metric"]): row["value"] for row in rows}
    ratios = ", ".join(f"{at[name, 'relative_error']:.2f}" for name in ("translation", "affine"))
    outcome = (
        "better than" if gap["high"] < 0 else "worse than" if gap["low"] > 0 else "no better than"
    )
    return (
        f"Poses give back a shift to {at['translation', 'shift_error']:.2f} pixel "
        f"({at['paper-loss', 'shift_error']:.2f} when trained on prediction alone), a rotation to "
        f"{at['affine', 'rotation_error']:.1f} degrees and a scale to "
        f"{at['affine', 'scale_error']:.1%}. Prediction error is {ratios} and "
        f"{at['3d', 'relative_error']:.2f} times the best baseline's for translation, affine and "
        f"3-D. Two levels read back shifts of {LARGE_SHIFT} pixels {outcome} one level of equal "
        f"size: {at['two-levels', 'shift_error']:.2f} against {at['one-level', 'shift_error']:.2f}."
        " Weighting capsules by their presence in both images gives "
        f"{at['two-levels', 'joint_shift_error']:.2f} against "
        f"{at['one-level', 'joint_shift_error']:.2f}."
    )
