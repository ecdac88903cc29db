"""Looking at trained models: how they cope with changed images, and what their decoders draw."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsnet.data import Dataset
from capsnet.data.pixels import resize
from capsnet.inference import Predictions, load
from capsnet.models import Output
from capsnet.report import Results, png_uri
from capsnet.studies.analysis import analyse, deciding_metric, describe_metric
from capsnet.studies.conditions import Change, image_sweeps, turn_evenly
from capsnet.studies.entrants import Entrant
from capsnet.studies.trial import Trial
from capsnet.studies.verdict import describe_outcome

ANY_ANGLE = "any angle"
MOST_IMAGES = 1000
MOST_VALUES = 2**25
SHOWN_IMAGES = 10
LONGEST_SHOWN_SIDE = 128
UNBALANCED = 1.5
"""The ratio between the largest and smallest class from which plain accuracy misleads."""


def sweep_images(trial: Trial) -> Results:
    """The `rows`, `sweeps` and addition to the `verdict` for a fixed sample of the test images."""
    protocol, dataset = trial.protocol, trial.protocol.dataset
    count = min(MOST_IMAGES, max(MOST_VALUES // math.prod(dataset.input_shape), 100))
    chosen = np.sort(np.random.default_rng(0).permutation(len(protocol.tested))[:count])
    indices, folds = protocol.tested[chosen], protocol.fold_of_tested[chosen]
    x = dataset.batch(indices)
    sweeps = image_sweeps(x.shape[3], black=_value_range(dataset, x)[0])
    changes = {name: each for sweep in sweeps for name, each in sweep.conditions().items()}
    if turns := any(each.options.model == "frame-capsnet" for each in trial.entrants):
        changes[ANY_ANGLE] = turn_evenly
    answers = {each.name: _answer(trial, each, x, folds, changes) for each in trial.entrants}

    shown = deciding_metric(dataset.task, len(dataset.labels))
    metrics = ["accuracy", shown]
    if dataset.y.ndim == 1 and (sizes := np.bincount(dataset.y)).max() < UNBALANCED * sizes.min():
        shown = "accuracy"
    rows, differences = [], {}
    for name in changes:
        found, differences[name] = analyse(
            dataset.y[indices],
            {model: each[name] for model, each in answers.items()},
            metrics,
            condition=name,
            groups=protocol.group_of_tested[chosen],
            folds=folds,
        )
        rows += found
    described = [
        {"title": each.title, "axis": each.axis, "metric": shown, "samples": len(indices)}
        | {"x": each.amounts, "conditions": list(each.conditions())}
        for each in sweeps
    ]
    outcome = ""
    if turns:
        own, gaps = (
            [row for row in each if (row["condition"], row["metric"]) == (ANY_ANGLE, shown)]
            for each in (rows, differences[ANY_ANGLE])
        )
        outcome = describe_outcome(own, gaps, describe_metric(shown, len(indices)))
        outcome = f" On test images turned by any angle, {outcome}."
    return {"rows": rows, "sweeps": described, "verdict": outcome}


def _answer(
    trial: Trial, entrant: Entrant, x: Tensor, folds: np.ndarray, changes: dict[str, Change]
) -> dict[str, list[Predictions]]:
    """By condition and repeat. Each image goes to the model of the fold that held it out."""
    answers: dict[str, list[Predictions]] = {name: [] for name in changes}
    for runs in trial.runs(entrant):
        parts: dict[str, list[Predictions]] = {name: [] for name in changes}
        for fold in np.unique(folds):
            predictor = load(runs[fold].folder, entrant.options.device)
            size = min(predictor.batch_size, entrant.options.batch_size or len(x))
            for batch in x[torch.from_numpy(folds == fold)].split(size):
                for name, change in changes.items():
                    parts[name].append(predictor.predict_batch(change(batch)))
        for name in changes:
            answers[name].append(Predictions.join(parts[name]))
    return answers


def show_samples(trial: Trial) -> tuple[Tensor, dict[str, Output]]:
    """A few test samples, of different classes where possible, and each model's output for them."""
    dataset, test = trial.protocol.dataset, trial.protocol.splits[0].test
    firsts = np.unique(dataset.y[test], axis=0, return_index=True)[1]
    order = list(dict.fromkeys([*firsts, *np.random.default_rng(0).permutation(len(test))]))
    x = dataset.batch(test[order[: SHOWN_IMAGES if dataset.decoding.is_picture else 1]])
    outputs = {}
    for entrant in trial.entrants:
        predictor = load(trial.run(entrant, 0, 0).folder)
        with torch.no_grad():
            out = predictor.model(predictor.scaling(x))
        if out.reconstruction is not None:
            out = out._replace(reconstruction=predictor.scaling.invert(out.reconstruction))
        outputs[entrant.name] = out
    return x, outputs


def draw_reconstructions(
    dataset: Dataset, x: Tensor, outputs: dict[str, Output]
) -> list[dict[str, Any]]:
    """The `galleries` of a report: none unless the samples are pictures and a model draws."""
    drawn = {name: o.reconstruction for name, o in outputs.items() if o.reconstruction is not None}
    if not drawn or not dataset.decoding.is_picture:
        return []
    black, white = _value_range(dataset, x)
    strips = [
        {"name": name, "images": [_thumbnail((image - black) / (white - black)) for image in batch]}
        for name, batch in {"Test images": x, **drawn}.items()
    ]
    caption = "What each decoder draws from the model's capsules, with no true label given."
    return [{"title": "Reconstructions", "caption": caption, "strips": strips}]


def _thumbnail(image: Tensor) -> str:
    shrink = min(LONGEST_SHOWN_SIDE / max(image.shape[1:]), 1)
    pixels = resize(image.numpy(), tuple(math.ceil(side * shrink) for side in image.shape[1:]))
    return png_uri(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))


def _value_range(dataset: Dataset, x: Tensor) -> tuple[float, float]:
    """Black and white, also for arrays in units of their own."""
    low, high = float(x.min()), float(x.max())
    return (0, 1) if dataset.decoding.bit_depth or low == high else (low, high)
