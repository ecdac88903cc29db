"""Scoring a saved model."""

import base64
import hashlib
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from capsnet.data import Dataset, Split, load_dataset
from capsnet.errors import CapsnetError
from capsnet.inference import Predictor
from capsnet.inference.model_file import ModelSource, as_predictor
from capsnet.inference.pose_predictor import PosePredictor
from capsnet.messages import say, warn
from capsnet.options import parse_options
from capsnet.options.data import DataOptions
from capsnet.options.training import EvalOptions
from capsnet.training.folder import read_seen
from capsnet.training.matching import as_model_targets
from capsnet.training.metrics import score
from capsnet.training.pair_metrics import measure_pairs, summarise
from capsnet.training.pairs import PairMaker


def evaluate(model: ModelSource, data: Any, **options: Any) -> dict[str, Any]:
    """The metrics of a saved `model` on `data`, with the `split` and number of `samples` scored.

    On the data that the model was trained on, these are the test samples of its own run. Given
    the run's folder, it also leaves the samples that it learned from out of any other data.
    Without it, other data may hold those samples, so its `split` is never "test".
    The options are the fields of `EvalOptions`.
    """
    chosen = parse_options(EvalOptions, options)
    predictor = as_predictor(model, chosen.device).with_prior(chosen.prior)
    dataset = read_as_trained(predictor, data, chosen)
    say(dataset.describe())
    split, indices = "all", np.arange(len(dataset))
    if chosen.split == "test":
        split, indices = choose_test_samples(model, predictor, dataset)
    if isinstance(predictor, PosePredictor):
        maker = PairMaker(dataset, predictor.model.space, predictor.scaling)
        size = chosen.batch_size or predictor.batch_size
        metrics = summarise(measure_pairs(predictor.model, maker, indices, size))
    else:
        targets = as_model_targets(predictor.labels, dataset, indices)
        metrics = score(targets, predictor.predict_dataset(dataset, indices, chosen.batch_size))
    return {"split": split, "samples": len(indices), **metrics}


def choose_test_samples(
    model: ModelSource, predictor: Predictor, dataset: Dataset
) -> tuple[str, np.ndarray]:
    """The samples that test `model` fairly, after a word for which they are."""
    if (indices := held_out(predictor, dataset)) is not None:
        return "test", indices
    seen = None if isinstance(model, Predictor) else read_seen(Path(model), predictor.origin)
    return _new_samples(predictor, dataset, seen)


def describe_origin(dataset: Dataset, split: Split, options: DataOptions) -> dict[str, Any]:
    """What a model file needs to know its data again, and to find its test samples there."""
    order, fingerprint = _by_content(dataset)
    tested = np.packbits(np.isin(order, split.test))
    return {
        "data": dataset.name,
        "target": options.target,
        "group": options.group,
        "fingerprint": fingerprint,
        "test_fingerprint": _hash(dataset.digests[split.test]),
        "test_mask": base64.b64encode(zlib.compress(tested.tobytes())).decode(),
    }


def _by_content(dataset: Dataset) -> tuple[np.ndarray, str]:
    """An order of the samples and a hash of them, which survive sorting and relabelling."""
    return dataset.digests.argsort(kind="stable"), _hash(dataset.digests)


def _hash(digests: np.ndarray) -> str:
    return hashlib.sha256(np.sort(digests).tobytes()).hexdigest()


def read_as_trained(predictor: Predictor, data: Any, options: EvalOptions) -> Dataset:
    target = options.target or predictor.origin.get("target")
    reading = DataOptions(task=predictor.model.config.task, layout=options.layout, target=target)
    if group := predictor.origin.get("group"):
        # Named, the column is not mistaken for a target. New data need not have it.
        with suppress(CapsnetError):
            return load_dataset(data, replace(reading, group=group), decoding=predictor.decoding)
    return load_dataset(data, reading, decoding=predictor.decoding)


def held_out(predictor: Predictor, dataset: Dataset) -> np.ndarray | None:
    """The run's own test samples, if this is the data that it had."""
    origin, samples = predictor.origin, len(dataset)
    order, fingerprint = _by_content(dataset)
    if origin.get("fingerprint") != fingerprint:
        return None
    mask = zlib.decompressobj().decompress(base64.b64decode(origin["test_mask"]), samples)
    return np.sort(order[np.unpackbits(np.frombuffer(mask, np.uint8), count=samples) > 0])


def _new_samples(
    predictor: Predictor, dataset: Dataset, seen: np.ndarray | None
) -> tuple[str, np.ndarray]:
    split, indices = "all", np.arange(len(dataset))
    if dataset.given_split is not None and (dataset.given_split == "test").any():
        split, indices = "test", (dataset.given_split == "test").nonzero()[0]
    if dataset.task != "unlabelled":  # An unknown label is refused on a seen sample too.
        as_model_targets(predictor.labels, dataset, indices)
    if seen is not None:
        return _without_seen(split, indices, np.isin(dataset.digests[indices], seen))
    if predictor.origin.get("test_fingerprint") == _hash(dataset.digests[indices]):
        return "test", indices
    warn(
        f"This {dataset.name} is not the data that the model's run had, and a model apart from "
        "its run's folder cannot tell its training samples from new ones. Any that are in it "
        "make the model look better than it is. Pass the folder as the model to leave them out."
    )
    return ("unchecked" if split == "test" else "all"), indices


def _without_seen(split: str, indices: np.ndarray, seen: np.ndarray) -> tuple[str, np.ndarray]:
    if seen.all():
        warn(
            "The model was trained or calibrated on every one of these samples, so it will do "
            "worse on new ones."
        )
        return "train", indices
    if not seen.any():
        return split, indices
    say(
        f"Left out {seen.sum():,} of {len(seen):,} samples, which the model was trained or "
        "calibrated on. --split all scores every sample."
    )
    return "unseen", indices[~seen]
