"""Finding labelled data that tests a model fairly."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from capsnet.data import Dataset, list_datasets, load_dataset
from capsnet.data.builtin import is_at_hand
from capsnet.data.manifest import MANIFEST_SUFFIXES
from capsnet.data.subsets import on_canvas
from capsnet.errors import CapsnetError
from capsnet.inference import Predictor
from capsnet.inference.model_file import MODEL_FILE, ModelSource
from capsnet.messages import say
from capsnet.options.training import EvalOptions
from capsnet.training.evaluation import choose_test_samples, held_out, read_as_trained
from capsnet.training.folder import SETTINGS_FILE, read_json
from capsnet.training.matching import as_model_targets

SAMPLE_OF_MNIST = "mnist-5k"
_SPLITS = {"test": "test samples", "unseen": "new samples", "train": "training samples"}


@dataclass(frozen=True)
class Pool:
    """The samples of a data set to draw on."""

    dataset: Dataset
    indices: np.ndarray
    targets: np.ndarray
    """Of those samples, laid out for the model."""
    title: str
    """What they are, such as "test samples of mnist"."""


def read_pool(model: ModelSource, predictor: Predictor, data: Any) -> Pool:
    """The samples of `data` that `capsnet eval` would score."""
    dataset = read_as_trained(predictor, data, EvalOptions())
    split, indices = choose_test_samples(model, predictor, dataset)
    return _pool(predictor, dataset, indices, f"{_SPLITS.get(split, 'samples')} of {dataset.name}")


def as_pool(model: ModelSource, predictor: Predictor, inputs: Any) -> Pool | None:
    """The pool that `inputs` name, if they are one built-in set or one set with labels."""
    only = inputs[0] if isinstance(inputs, list | tuple) and len(inputs) == 1 else inputs
    if not isinstance(only, str | os.PathLike):
        return None
    if only in list_datasets():
        return read_pool(model, predictor, only)
    path = Path(only).expanduser()
    several = os.path.isdir(path) or path.suffix.lower() in (".npz", *MANIFEST_SUFFIXES)  # noqa: PTH112
    if several and predictor.model.learns_labels:
        try:
            return read_pool(model, predictor, only)
        except CapsnetError as error:
            say(f"Reading {only} without labels, because as labelled data it gives: {error}")
    return None


def find_pool(model: ModelSource, predictor: Predictor, *, private: bool) -> Pool | None:
    """The run's own test samples, if they are still at hand. Downloads nothing.

    Without `private`, only a built-in set is considered.
    """
    name = str(predictor.origin.get("data", ""))
    places: list[Any] = [name] if name in list_datasets() and is_at_hand(name) else []
    for place in [*places, *(_paths(model, name) if private else ())]:
        with suppress(CapsnetError):
            dataset = read_as_trained(predictor, place, EvalOptions())
            # The hash must match, so that no other data gets into a page unasked.
            if (indices := held_out(predictor, dataset)) is not None:
                return _pool(predictor, dataset, indices, f"test samples of {name}")
    if name in ("mnist", SAMPLE_OF_MNIST):
        with suppress(CapsnetError):
            return _digits(predictor)
    return None


def _digits(predictor: Predictor) -> Pool:
    """Digits that need no download, in the middle of the canvas if the model takes a larger one."""
    dataset, side = load_dataset(SAMPLE_OF_MNIST), predictor.decoding.shape[-1]
    if side > dataset.input_shape[-1]:
        dataset = on_canvas(dataset, side)
    ours, theirs = predictor.decoding, dataset.decoding
    if (ours.shape, ours.bit_depth) == (theirs.shape, theirs.bit_depth):
        dataset = replace(dataset, decoding=ours)
    else:
        dataset = read_as_trained(predictor, SAMPLE_OF_MNIST, EvalOptions())
    title = f"digits of {SAMPLE_OF_MNIST}, which the model may have met in training"
    return _pool(predictor, dataset, np.flatnonzero(dataset.given_split == "test"), title)


def _paths(model: ModelSource, name: str) -> Iterator[Path]:
    """Where the run says that its data was, and then the working folder."""
    if not isinstance(model, Predictor):
        folder = Path(model).parent if Path(model).name == MODEL_FILE else Path(model)
        with suppress(OSError, CapsnetError):
            if recorded := read_json(folder / SETTINGS_FILE).get("data_path"):
                yield Path(str(recorded))
    if Path(name).name not in ("", ".."):
        yield Path(Path(name).name)


def _pool(predictor: Predictor, dataset: Dataset, indices: np.ndarray, title: str) -> Pool:
    labelled = predictor.model.learns_labels
    targets = as_model_targets(predictor.labels, dataset, indices) if labelled else 0 * indices
    return Pool(dataset, indices, targets, title)
