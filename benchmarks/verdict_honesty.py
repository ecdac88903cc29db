"""How often the verdict of `capsnet compare` names a winner among simulated models.

    python benchmarks/verdict_honesty.py [--trials 1000]

For equally good models, that should be 5% of the time or less. The last column gives the first
model a real lead, and counts how often that lead over the last model is found.
"""

import argparse
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from capsnet.inference import Predictions
from capsnet.studies.analysis import analyse, deciding_metric


@dataclass(frozen=True)
class World:
    """Spreads are standard deviations of a model's skill, in probits: 0.03 is 5% of its error."""

    samples: int = 200
    seeds: int = 3
    models: int = 2
    accuracy: float = 0.85
    rare_share: float = 0.5
    """The share of the second of two classes."""
    classes: int = 2
    """More than two are of equal sizes."""
    pure_groups: bool = False
    """Whether all samples of a group have one class, as a patient has one diagnosis."""
    groups: int = 0
    """Of unequal sizes. Each model has its own luck with each group, the same for every seed."""
    run_spread: float = 0.03
    folds: int = 1
    """With several, real classifiers are trained, so that the folds do share training data."""
    task: str = "single-label"
    lead: float = 0.1
    """In accuracy; for regression, as a share of the error."""


WORLDS = {
    "1 seed, 200 samples": World(seeds=1),
    "1 seed, 5,000 samples": World(seeds=1, samples=5000, lead=0.04),
    "1 seed, 1,000 samples at 97%": World(seeds=1, samples=1000, accuracy=0.97, lead=0.025),
    "1 seed, 30 samples": World(seeds=1, samples=30, accuracy=0.6, lead=0.35),
    "1 seed, 8 of 200 in one class": World(seeds=1, rare_share=0.04, accuracy=0.6, lead=0.35),
    "1 seed, 12 groups": World(seeds=1, samples=600, groups=12, accuracy=0.7, lead=0.25),
    "1 seed, 200 classes of 2 samples": World(seeds=1, samples=400, classes=200),
    "1 seed, 5 models": World(seeds=1, samples=1000, models=5),
    "2 seeds, 200 samples": World(seeds=2),
    "2 seeds, 1,000 samples, unsteady": World(seeds=2, samples=1000, run_spread=0.15),
    "3 seeds, 200 samples": World(),
    "3 seeds, 1,000 samples": World(samples=1000, lead=0.04),
    "3 seeds, 5,000 samples, unsteady": World(samples=5000, run_spread=0.15),
    "3 seeds, 20 of 200 in one class": World(rare_share=0.1, accuracy=0.75, lead=0.2),
    "3 seeds, 5 groups": World(samples=300, groups=5, accuracy=0.6, lead=0.35),
    "3 seeds, 8 groups, each of one class": World(
        groups=8, pure_groups=True, accuracy=0.6, lead=0.35
    ),
    "3 seeds, 40 groups, unbalanced": World(samples=600, groups=40, rare_share=0.2),
    "3 seeds, 3 models": World(models=3),
    "3 seeds, multi-label": World(task="multi-label"),
    "3 seeds, regression": World(task="regression", lead=0.2),
    "3 seeds, regression, 12 groups": World(task="regression", groups=12, lead=0.5),
    "5 seeds, 200 samples": World(seeds=5),
    "5 seeds, 1,000 samples, unsteady": World(seeds=5, samples=1000, run_spread=0.15),
    "5 folds, 150 samples": World(seeds=1, samples=150, folds=5, accuracy=0.75, lead=0.2),
    "5 folds, at chance": World(seeds=1, samples=150, folds=5, accuracy=0.5, lead=0.3),
    "5 folds, 1,000 samples, unsteady": World(seeds=1, samples=1000, folds=5, run_spread=0.15),
    "5 folds, 3 seeds, 3 models": World(samples=300, folds=5, models=3, accuracy=0.8, lead=0.15),
    "1 seed, 200 samples, unsteady": World(seeds=1, run_spread=0.15),
    "1 seed, 1,000 samples, unsteady": World(seeds=1, samples=1000, run_spread=0.15),
}


