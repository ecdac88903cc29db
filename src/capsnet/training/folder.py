"""A run's folder: what it holds, and whether that is the run that is asked for."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from capsnet.errors import CapsnetError
from capsnet.files import write_file
from capsnet.inference import Encodings, Predictions, Predictor, load
from capsnet.inference.model_file import MODEL_FILE
from capsnet.inference.tensor_file import (
    FORMAT,
    DamagedFile,
    check_format,
    read_tensors,
    write_tensors,
)
from capsnet.training.claims import refuse_foreign
from capsnet.training.plan import default_settings
from capsnet.training.state import CHECKPOINTS

SETTINGS_FILE = "run.json"
METRICS_FILE = "metrics.json"
PREDICTIONS_FILE = "predictions.safetensors"
SEEN_FILE = "seen.safetensors"
_HASHES = {"data": "the data itself", "split": "the split of the data"}


@dataclass(frozen=True)
class Run:
    """A finished run. Its files are read on first use."""

    folder: Path

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return read_json(self.folder / METRICS_FILE)

    @cached_property
    def predictor(self) -> Predictor:
        return load(self.folder)

    @property
    def predictions(self) -> Predictions:
        """For each sample of the test split."""
        return self._test[2]

    @property
    def targets(self) -> np.ndarray:
        return self._test[1]

    @property
    def test_indices(self) -> np.ndarray:
        """Where the test samples are in the data set."""
        return self._test[0]

    @cached_property
    def _test(self) -> tuple[np.ndarray, np.ndarray, Predictions]:
        tensors, header = read_tensors(self.folder / PREDICTIONS_FILE, "predictions")
        arrays: dict[str, Any] = {name: tensor.numpy().copy() for name, tensor in tensors.items()}
        indices, targets = arrays.pop("indices"), arrays.pop("targets")
        names = {name: header[name] for name in ("task", "classes", "inputs")}
        kind = Encodings if header["task"] == "unlabelled" else Predictions
        return indices, targets, kind(**names, **arrays)


def write_predictions(
    folder: Path, indices: np.ndarray, targets: np.ndarray, predictions: Predictions
) -> None:
    arrays = {"indices": indices, "targets": targets, **predictions.arrays()}
    write_tensors(
        folder / PREDICTIONS_FILE,
        "predictions",
        {name: torch.from_numpy(array.copy()) for name, array in arrays.items()},
        task=predictions.task,
        classes=list(predictions.classes),
        inputs=list(predictions.inputs),
    )


def write_seen(folder: Path, digests: np.ndarray, origin: dict[str, Any]) -> None:
    """The hashes stay out of the model file, where they would show who was in the data."""
    rows = np.unique(digests)[:, None].view(np.uint8)
    write_tensors(folder / SEEN_FILE, "seen", {"digests": torch.from_numpy(rows)}, origin=origin)


def read_seen(model: Path, origin: dict[str, Any]) -> np.ndarray | None:
    """The digests of the samples that `model` learned from, if it is still in its run's folder."""
    file = (model.parent if model.name == MODEL_FILE else model) / SEEN_FILE
    if not file.is_file():
        return None
    tensors, header = read_tensors(file, "seen")
    if header.get("origin", origin) != origin:  # The model was copied here from another run.
        return None
    rows = tensors["digests"].numpy()
    return rows.view(f"S{rows.shape[1]}")[:, 0]


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_file(path, json.dumps({"format": FORMAT, **content}, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        version = content["format"]
    except (ValueError, LookupError, TypeError) as error:
        raise DamagedFile(path, "run", repr(error)) from error
    check_format(path, version)
    return content


def check_folder(folder: Path, settings: dict[str, Any]) -> bool:
    """Whether `folder` holds this run, finished. Refuses a folder that holds anything else."""
    refuse_foreign(folder, SETTINGS_FILE)
    if not (folder / SETTINGS_FILE).exists():
        return False
    stored = read_json(folder / SETTINGS_FILE).get("settings", {})
    changed = differences(_completed(stored, default_settings(settings["model"])), settings)
    results = [(folder / name).exists() for name in (MODEL_FILE, PREDICTIONS_FILE, METRICS_FILE)]
    # A run that stopped before its first checkpoint has nothing to lose.
    if changed and (any(results) or any(folder.glob(CHECKPOINTS))):
        raise CapsnetError(
            f"{folder} holds a run with other settings: {'; '.join(changed)}. "
            "Choose another folder with --out, or delete this one to start again."
        )
    if all(results):
        read_tensors(folder / MODEL_FILE, "model")  # A damaged model is no finished run.
    return all(results)


def _completed(stored: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """A setting that did not yet exist when the run began had, in effect, its default."""
    tables = [name for name in ("augmentation", "model_options") if name in stored]
    return defaults | stored | {name: defaults[name] | stored[name] for name in tables}


def differences(stored: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    """Each setting that differs, in words."""
    if stored.get("model") != wanted.get("model"):
        stored, wanted = {"model": stored.get("model")}, {"model": wanted.get("model")}
    found = []
    for name in stored | wanted:
        old, new = stored.get(name), wanted.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            found += differences(old, new)
        elif old != new:
            told = f"{name} is {old!r} there and {new!r} here"
            found.append(f"{_HASHES[name]} differs" if name in _HASHES else told)
    return found
