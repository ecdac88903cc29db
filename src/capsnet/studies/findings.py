"""What a finished trial found: the content of results.json and predictions.csv."""

from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from capsnet.inference import Predictions
from capsnet.report import FORMAT_VERSION, Results
from capsnet.studies import account
from capsnet.studies.analysis import analyse, deciding_metric, describe_metric
from capsnet.studies.entrants import Entrant, routing_controls
from capsnet.studies.probes import draw_reconstructions, show_samples, sweep_images
from capsnet.studies.shipping import choose_to_ship
from capsnet.studies.trial import Trial
from capsnet.studies.verdict import write_verdict
from capsnet.text import csv_line
from capsnet.training.metrics import METRICS


def gather_results(trial: Trial, data: Any) -> Results:
    """`data` is the data set as the user gave it."""
    protocol, dataset = trial.protocol, trial.protocol.dataset
    targets = dataset.y[protocol.tested]
    metrics = {name: describe_metric(name, len(targets)) for name in METRICS[dataset.task]}
    deciding = deciding_metric(dataset.task, len(dataset.labels))
    predictions = {entrant.name: trial.predictions(entrant) for entrant in trial.entrants}
    rows, differences = analyse(
        targets,
        predictions,
        list(metrics),
        groups=protocol.group_of_tested,
        folds=protocol.fold_of_tested,
    )
    samples, outputs = show_samples(trial)
    controls = routing_controls(trial.entrants)
    verdict = write_verdict(
        [row for row in rows if row["metric"] == deciding],
        [row for row in differences if row["metric"] == deciding],
        metrics[deciding],
        capsules=[name for name, out in outputs.items() if out.poses is not None],
        controls=controls,
        one_run=protocol.runs == 1,
    )
    models = [
        _describe_model(trial, entrant)
        | {"control": controls.get(entrant.name)}
        | {"confusion": _confusion(targets, predictions[entrant.name])}
        for entrant in trial.entrants
    ]
    settings = trial.settings()
    results = {
        "format_version": FORMAT_VERSION,
        "title": f"Model comparison on {dataset.name}",
        "verdict": verdict,
        "ship": choose_to_ship(trial, data, deciding, metrics[deciding]),
        "warnings": account.protocol_warnings(protocol) + account.training_warnings(trial),
        "facts": account.describe_protocol(protocol, settings["epochs"]),
        "settings": settings,
        "task": dataset.task,
        "labels": list(dataset.labels),
        "deciding_metric": deciding,
        "metrics": metrics,
        "rows": rows,
        "differences": differences,
        "models": models,
        "curves": learning_curves({e.name: trial.metrics(e) for e in trial.entrants}, metrics),
        "galleries": draw_reconstructions(dataset, samples, outputs),
    }
    # A regression target may be the very position or size that a change alters.
    if dataset.decoding.is_picture and dataset.task != "regression":
        swept = sweep_images(trial)
        results |= {"rows": rows + swept["rows"], "sweeps": swept["sweeps"]}
        results["verdict"] = verdict + swept["verdict"]
    return results | account.annotate(trial, results)


def tabulate_predictions(trial: Trial) -> str:
    """CSV with a row for each model, seed and test sample."""
    lines: list[str] = []
    for entrant in trial.entrants:
        for repeat, runs in enumerate(trial.runs(entrant)):
            for fold, run in enumerate(runs):
                truth = replace(run.predictions, decisions=run.targets)
                # The answer is one column, or for regression one for each target.
                answer = slice(1, None if truth.task == "regression" else 2)
                if not lines:
                    columns = truth.columns()
                    true = [f"true_{name}" for name in columns[answer]]
                    header = ["model", "seed", "fold", columns[0], *true, *columns[1:]]
                    lines.append(csv_line(header))
                where = [entrant.name, trial.protocol.run_seed(repeat, fold), fold + 1]
                for right, given in zip(truth.rows(), run.predictions.rows(), strict=True):
                    lines.append(csv_line([*where, given[0], *right[answer], *given[1:]]))
    return "".join(lines)


def _describe_model(trial: Trial, entrant: Entrant) -> dict[str, Any]:
    runs = trial.metrics(entrant)
    return {
        "name": entrant.name,
        "description": entrant.description,
        "routed": entrant.identity().model_options.get("routing") not in (None, "uniform"),
        "parameters": runs[0]["parameters"],
        "train_seconds": fmean(run["train_seconds"] for run in runs),
        "peak_memory_mb": fmean(run["peak_memory_mb"] for run in runs),
        "runs": [
            run.folder.relative_to(trial.folder).as_posix()
            for folds in trial.runs(entrant)
            for run in folds
        ],
    }


def _confusion(targets: np.ndarray, seeds: list[Predictions]) -> list[list[int]] | None:
    """(true, predicted, count) for the cells that are not empty."""
    if targets.ndim > 1:
        return None
    pairs = np.concatenate([np.c_[targets, each.decisions] for each in seeds])
    return np.column_stack(np.unique(pairs, axis=0, return_counts=True)).tolist()


def learning_curves(
    records: dict[str, list[dict[str, Any]]], metrics: dict[str, Any]
) -> list[dict[str, Any]]:
    """The `curves` of a report, from the metrics.json of each model's runs."""
    histories = {name: [run["history"] for run in runs] for name, runs in records.items()}
    watched = "mae" if "mae" in metrics else "accuracy"
    titles = {
        f"val_{watched}": f"Validation {metrics[watched]['in_words']}",
        "loss": "Training loss",
    }
    curves = []
    for key, title in titles.items():
        lines = {}
        for name, runs in histories.items():
            values = np.array([[epoch[key] for epoch in run] for run in runs])
            ends = {"value": values.mean(0), "low": values.min(0), "high": values.max(0)}
            lines[name] = {end: line.tolist() for end, line in ends.items()}
        curves.append({"title": title, "percent": key == "val_accuracy", "models": lines})
    return curves