def simulate(world: World, lead: float, seed: int) -> list[dict]:
    """The differences on the deciding metric for one comparison, which are all a verdict sees."""
    rng, count = np.random.default_rng(seed), world.samples
    classes = rng.permutation(np.arange(count) < world.rare_share * count).astype(int)
    if world.classes > 2:
        classes = np.arange(count) % world.classes
    groups = np.arange(count)
    if world.groups:
        sizes = rng.dirichlet(np.full(world.groups, 3.0))
        groups = np.r_[np.arange(world.groups), rng.choice(world.groups, count, p=sizes)][:count]
    if world.pure_groups:
        classes = groups % world.classes
    folds = classes.argsort().argsort() % world.folds
    difficulty, predictions = rng.normal(size=count), {}
    targets = {
        "single-label": classes,
        "multi-label": (rng.random((count, 3)) < [0.5, 0.3, 0.1]).astype(np.float32),
        "regression": rng.normal(size=(count, 1)),
    }[world.task]
    for model in range(world.models):
        gain = lead * (model == 0)
        skill = ndtri(min(world.accuracy + gain, 0.999))
        if world.folds > 1:
            runs = _cross_validate(world, rng, skill, folds)
        else:
            # Of unit variance: hard samples, the model's own weak spots, and each run's luck.
            lasting = 0.7 * difficulty + 0.5 * rng.normal(size=count)[groups]
            luck = 0.51 * rng.normal(size=(world.seeds, count))
            runs = skill + lasting + luck + world.run_spread * rng.normal(size=(world.seeds, 1))
        if world.task == "regression":
            runs = (runs - skill) * (1 - gain) * np.exp(rng.normal(0, 0.05, (world.seeds, 1)))
        predictions[f"model {model}"] = [_answers(world.task, targets, run) for run in runs]
    metric = deciding_metric(world.task, 1)
    return analyse(targets, predictions, [metric], groups=groups, folds=folds)[1]


def _cross_validate(world, rng, skill, folds) -> np.ndarray:
    """Margins [seeds, N] of a nearest-mean classifier, on features that are this model's own.

    Each sample is taken times the sign of its class, so a positive margin is a right answer.
    """
    features = 20
    signed = rng.normal(size=(world.samples, features)) + skill / np.sqrt(features)
    margins = np.empty((world.seeds, world.samples))
    for fold in range(world.folds):
        direction = signed[folds != fold].mean(0)
        for row in margins:
            jolted = direction / np.linalg.norm(direction) + 0.05 * rng.normal(size=features)
            row[folds == fold] = signed[folds == fold] @ jolted + world.run_spread * rng.normal()
    return margins


def _answers(task: str, targets: np.ndarray, margins: np.ndarray) -> Predictions:
    """Right where the margin is positive; for regression, off by the margin."""
    probabilities, decisions = None, targets + margins[:, None]
    if task == "single-label":
        decisions = np.where(margins > 0, targets, targets == 0)
    elif task == "multi-label":
        probabilities = ndtr((2 * targets - 1) * margins[:, None])
        decisions = probabilities.round()
    return Predictions(
        task=task,
        classes=[],
        inputs=[],
        scores=margins,
        probabilities=probabilities,
        decisions=decisions,
    )


def false_winners(world: World, trials: int) -> float:
    """The share of comparisons of equally good models in which any model beats any other."""
    results = (simulate(world, 0, seed) for seed in range(trials))
    return np.mean([any(row["winner"] for row in rows) for rows in results])


def leads_found(world: World, trials: int) -> float:
    results = (simulate(world, world.lead, seed) for seed in range(trials))
    return np.mean([rows[world.models - 2]["winner"] == "model 0" for rows in results])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000, help="comparisons for each row")
    trials = parser.parse_args().trials
    print("| Setting | False winners | Real lead | Found |\n|---|---|---|---|")
    for name, world in WORLDS.items():
        false, found = false_winners(world, trials), leads_found(world, trials // 5)
        unit = "% of the error" if world.task == "regression" else " points"
        print(f"| {name} | {false:.1%} | {100 * world.lead:g}{unit} | {found:.0%} |", flush=True)
