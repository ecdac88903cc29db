"""Models, each with its loss and default recipe."""

import pkgutil
from importlib import import_module

from capsnet.models.loss import create_loss
from capsnet.models.model import Model, ModelConfig, Output
from capsnet.models.outlines import outline
from capsnet.models.recipe import DataFacts, Recipe
from capsnet.models.registry import (
    build_model,
    configure,
    create_model,
    learns_labels,
    list_classifiers,
    list_models,
    model_options,
    register,
)

# A model registers itself when its file is imported.
for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

__all__ = [
    "DataFacts",
    "Model",
    "ModelConfig",
    "Output",
    "Recipe",
    "build_model",
    "configure",
    "create_loss",
    "create_model",
    "learns_labels",
    "list_classifiers",
    "list_models",
    "model_options",
    "outline",
    "register",
]
