"""Capsule networks for PyTorch, and fair comparisons of them with CNNs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from capsnet.errors import CapsnetError

if TYPE_CHECKING:
    from capsnet import nn, routing
    from capsnet.diagnosis import doctor
    from capsnet.explorer import explain
    from capsnet.inference import export, load, predict, redraw
    from capsnet.models import create_loss, create_model, list_models
    from capsnet.studies import bench, compare, study
    from capsnet.training import evaluate, train

# Names load on first use, so that `capsnet --help` imports no torch.
_HOMES = {
    "bench": "studies",
    "compare": "studies",
    "create_loss": "models",
    "create_model": "models",
    "doctor": "diagnosis",
    "evaluate": "training",
    "explain": "explorer",
    "export": "inference",
    "list_models": "models",
    "load": "inference",
    "predict": "inference",
    "redraw": "inference",
    "study": "studies",
    "train": "training",
}
_SUBPACKAGES = ("data", "models", "nn", "routing")

__all__ = [
    "CapsnetError",
    "bench",
    "compare",
    "create_loss",
    "create_model",
    "doctor",
    "evaluate",
    "explain",
    "export",
    "list_models",
    "load",
    "nn",
    "predict",
    "redraw",
    "routing",
    "study",
    "train",
]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"capsnet.{name}")
    if name in _HOMES:
        return getattr(import_module(f"capsnet.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'capsnet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
