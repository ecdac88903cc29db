"""Looking inside the routing of a trained compact-capsnet."""

from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsnet.data import Dataset
from capsnet.inference import Predictor
from capsnet.studies.evidence import ERROR, TEST, Evidence, Metric
from capsnet.studies.trained import Models, batches
from capsnet.training.health import CapsuleWatch

ROUNDS = (1, 2, 3, 4, 5, 6)
MOST_IMAGES = 2000
_share = partial(Metric, higher_is_better=None, decimals=1, fraction=False)
LARGEST = _share("largest_coupling", "Largest coupling")
VARIES = _share("coupling_variation", "Couplings unlike their mean")
MOVED = _share("coupling_step", "Couplings moved by the last round")
SWITCHED = Metric("switched", "Answers changed by switching routing off", None)
DEAD = Metric("dead", "Dead capsules", False, decimals=1)


def examine_routing(found: Evidence, models: Models, test: Dataset) -> list[dict[str, Any]]:
    """Measure the couplings of `models`, and return the `sweeps` over the number of rounds."""
    rows = np.random.default_rng(0).permutation(len(test))[:MOST_IMAGES]
    x, y = test.batch(rows), torch.from_numpy(test.y[rows])
    values: dict[tuple[str, Metric], dict[str, list[Tensor]]] = defaultdict(dict)
    for name, model in models.items():
        for predictor in model.predictors():
            for key, each in _examine(predictor, x, y).items():
                values[key].setdefault(name, []).append(each)
    for (condition, metric), by_model in values.items():
        table = f"Inside the head, on {len(rows):,} test images" if condition == TEST else None
        arrays = {name: torch.stack(seeds).numpy() for name, seeds in by_model.items()}
        found.measure(metric, arrays, condition, table=table)
    return [
        {"title": metric.title, "axis": "Rounds", "metric": metric.name, "samples": len(rows)}
        | {"x": ROUNDS, "conditions": [f"rounds {n}" for n in ROUNDS], "from_zero": False}
        for metric in (ERROR, LARGEST, MOVED)
    ]


@torch.no_grad()
def _examine(predictor: Predictor, x: Tensor, y: Tensor) -> dict[tuple[str, Metric], Tensor]:
    model: Any = predictor.model
    maps = [model.stem(batch) for batch in batches(predictor, x)]

    def route() -> tuple[Tensor, Tensor]:
        """The answers [N], and the last round's couplings [N, children, classes]."""
        parts = [model.head(batch, return_couplings=True) for batch in maps]
        answers = torch.cat([each.activations.argmax(1) for each in parts])
        return answers.cpu(), torch.cat([each.couplings[-1] for each in parts]).cpu()

    with CapsuleWatch(model) as layers:
        answers, couplings = route()
    found = {
        (TEST, LARGEST): couplings.amax(2).mean(1),
        (TEST, VARIES): _distance(couplings, couplings.mean(0)),
        (TEST, DEAD): torch.cat([layer.stuck()["dead"] for layer in layers.values()]),
    }
    routing, before = model.head.classes.routing, None
    for rounds in ROUNDS if getattr(routing, "iterations", 1) > 1 else ():
        routing.iterations, condition = rounds, f"rounds {rounds}"
        chosen, couplings = route()
        found[condition, ERROR] = chosen != y
        found[condition, LARGEST] = couplings.amax(2).mean(1)
        if before is None:
            found[TEST, SWITCHED] = chosen != answers
        else:
            found[condition, MOVED] = _distance(couplings, before)
        before = couplings
    return found


def _distance(couplings: Tensor, others: Tensor) -> Tensor:
    """[N]: the share of a child that goes elsewhere, averaged over the children."""
    return (couplings - others).abs().sum(-1).mean(-1) / 2
