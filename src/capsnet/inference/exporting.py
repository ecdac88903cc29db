"""Writing a model as an ONNX file, once ONNX Runtime has given the same answers from it."""

import copy
import os
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np
import torch

from capsnet.errors import CapsnetError
from capsnet.files import write_file
from capsnet.inference.model_file import ModelSource, as_predictor
from capsnet.inference.onnx_graph import INPUT, to_onnx
from capsnet.inference.patterns import random_patterns
from capsnet.inference.predictions import Predictions
from capsnet.inference.predictor import Predictor

TRACED_BATCH, CHECKED_BATCHES = 2, (1, 7)
TOLERANCE = 1e-3
"""On each output: absolute up to 1, and beyond that relative to its largest value."""
MAX_WEIGHT_BYTES = 2_000_000_000
"""One ONNX file holds under 2 GiB."""


@dataclass(frozen=True)
class Exported:
    """An ONNX file that passed its check."""

    path: Path
    signature: dict[str, str]
    """The type and shape of the input, then of each output."""
    difference: float
    """The largest that the check found, measured like `TOLERANCE`."""

    def text(self) -> str:
        width = max(map(len, self.signature))
        return "\n".join(
            [
                f"Saved {self.path}",
                *(f"  {name:<{width}}  {kind}" for name, kind in self.signature.items()),
                f"ONNX Runtime and PyTorch differ by at most {self.difference:.1e}.",
            ]
        )


def export(
    model: ModelSource,
    out: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    prior: str | None = None,
) -> Exported:
    """Write `model` as one ONNX file that takes raw samples, any number at a time.

    Nothing is written unless ONNX Runtime agrees with PyTorch. `prior` is as in `predict`.
    """
    path = Path(out).expanduser()
    _check_destination(path, overwrite)
    _require_onnx()
    predictor = as_predictor(model, "cpu").with_prior(prior)
    if (size := sum(each.nbytes for each in predictor.model.parameters())) > MAX_WEIGHT_BYTES:
        raise CapsnetError(
            f"One ONNX file holds {MAX_WEIGHT_BYTES:,} bytes of weights, and this model has "
            f"{size:,}. Train a smaller model, or pass a smaller --size."
        )
    predictor = copy.deepcopy(predictor)
    predictor.model.cpu().eval().set_backend("reference")
    samples = random_patterns(predictor, sum(CHECKED_BATCHES))
    try:
        content = to_onnx(predictor, samples[:TRACED_BATCH])
        exported = Exported(path, *_check(content, predictor, samples))
    except CapsnetError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no base class.
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise CapsnetError(
            f"This model cannot run as ONNX, so nothing was written: {reason}\nA layer of your own "
            "must use operations that ONNX has, and not branch on a tensor's values or batch size."
        ) from error
    _check_destination(path, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file(path, content)
    return exported


def _check_destination(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise CapsnetError(f"Expected the name of an .onnx file to write, got {path}.")
    if path.exists() and not overwrite:
        raise CapsnetError(f"{path} exists. Choose another name, or pass --overwrite.")


def _require_onnx() -> None:
    try:
        for package in ("onnx", "onnxscript", "onnxruntime"):
            import_module(package)
    except ImportError as error:
        raise CapsnetError(
            f"Export needs the onnx extra ({error}). In the project's folder, run "
            'pip install ".[onnx]"'
        ) from error


def _check(
    content: bytes, predictor: Predictor, samples: np.ndarray
) -> tuple[dict[str, str], float]:
    """The file's signature and its largest difference from `predictor`, unless that is large."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    batches = np.split(samples, np.cumsum(CHECKED_BATCHES[:-1]))
    results = zip(*(session.run(None, {INPUT: batch}) for batch in batches), strict=True)
    names = [output.name for output in session.get_outputs()]
    outputs = dict(zip(names, map(np.concatenate, results), strict=True))
    expected = predictor.predict(samples)
    differences = [_difference(name, outputs[name], expected, predictor) for name in names]
    for name, difference in zip(names, differences, strict=True):
        if not difference <= TOLERANCE:
            raise CapsnetError(
                f"Expected ONNX Runtime to give the {name} that PyTorch gives, to within "
                f"{TOLERANCE:g}, but they differ by {difference:.2g}. Nothing was written. "
                "Upgrade torch, onnxscript and onnxruntime, and try again."
            )
    signature = {
        name: f"{array.dtype} [{', '.join(map(str, ['batch', *array.shape[1:]]))}]"
        for name, array in {INPUT: samples, **outputs}.items()
    }
    return signature, max(differences)


def _difference(name: str, found: np.ndarray, answer: Predictions, predictor: Predictor) -> float:
    expected = getattr(answer, name)
    if found.shape != expected.shape:
        return np.inf
    if name == "frames":
        gaps = found - expected
        gaps[:, 2] = (gaps[:, 2] + 180) % 360 - 180
        height, width = predictor.decoding.shape[1:]
        # Where nothing is found, guesses tie and rounding picks the frame. A fault shows in most.
        return float(
            np.quantile(np.abs(gaps / [width, height, 180, 1]).max(1), 0.75, method="lower")
        )
    if name != "decisions":
        return float(np.abs(found - expected).max() / max(np.abs(expected).max(), 1))
    calibration = predictor.calibration
    if answer.probabilities is None:
        return float((np.abs(found - expected) / np.abs(calibration.scale).clip(1e-30)).max())
    # Rounding may break a tie either way, so another label counts by how far behind it was.
    merit = answer.probabilities * calibration.weights
    if answer.task == "multi-label":
        return float((np.abs(merit - (1 - answer.probabilities)) * (found != expected)).max())
    return float((merit.max(1) - merit[np.arange(len(found)), found]).max())
