"""Scoring a saved model."""

import base64
import hashlib
import zlib
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from capsnet.data import Dataset, Label, Split, load_dataset
from capsnet.errors import CapsnetError
from capsnet.inference import Predictor
from capsnet.inference.model_file import ModelSource, as_predictor
from capsnet.inference.pose_predictor import PosePredictor
from capsnet.options import parse_options
from capsnet.options.data import DataOptions
from capsnet.options.training import EvalOptions
from capsnet.training.metrics import score
from capsnet.training.pair_metrics import measure_pairs, summarise
from capsnet.training.pairs import PairMaker
from capsnet.training.progress import say, warn


def evaluate(model: ModelSource, data: Any, **options: Any) -> dict[str, Any]:
    """The metrics of a saved `model` on `data`, with the `split` and number of `samples` scored.

    On the data that the model was trained on, these are the test samples of its own run.
    The options are the fields of `EvalOptions`.
    """
    chosen = parse_options(EvalOptions, options)
    predictor = as_predictor(model, chosen.device)
    dataset = _read_as_trained(predictor, data, chosen)
    say(dataset.describe())
    split, indices = "all", np.arange(len(dataset))
    if chosen.split == "test":
        split, indices = _test_samples(predictor, dataset)
    if isinstance(predictor, PosePredictor):
        maker = PairMaker(dataset, predictor.model.space, predictor.scaling)
        size = chosen.batch_size or predictor.batch_size
        metrics = summarise(measure_pairs(predictor.model, maker, indices, size))
    else:
        targets = _as_model_targets(predictor, dataset, indices)
        metrics = score(targets, predictor.predict_dataset(dataset, indices, chosen.batch_size))
    return {"split": split, "samples": len(indices), **metrics}


def describe_origin(dataset: Dataset, split: Split, options: DataOptions) -> dict[str, Any]:
    """What a model file needs to know its data again, and to find its test samples there."""
    order, fingerprint = _by_content(dataset)
    tested = np.packbits(np.isin(order, split.test))
    return {
        "data": dataset.name,
        "target": options.target,
        "group": options.group,
        "fingerprint": fingerprint,
        "test_mask": base64.b64encode(zlib.compress(tested.tobytes())).decode(),
    }


def _by_content(dataset: Dataset) -> tuple[np.ndarray, str]:
    """An order of the samples and a hash of them, which survive sorting and relabelling."""
    order = dataset.digests.argsort(kind="stable")
    return order, hashlib.sha256(dataset.digests[order].tobytes()).hexdigest()


def _read_as_trained(predictor: Predictor, data: Any, options: EvalOptions) -> Dataset:
    target = options.target or predictor.origin.get("target")
    reading = DataOptions(task=predictor.model.config.task, layout=options.layout, target=target)
    if group := predictor.origin.get("group"):
        # Named, the column is not mistaken for a target. New data need not have it.
        with suppress(CapsnetError):
            return load_dataset(data, replace(reading, group=group), decoding=predictor.decoding)
    return load_dataset(data, reading, decoding=predictor.decoding)


def _test_samples(predictor: Predictor, dataset: Dataset) -> tuple[str, np.ndarray]:
    origin, samples = predictor.origin, len(dataset)
    order, fingerprint = _by_content(dataset)
    if origin.get("fingerprint") == fingerprint:
        mask = zlib.decompressobj().decompress(base64.b64decode(origin["test_mask"]), samples)
        tested = np.unpackbits(np.frombuffer(mask, np.uint8), count=samples)
        return "test", np.sort(order[tested > 0])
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
    columns: dict[Label, int] = {name: column for column, name in enumerate(known)}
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
