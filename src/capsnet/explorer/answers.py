"""What the model says about each sample, in words and as rows of scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from capsnet.explorer.pictures import Painter
from capsnet.explorer.running import run
from capsnet.explorer.samples import Sample
from capsnet.inference import Predictions, Predictor
from capsnet.models import Output
from capsnet.text import printable

MOST_ROWS = 10


def describe_sample(predictor: Predictor, painter: Painter, sample: Sample) -> dict[str, Any]:
    """`rows` are the classes or capsules on show, and `order` ranks them, the strongest first."""
    predictor.predict_batch(sample.x[None], [sample.name])  # Refuses what the model cannot take.
    out, answer = run(predictor, sample.x[None])
    rows = _rows(out, answer, sample.target)
    order = sorted(range(len(rows)), key=lambda row: -rows[row]["merit"])
    # Features differ in their units, so they are drawn as the model sees them.
    drawn = predictor.scaling(sample.x[None])[0] if sample.x.ndim == 1 else sample.x
    described = {
        "name": printable(sample.name),
        "picture": painter.picture(drawn),
        "views": painter.views(sample.x),
        "rows": rows,
        "hidden": 0 if answer.task == "regression" else out.scores.shape[1] - len(rows),
        "order": order,
    }
    if (drawing := out.reconstruction) is not None:
        if answer.probabilities is not None:  # Calibration may favour another than the longest.
            winner = torch.tensor([rows[order[0]]["index"]])
            drawing = predictor.model(predictor.scaling(sample.x[None]), winner).reconstruction
        described["reconstruction"] = painter.picture(predictor.scaling.invert(drawing)[0])
    if answer.task == "unlabelled":
        return described
    described["answer"] = in_words(answer, answer.decisions)[0]
    if answer.confidence is not None:
        described["confidence"] = float(answer.confidence[0])
    if sample.target is not None:
        described["truth"] = in_words(answer, sample.target[None])[0]
        scored = answer.task != "regression"
        described["wrong"] = scored and not np.array_equal(answer.decisions[0], sample.target)
    return described


def in_words(answer: Predictions, decisions: np.ndarray) -> list[str]:
    """Each row of `decisions`, or of targets, as text."""
    names = _names(answer.classes)
    if answer.task == "single-label":
        return [names[index] for index in decisions]
    if answer.task == "multi-label":
        return [", ".join(names[i] for i in row.nonzero()[0]) or "none" for row in decisions]
    titles = [f"{name} = " * (len(names) > 1) for name in names[:MOST_ROWS]]
    return [
        ", ".join(f"{title}{_number(value)}" for title, value in zip(titles, row, strict=False))
        for row in decisions
    ]


def _rows(out: Output, answer: Predictions, target: Any) -> list[dict[str, Any]]:
    poses = None if out.poses is None else out.poses[0].flatten(1)
    if answer.probabilities is not None:
        names, merits = _names(answer.classes), answer.probabilities[0].copy()
        columns = {"probability": answer.probabilities[0], "score": answer.scores[0]}
        if answer.task == "single-label":  # Class weights can put another than the likeliest first.
            merits[answer.decisions[0]] += 1
    elif poses is None:
        return []
    else:
        names = [f"capsule {number + 1}" for number in range(len(poses))]
        columns = {"score": answer.scores[0]} if answer.task == "unlabelled" else {}
        merits = columns.get("score", poses.norm(dim=1).numpy())
    chosen = np.argsort(-merits, kind="stable")[:MOST_ROWS]
    if answer.task == "single-label" and target is not None and target not in chosen:
        chosen[-1] = target
    return [
        {"index": index, "name": names[index], "merit": float(merits[index])}
        | {key: float(values[index]) for key, values in columns.items()}
        | ({} if poses is None else {"pose": poses[index]})
        | ({} if out.frames is None else {"frame": out.frames[0, index].tolist()})
        for index in sorted(chosen.tolist())
    ]


def _names(classes: Sequence[Any]) -> list[str]:
    return [printable(str(label)) for label in classes]


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
