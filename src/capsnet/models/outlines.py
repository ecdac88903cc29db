"""A model's shapes, without the memory behind them."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from capsnet.models.model import Model, ModelConfig
from capsnet.models.registry import build_model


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
