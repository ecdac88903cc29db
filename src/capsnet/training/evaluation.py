"""Scoring a saved model."""

import base64
import zlib
from typing import Any

import numpy as np

from capsnet.data import Dataset, Split, load_dataset
from capsnet.errors import CapsnetError
from capsnet.inference import Predictor
from capsnet.inference.model_file import ModelSource, as_predictor
from capsnet.options import parse_options
from capsnet.options.data import DataOptions
from capsnet.options.training import EvalOptions
from capsnet.training.metrics import score
from capsnet.training.progress import say, warn


def evaluate(model: ModelSource, data: Any, **options: Any) -> dict[str, Any]:
    """The metrics of a saved `model` on `data`, with the `split` and number of `samples` scored.

    On the data that the model was trained on, these are the test samples of its own run.
    The options are the fields of `EvalOptions`.
    """
    chosen = parse_options(EvalOptions, options)
    predictor = as_predictor(model, chosen.device)
    columns = predictor.origin.get("columns", {})
    reading = DataOptions(
        task=predictor.model.config.task,
        layout=chosen.layout,
        target=chosen.target or columns.get("target"),
        group=columns.get("group"),
    )
    dataset = load_dataset(data, reading, decoding=predictor.decoding)
    say(dataset.describe())
    split, indices = "all", np.arange(len(dataset.y))
    if chosen.split == "test":
        split, indices = _test_samples(predictor, dataset)
    targets = _as_model_targets(predictor, dataset, indices)
    predictions = predictor.predict_dataset(dataset, indices, chosen.batch_size)
    return {"split": split, "samples": len(indices), **score(targets, predictions)}


def describe_origin(dataset: Dataset, split: Split, options: DataOptions) -> dict[str, Any]:
    """What a model file needs to know its data again, and to find its test samples there."""
    tested = np.packbits(np.isin(np.arange(len(dataset.y)), split.test))
    return {
        "data": dataset.name,
        "columns": {"target": options.target, "group": options.group},
        "fingerprint": dataset.fingerprint(),
        "test_mask": base64.b64encode(zlib.compress(tested.tobytes())).decode(),
    }


def _test_samples(predictor: Predictor, dataset: Dataset) -> tuple[str, np.ndarray]:
    origin, samples = predictor.origin, len(dataset.y)
    if origin.get("fingerprint") == dataset.fingerprint():
        mask = zlib.decompressobj().decompress(base64.b64decode(origin["test_mask"]), samples)
        return "test", np.unpackbits(np.frombuffer(mask, np.uint8), count=samples).nonzero()[0]
    if dataset.given_split is not None and (dataset.given_split == "test").any():
        return "test", (dataset.given_split == "test").nonzero()[0]
    if origin.get("data") == dataset.name:
        warn(
            f"This {dataset.name} differs from the one that the model was trained on, so all of "
            "it is scored. Any training samples in it make the model look better than it is."
        )
    return "all", np.arange(samples)


def _as_model_targets(predictor: Predictor, dataset: Dataset, indices: np.ndarray) -> np.ndarray:
    """The data's targets in the model's columns, matched by value: 7 in a file is folder "7"."""
    y, known = dataset.y[indices], [str(label) for label in predictor.labels]
    given = [str(label) for label in dataset.labels]
    if dataset.task == "regression":
        if len(given) != len(known):
            raise CapsnetError(f"Expected the {len(known)} targets {known}, got {given}.")
        return y[:, [given.index(name) for name in known]] if set(given) == set(known) else y
    columns = {name: column for column, name in enumerate(known)}
    columns |= {label: column for column, label in enumerate(predictor.labels)}
    mapped = np.array([columns.get(each, columns.get(str(each), -1)) for each in dataset.labels])
    for label in np.flatnonzero(mapped < 0):
        for sample in indices[y == label if y.ndim == 1 else y[:, label] > 0][:1]:
            raise CapsnetError(
                f"{dataset.ids[sample]} has the label {given[label]!r}, which the model was not "
                f"trained on. Its labels are: {', '.join(known[:20])}{', ...' * (len(known) > 20)}."
            )
    if y.ndim == 1:
        return mapped[y]
    targets = np.zeros((len(y), len(known)), np.float32)
    targets[:, mapped[mapped >= 0]] = y[:, mapped >= 0]
    return targets
