"""Which model to ship, and the command that trains it."""

import json
import math
import os
import shlex
from dataclasses import fields
from statistics import fmean
from typing import Any

from capsnet.options.training import TrainOptions
from capsnet.report.results import format_value
from capsnet.studies.trial import Trial

NOT_IN_THE_COMMAND = ("out", "quiet")


def choose_to_ship(trial: Trial, data: Any, name: str, metric: dict[str, Any]) -> dict[str, Any]:
    """The best model by the metric `name` on the validation splits. Ties go to the smaller one."""
    scores, sizes = {}, {}
    for entrant in trial.entrants:
        runs = trial.metrics(entrant)
        defined = [run["val"][name] for run in runs if run["val"][name] is not None]
        scores[entrant.name] = fmean(defined) if defined else math.nan
        sizes[entrant.name] = runs[0]["parameters"]
    sign = -1 if metric["higher_is_better"] else 1
    ranks = {model: math.inf if math.isnan(x) else sign * x for model, x in scores.items()}
    best = min(trial.entrants, key=lambda each: (ranks[each.name], sizes[each.name]))
    listed = ", ".join(f"{model} {format_value(x, metric)}" for model, x in scores.items())
    return {
        "model": best.name,
        "validation": scores,
        "reason": f"Ship {best.name}, chosen by validation {metric['in_words']} ({listed}) and "
        "never by test scores. This trains it:",
        "command": train_command(data, best.options),
    }


def train_command(data: Any, options: TrainOptions) -> str:
    """For a POSIX shell or, if `data` is an object in memory, for Python."""
    defaults = vars(TrainOptions())
    chosen: dict[str, Any] = {"model": options.model} | {
        field.name: value
        for field in fields(options)
        if (value := getattr(options, field.name)) != defaults[field.name]
        and field.name not in NOT_IN_THE_COMMAND
    }
    if not isinstance(data, str | os.PathLike):
        keywords = ", ".join(f"{name}={value!r}" for name, value in chosen.items())
        return f"capsnet.train(data, {keywords})"
    path = os.fspath(data)
    words = ["capsnet", "train", f"./{path}" if path.startswith("-") else path]
    for name, value in chosen.items():
        flag = name.replace("_", "-")
        if isinstance(value, dict):
            words += [f"--{flag}.{option}={_text(each)}" for option, each in value.items()]
        elif value is False:
            words.append(f"--no-{flag}")
        elif _text(value).startswith("-"):
            words.append(f"--{flag}={value}")
        else:
            words += [f"--{flag}", _text(value)]
    return shlex.join(words)


def _text(value: Any) -> str:
    return json.dumps(value) if value is None or isinstance(value, bool) else str(value)
