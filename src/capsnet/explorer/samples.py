"""Choosing the samples that a page shows: examples, then the worst mistakes."""

import math
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
from torch import Tensor

from capsnet.data import read_batches
from capsnet.data.storage import spans
from capsnet.data.subsets import draw_rows
from capsnet.errors import CapsnetError
from capsnet.explorer.running import run
from capsnet.explorer.sources import Pool, as_pool, find_pool, read_pool
from capsnet.inference import Predictor
from capsnet.inference.model_file import ModelSource
from capsnet.inference.patterns import random_patterns
from capsnet.messages import warn

EXAMPLES, MISTAKES, MOST_INPUTS = 10, 8, 24
SEARCHED_VALUES, FEWEST_SEARCHED = 2**23, 200
"""Mistakes are sought among about this many values: all of MNIST's test split."""


@dataclass(frozen=True)
class Sample:
    name: str
    x: Tensor
    """Decoded, before scaling."""
    target: Any = None


@dataclass(frozen=True)
class Selection:
    examples: list[Sample]
    title: str
    """What the examples are."""
    mistakes: list[Sample] = field(default_factory=list)
    """The worst first."""
    search: dict[str, Any] | None = None
    """Among how many samples, and which, how many mistakes were found."""
    warning: str | None = None


def select(model: ModelSource, predictor: Predictor, inputs: Any, data: Any) -> Selection:
    """Examples from `inputs`, or else from `data`, or else from the run's own test split."""
    given = inputs is not None and not (isinstance(inputs, list | tuple) and not inputs)
    if data is None and given and (pool := as_pool(model, predictor, inputs)):
        return _from_pool(predictor, pool)
    own = _from_inputs(predictor, inputs) if given else None
    if data is not None:
        pool = read_pool(model, predictor, data)
    else:
        # A page about chosen inputs must not also carry the user's other data.
        pool = find_pool(model, predictor, private=not given)
    if pool is None:
        return own or _made_up(predictor)
    found = _from_pool(predictor, pool)
    return found if own is None else replace(own, mistakes=found.mistakes, search=found.search)


def _from_inputs(predictor: Predictor, inputs: Any) -> Selection:
    batches = islice(read_batches(predictor.decoding, inputs, 1), MOST_INPUTS + 1)
    examples = [Sample(names[0], x[0]) for names, x, _ in batches]
    if not examples:
        raise CapsnetError("Expected at least one input to explain, got none.")
    if len(examples) <= MOST_INPUTS:
        return Selection(examples, "given inputs")
    warn(warning := f"A page holds {MOST_INPUTS} inputs, so these are only the first of them.")
    return Selection(examples[:MOST_INPUTS], "given inputs", warning=warning)


def _made_up(predictor: Predictor) -> Selection:
    warning = (
        "The model's data was not found, so these inputs are random patterns, and its answers "
        "mean little. Name real inputs or a labelled set: capsnet explain MODEL INPUT..."
    )
    warn(warning)
    x = next(read_batches(predictor.decoding, random_patterns(predictor, EXAMPLES), EXAMPLES)).x
    examples = [Sample(f"pattern {number}", each) for number, each in enumerate(x, start=1)]
    return Selection(examples, "random patterns", warning=warning)


def _from_pool(predictor: Predictor, pool: Pool) -> Selection:
    dataset, labelled = pool.dataset, predictor.model.learns_labels
    count = max(SEARCHED_VALUES // math.prod(dataset.input_shape), FEWEST_SEARCHED)
    rows = np.random.default_rng(2).permutation(len(pool.indices))[:count]
    indices, targets = pool.indices[rows], pool.targets[rows]

    def sample(row: int) -> Sample:
        target = targets[row] if labelled else None
        return Sample(dataset.ids[indices[row]], dataset.batch([indices[row]])[0], target)

    errors = np.concatenate(
        [
            _errors(predictor, dataset.batch(indices[span]), targets[span])
            for span in spans(len(indices), dataset.input_shape)
        ]
    )
    wrong = int((errors > 0).sum())
    worst = np.argsort(-errors, kind="stable")[: min(wrong, MISTAKES)]
    # Classes take turns, and no example is picked for being right.
    examples = np.flatnonzero(np.isin(indices, draw_rows(dataset, indices, EXAMPLES, seed=0)))
    return Selection(
        examples=[sample(row) for row in examples.tolist()],
        title=pool.title,
        mistakes=[sample(row) for row in worst],
        search={"samples": len(rows), "wrong": wrong, "title": pool.title},
    )


def _errors(predictor: Predictor, x: Tensor, targets: np.ndarray) -> np.ndarray:
    """How bad each answer is, with 0 for a right one."""
    out, answer = run(predictor, x)
    if answer.task == "unlabelled":
        assert out.reconstruction is not None
        return (out.reconstruction - predictor.scaling(x)).square().flatten(1).mean(1).numpy()
    if answer.probabilities is None:
        spread = np.abs(predictor.calibration.scale).clip(1e-30)
        return (np.abs(answer.decisions - targets) / spread).mean(1)
    wrong = answer.decisions != targets
    if answer.task == "multi-label":
        return (np.abs(answer.probabilities - targets) * wrong).max(1)
    chance = answer.probabilities[np.arange(len(targets)), targets]
    return (1 - np.log(chance.clip(1e-300))) * wrong
