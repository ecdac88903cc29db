"""One file with a model's weights, architecture, labels, preprocessing and calibration."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor, nn

from capsnet.data import Decoding, Label, Scaling
from capsnet.errors import CapsnetError
from capsnet.inference.calibration import Calibration
from capsnet.inference.devices import choose_device
from capsnet.inference.pose_predictor import PosePredictor
from capsnet.inference.predictor import Predictor, default_batch_size
from capsnet.inference.tensor_file import DamagedFile, read_tensors, write_tensors
from capsnet.models import Model, build_model, configure, outline
from capsnet.nn import DenseCapsules

MODEL_FILE = "model.safetensors"
SHIPPED_MODELS = {"frame-capsnet-mnist": "Digits at any angle, 40x40"}
MAX_UNSTORED_BYTES = 2**28
"""How much a file's settings may allocate, in derived buffers, beyond the tensors it stores."""
MAX_PREDICTION_BYTES = 2**33
"""How much they may allocate for one batch of the default size."""

ModelSource = str | os.PathLike[str] | Predictor


def save(predictor: Predictor, path: Path) -> None:
    write_tensors(
        path,
        "model",
        predictor.model.state_dict(),
        config=asdict(predictor.model.config),
        labels=list(predictor.labels),
        decoding=predictor.decoding.to_json(),
        scaling=predictor.scaling.to_json(),
        calibration=asdict(predictor.calibration),
        origin=predictor.origin,
    )


def load(path: str | os.PathLike[str], device: str = "cpu") -> Predictor:
    """Read a model file, a run folder or a shipped model. Runs no code, and downloads nothing."""
    target, file = choose_device(device), _find(Path(path))
    tensors, header = read_tensors(file, "model")
    try:
        config = configure(**header["config"])
        calibration = Calibration.from_json(header["calibration"])
        decoding = Decoding.from_json(header["decoding"])
        scaling = Scaling.from_json(header["scaling"])
        if {len(header["labels"]), len(calibration.scale)} != {config.num_classes}:
            raise CapsnetError("its labels and calibration do not match its settings")
        if not all(isinstance(label, Label) for label in header["labels"]):
            raise CapsnetError("its labels are not all numbers or text")
        origin = dict(header.get("origin", {}))
        if decoding.input_shape != config.input_shape or len(scaling.scale) != decoding.shape[0]:
            raise CapsnetError("its decoding and scaling do not match its settings")
        shapes = outline(config)
        _check_size(shapes, tensors)
        _check_prediction_size(shapes, default_batch_size(decoding))
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        RuntimeError,
        OverflowError,
    ) as error:
        if isinstance(error.__cause__, ImportError):
            raise
        raise DamagedFile(file, "model", error) from error
    with torch.random.fork_rng(devices=[]):
        model = build_model(config)
    # Copying into the model's own tensors keeps their memory layout, such as channels last.
    model.load_state_dict(tensors)
    kind: Callable[..., Predictor] = Predictor if model.learns_labels else PosePredictor
    return kind(
        model=model.to(target).eval(),
        labels=list(header["labels"]),
        decoding=decoding,
        scaling=scaling,
        calibration=calibration,
        origin=origin,
    )


def as_predictor(model: ModelSource, device: str) -> Predictor:
    if not isinstance(model, Predictor | str | os.PathLike):
        raise CapsnetError(
            "Expected a model file, a run folder or what capsnet.load returns, got a "
            f"{type(model).__name__}. Those also say how inputs are decoded and scaled."
        )
    return model if isinstance(model, Predictor) else load(model, device)


def _find(path: Path) -> Path:
    file = path / MODEL_FILE if path.is_dir() else path
    if not path.exists() and str(path) in SHIPPED_MODELS:
        return Path(__file__).parent / "shipped" / f"{path}.safetensors"
    if not file.is_file():
        raise CapsnetError(
            f"Expected a model file, a finished run's folder or {' or '.join(SHIPPED_MODELS)}, "
            f"but there is no file {file}. "
            "'capsnet train' makes one; run it again to finish a run that was stopped."
        )
    return file


def _check_size(model: Model, stored: Mapping[str, Tensor]) -> None:
    needed = model.state_dict()
    for name in sorted(needed.keys() | stored.keys()):
        wanted, found = (
            f"{each[name].dtype} {list(each[name].shape)}" if name in each else "nothing"
            for each in (needed, stored)
        )
        if wanted != found:
            raise CapsnetError(f"its settings need {wanted} as {name}, and it stores {found}")
    unstored = sum(buffer.nbytes for name, buffer in model.named_buffers() if name not in stored)
    if unstored > MAX_UNSTORED_BYTES:
        raise CapsnetError(f"its settings would allocate {unstored:,} bytes beyond its weights")


def _check_prediction_size(model: Model, samples: int) -> None:
    """Convolutions fit an input of any size, so their weights say nothing of this."""
    config = model.config
    layers = (each for each in model.modules() if not isinstance(each, nn.Linear | DenseCapsules))
    sizes = [size for each in layers for weight in each.parameters(False) for size in weight.shape]
    # Following a prediction takes a second, so it is left out where no feature map can be large.
    if 4 * max(sizes, default=1) * samples * math.prod(config.input_shape) <= MAX_PREDICTION_BYTES:
        return
    from capsnet.inference.footprint import prediction_bytes

    if (needed := prediction_bytes(config, samples)) > MAX_PREDICTION_BYTES:
        raise CapsnetError(
            f"its settings would allocate {needed:,} bytes for a batch of {samples}, over the "
            f"limit of {MAX_PREDICTION_BYTES:,}"
        )
