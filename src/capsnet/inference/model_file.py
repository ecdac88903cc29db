"""One file with a model's weights, architecture, labels, preprocessing and calibration."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from capsnet.data import Decoding, Scaling
from capsnet.errors import CapsnetError
from capsnet.inference.calibration import Calibration
from capsnet.inference.devices import choose_device
from capsnet.inference.frame_pictures import FramePictures
from capsnet.inference.pose_predictor import PosePredictor
from capsnet.inference.predictions import Predictions
from capsnet.inference.predictor import Predictor
from capsnet.inference.tensor_file import DamagedFile, read_tensors, write_tensors
from capsnet.models import Model, ModelConfig, build_model, configure
from capsnet.options import parse_options
from capsnet.options.training import PredictOptions

MODEL_FILE = "model.safetensors"
SHIPPED_MODELS = {"frame-capsnet-mnist": "Digits at any angle, 40x40"}
MAX_UNSTORED_BYTES = 2**28
"""How much a file's settings may allocate, in derived buffers, beyond the tensors it stores."""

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
        numbers = {name: list(map(float, each)) for name, each in header["calibration"].items()}
        calibration = Calibration(**numbers)
        decoding = Decoding.from_json(header["decoding"])
        scaling = Scaling.from_json(header["scaling"])
        if {len(header["labels"]), *map(len, numbers.values())} != {config.num_classes}:
            raise CapsnetError("its labels and calibration do not match its settings")
        if decoding.input_shape != config.input_shape or len(scaling.scale) != decoding.shape[0]:
            raise CapsnetError("its decoding and scaling do not match its settings")
        _check_size(outline(config), tensors)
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
        labels=header["labels"],
        decoding=decoding,
        scaling=scaling,
        calibration=calibration,
        origin=header.get("origin", {}),
    )


def as_predictor(model: ModelSource, device: str) -> Predictor:
    if not isinstance(model, Predictor | str | os.PathLike):
        raise CapsnetError(
            "Expected a model file, a run folder or what capsnet.load returns, got a "
            f"{type(model).__name__}. Those also say how inputs are decoded and scaled."
        )
    return model if isinstance(model, Predictor) else load(model, device)


def predict(model: ModelSource, inputs: Any, **options: Any) -> Predictions:
    """What the saved `model` says about `inputs`. Takes the fields of `PredictOptions`."""
    return Predictions.join(list(stream(model, inputs, parse_options(PredictOptions, options))))


def stream(
    model: ModelSource, inputs: Any, options: PredictOptions, one_off: bool = False
) -> Iterator[Predictions]:
    predictor, pictures = as_predictor(model, options.device).with_prior(options.prior), None
    if options.draw is not None or options.straighten is not None:
        pictures = FramePictures(options.draw, options.straighten, options.overwrite)
        pictures.check(inputs)
    return predictor.stream(inputs, options.batch_size, one_off=one_off, pictures=pictures)


def outline(config: ModelConfig) -> Model:
    """The model on the meta device: its shapes and its recipe, with no memory behind them."""
    with torch.device("meta"), _WithoutInitialisation():
        return build_model(config)


class _WithoutInitialisation(TorchFunctionMode):
    """Random filling on the meta device does nothing but import a second's worth of modules."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in (torch.randn, torch.rand):
            return torch.empty(*args, **{key: kwargs[key] for key in kwargs.keys() - {"generator"}})
        if func.__name__.endswith("_") and not func.__name__.endswith("__"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)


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
