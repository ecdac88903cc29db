"""Matrix capsules generalise to azimuths and elevations that training never shows."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from capsnet.data import Dataset, Split, Viewpoints, load_dataset
from capsnet.data.optional_sets import has_smallnorb, read_coil20
from capsnet.data.subsets import own_split, part
from capsnet.data.viewpoints import ANGLES, Angle
from capsnet.report import Results
from capsnet.studies import equal_footing
from capsnet.studies.evidence import ERROR, Evidence
from capsnet.studies.galleries import gallery, spread_rows
from capsnet.studies.lab import Lab

BASELINE, FRAMES, SIDE = "cnn-2018", "frame-capsnet", 32
SHARPNESS = 0.03125
TESTED = 4000
PUBLISHED = {"azimuth": (0.135, 0.200), "elevation": (0.123, 0.178)}
NOTES = [
    "As in the paper, training sees azimuths from 300 to 40 degrees, or the three lowest "
    "elevations. solids and smallNORB test on other objects than training saw.",
    "COIL-20 has one object for each class. Of its familiar views, every second one trains, and "
    "the rest validate and test in turn. Neighbouring views are much alike, so its familiar error "
    "is near zero for any model, and matching says little there.",
    equal_footing.NOTE,
    f"EM routing has a sharpness of {SHARPNESS}, which did best on the validation split of solids "
    "with all its viewpoints. Intervals resample whole objects.",
    f"The standard budget tests on at most {TESTED:,} images of a set.",
]


def run(lab: Lab) -> Results:
    capsules = lab.by_budget("matrix-capsnet-small", "matrix-capsnet-small", "matrix-capsnet")
    images, tasks = lab.by_budget(8000, 56_000, 2_500_000), {}
    for data, angle in _tasks(lab):
        train = len(own_split(data).train)
        declare = partial(
            lab.declare,
            data,
            epochs=min(images / train, lab.by_budget(30, 100, 300)),
            seeds=lab.by_budget(1, 3, 3),
            tag=f"{data.name}-{angle}",
            model_options={capsules: {"routing_options": {"sharpness": SHARPNESS}}},
        )
        tasks[data.name, angle] = data, declare, declare([capsules, FRAMES, BASELINE, "cnn"])
    lab.fit()

    found, strips = Evidence(), {}
    cited = "smallnorb" if ("smallnorb", "azimuth") in tasks else "solids"
    for (name, angle), (data, declare, models) in tasks.items():
        states = equal_footing.match(lab, models, (capsules, BASELINE), declare)
        test, task = part(data, "test"), f"{name}, {angle}s"
        familiar = _viewpoints(test).familiar(angle)
        for state, rivals in states.items():
            wrong = {model: 1 - each.right().astype(float) for model, each in rivals.items()}
            for views, rows in {"familiar": familiar, "novel": ~familiar}.items():
                errors = {model: each[:, rows] for model, each in wrong.items()}
                objects = _viewpoints(test).instance[rows]
                found.measure(
                    ERROR, errors, f"{task}, {views}, {state}", table=task, groups=objects
                )
        equal, full = f"{task}, novel, matched", f"{task}, novel, fully trained"
        where, headline = f"on novel {angle}s of {name}", name == cited
        text = f"matrix capsules beat the paper's CNN {where} at matched accuracy"
        found.claim(text, capsules, BASELINE, ERROR, equal, headline=headline)
        text = f"fully trained, matrix capsules beat a tuned CNN {where}"
        found.claim(text, capsules, "cnn", ERROR, full, headline=headline and angle == "azimuth")
        found.claim(f"{FRAMES} beats a tuned CNN {where}", FRAMES, "cnn", ERROR, full)
        if headline:
            ours, theirs = PUBLISHED[angle]
            source = f"novel {angle}s of smallNORB (Hinton et al. 2018)"
            found.cite(f"Matrix capsules on {source}", ours, capsules, ERROR, equal)
            found.cite(f"The paper's CNN on {source}", theirs, BASELINE, ERROR, equal)
        if angle == "azimuth":
            for views, rows in {"familiar": familiar, "novel": ~familiar}.items():
                x = test.batch(np.flatnonzero(rows)[spread_rows(rows.sum())])[:, :1]
                strips[f"{name}, {views}"] = (x - x.min()) / (x.max() - x.min())
    sets = ", ".join(dict.fromkeys(name for name, _ in tasks))
    return found.results(
        "Viewpoints that training never shows",
        NOTES,
        facts={"Data": sets, "Images seen in a run": f"At most about {images:,}"},
        galleries=[gallery("Test images by azimuth", "One eye's view of a stereo pair.", strips)],
    )


def _tasks(lab: Lab) -> Iterator[tuple[Dataset, Angle]]:
    """Sets whose training and validation splits hold only the familiar part of an angle."""
    most = lab.by_budget({"val": 300, "test": 1500}, {"val": 1000, "test": TESTED}, {})
    for name in ["solids", *["smallnorb"] * has_smallnorb()]:
        whole = load_dataset(name)
        split = lab.split(whole)
        for angle in ANGLES:
            familiar = _viewpoints(whole).familiar(angle)
            train, val = (rows[familiar[rows]] for rows in (split.train, split.val))
            yield lab.load(whole, Split(train, val, split.test), **most), angle
    if coil := read_coil20(SIDE):
        seen = _viewpoints(coil)
        turn = np.where(seen.familiar("azimuth"), seen.azimuth // 5 % 4, 3)
        parts = (turn % 2 == 0, turn == 1, turn == 3)
        yield lab.load(coil, Split(*map(np.flatnonzero, parts))), "azimuth"


def _viewpoints(dataset: Dataset) -> Viewpoints:
    assert dataset.viewpoints is not None
    return dataset.viewpoints
