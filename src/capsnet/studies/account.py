"""A comparison's account of itself, in words: what was done, and what to beware of."""

import os
import platform
from importlib.metadata import version

import numpy as np
import torch

from capsnet.data import count_duplicates
from capsnet.data.wording import dimensions, some
from capsnet.report import Results
from capsnet.studies.intervals import ASSUMED_RUN_SPREAD
from capsnet.studies.protocol import Protocol
from capsnet.studies.resampling import RESAMPLES
from capsnet.studies.trial import Trial

FEW_GROUPS = 5


def describe_protocol(protocol: Protocol, epochs: int) -> dict[str, str]:
    dataset, splits = protocol.dataset, protocol.splits
    sizes = (len(splits[0].train), len(splits[0].val), len(splits[0].test))
    single = "{:,} train, {:,} validation, {:,} test".format(*sizes)
    grouped = ", by group" if dataset.groups is not None else ""
    outputs = {"single-label": "Classes", "multi-label": "Labels", "regression": "Targets"}
    return {
        "Samples": f"{len(dataset):,} of {dimensions(dataset.input_shape)}",
        outputs[dataset.task]: f"{len(dataset.labels):,}",
        "Split": (single if len(splits) == 1 else f"{len(splits)} folds") + grouped,
        "Seeds": f"{protocol.seeds}{' for each fold' if len(splits) > 1 else ''}",
        "Epochs": str(epochs),
    }


def protocol_warnings(protocol: Protocol) -> list[str]:
    """What is known before training starts."""
    dataset, warnings = protocol.dataset, []
    for fold, split in enumerate(protocol.splits, start=1):
        if duplicates := count_duplicates(dataset, split):
            warnings.append(f"Fold {fold}: " * (len(protocol.splits) > 1) + duplicates.describe())
    if protocol.runs == 1:
        warnings.append(
            "Each model was trained once, so the spread between training runs was not measured. "
            f"The intervals assume that it is {ASSUMED_RUN_SPREAD:.0%} of each model's error, and "
            "leave out any more than that. --seeds 3 measures it."
        )
    if dataset.groups is not None:
        groups = len(np.unique(dataset.groups[protocol.tested]))
        if groups < FEW_GROUPS:
            warnings.append(f"Groups in the test data: {groups}, too few for a narrow interval.")
    if dataset.task == "single-label":
        absent = np.setdiff1d(np.arange(len(dataset.labels)), dataset.y[protocol.tested])
        if len(absent):
            labels = some([dataset.labels[index] for index in absent])
            warnings.append(f"No test sample has the label {labels}, so no score covers it.")
    return warnings


def training_warnings(trial: Trial) -> list[str]:
    warnings = []
    for entrant in trial.entrants:
        runs = trial.metrics(entrant)
        if ailing := [run["warnings"] for run in runs if run["warnings"]]:
            where = f", in {len(ailing)} of {len(runs)} runs" if len(runs) > 1 else ""
            warnings.append(f"{entrant.name}{where}: {' '.join(ailing[0])}")
    return warnings


def annotate(trial: Trial, results: Results) -> Results:
    """The `captions`, `notes` and `environment` for `results`."""
    protocol, metrics = trial.protocol, results["metrics"]
    deciding, several = metrics[results["deciding_metric"]]["in_words"], protocol.runs > 1
    mean = f", as the mean of {protocol.seeds} seeds" if protocol.seeds > 1 else ""
    captions = {
        "rows": f"On {len(protocol.tested):,} test samples{mean}, with 95% intervals. "
        f"The verdict rests on {deciding}, which was fixed before training.",
        "differences": f"Each bar is the paired interval on a difference in {deciding}, and leans "
        "to the better model. A bar that crosses the line is no measurable difference.",
        "costs": f"For one training run{', on average' * several}. Memory is what the run took "
        "beyond the program and the data.",
        "curves": f"The mean of {protocol.runs} runs, inside their range. " * several
        + "Models have different losses, so compare the shapes of those curves, not their heights.",
        "confusion": "Rows are the true class and columns the prediction"
        f"{', summed over the seeds' * (protocol.seeds > 1)}. Colour shows the share of the row.",
    }
    for sweep in results.get("sweeps", [])[:1]:
        captions["sweeps"] = (
            f"{metrics[sweep['metric']]['title']} on {sweep['samples']:,} test images after each "
            "change, with 95% intervals. Each change is assumed to keep the label."
        )
    environment = describe_environment(trial.metrics(trial.entrants[0])[0]["device"])
    return {"captions": captions, "notes": _notes(protocol, results), "environment": environment}


def describe_environment(device: str) -> str:
    threads = torch.get_num_threads()
    return (
        f"capsnet {version('capsnet')}, PyTorch {torch.__version__}, {platform.system()} "
        f"{platform.machine()}, device {device}, CPU threads {threads} of {os.cpu_count()}"
    )


def _notes(protocol: Protocol, results: Results) -> list[str]:
    dataset, folds = protocol.dataset, len(protocol.splits)
    unit = "test samples" if dataset.groups is None else "whole groups"
    notes = [
        "Every model had the same splits, seeds and epochs, and its own fixed recipe. Weights "
        "were chosen, and probabilities calibrated, on validation data alone.",
        f"Intervals come from {RESAMPLES:,} resamples of {unit}, the same for every model"
        f"{', and include the spread between training runs' * (protocol.runs > 1)}.",
    ]
    if folds > 1:
        pooled = " The data's own splits were pooled." * (dataset.given_split is not None)
        notes.append(
            f"Each sample was tested in one of {folds} folds, each with its own seed. Folds share "
            f"training data, and the intervals are widened for that.{pooled}"
        )
    elif dataset.given_split is not None:
        notes.append("The data's own split was kept.")
    if len(results["models"]) > 2:
        notes.append("Within a metric, the intervals on all the differences hold together at 95%.")
    notes.append(
        "No measurable difference does not prove two models equal: the interval says how large "
        "a difference could have gone unseen."
    )
    if not any(model["control"] for model in results["models"]):
        for model in [each["name"] for each in results["models"] if each["routed"]][:1]:
            notes.append(
                f"Routing itself was not tested. Add {model}:uniform to --models for that."
            )
    return notes
