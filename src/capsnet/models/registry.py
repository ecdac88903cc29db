"""Models by name."""

import inspect
from collections.abc import Callable, Sequence, Sized
from typing import Any, TypeVar, get_args

from capsnet.errors import CapsnetError, require_positive, unknown_name
from capsnet.models.model import Model, ModelConfig
from capsnet.options import check_types
from capsnet.options.data import TaskName

_MODELS: dict[str, type[Model]] = {}
_ModelClass = TypeVar("_ModelClass", bound=type[Model])


def register(name: str) -> Callable[[_ModelClass], _ModelClass]:
    """A class decorator that makes a model available as `name`."""

    def add(model: _ModelClass) -> _ModelClass:
        _MODELS[name] = model
        return model

    return add


def list_models() -> dict[str, str]:
    """Each model's name, with a line on what it is."""
    return {name: (_MODELS[name].__doc__ or "").split("\n")[0] for name in sorted(_MODELS)}


def list_classifiers() -> list[str]:
    """The names of the models that learn labels or regression targets."""
    return [name for name in sorted(_MODELS) if learns_labels(name)]


def learns_labels(name: str) -> bool:
    """Whether the model `name` needs labels. Refuses an unknown name."""
    if name not in _MODELS:
        raise unknown_name("model", name, _MODELS)
    return _MODELS[name].learns_labels


def model_options(name: str) -> dict[str, Any]:
    """The options of the model `name`, with their defaults."""
    learns_labels(name)
    parameters = inspect.signature(_MODELS[name]).parameters.values()
    options = {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}
    return options | _MODELS[name].defaults


def create_model(
    name: str,
    input_shape: Sequence[int],
    num_classes: int = 0,
    *,
    task: TaskName = "single-label",
    **options: Any,
) -> Model:
    """Build the model `name` for samples of `input_shape`, channels first.

    For regression, `num_classes` is the number of targets. A model that learns no labels has
    no use for `num_classes` or `task`.
    """
    model = build_model(configure(name, input_shape, num_classes, task, options))
    model.initialise()
    return model


def configure(
    name: str, input_shape: Sequence[int], num_classes: int, task: TaskName, options: dict[str, Any]
) -> ModelConfig:
    """Check a model's arguments and fill in its defaults, without building it."""
    defaults = model_options(name)
    for option in options.keys() - defaults.keys():
        raise unknown_name(f"option of {name}", option, defaults)
    check_types(name, _MODELS[name], options)
    if task not in get_args(TaskName):
        raise unknown_name("task", task, get_args(TaskName))
    if not (isinstance(input_shape, Sized) and 1 <= len(input_shape) <= 4 and min(input_shape) > 0):
        raise CapsnetError(
            f"Expected an input shape [F] or [C, *spatial] with up to 3 spatial axes, "
            f"got {input_shape}."
        )
    if not learns_labels(name):
        num_classes, task = 0, "unlabelled"
    elif task == "unlabelled":
        raise CapsnetError(
            f"{name} learns labels, so its task cannot be unlabelled. Give it labelled data and "
            "leave out --task, or use --model transforming-autoencoder."
        )
    else:
        require_positive(num_classes=num_classes)
    shape = tuple(int(size) for size in input_shape)
    return ModelConfig(name, shape, int(num_classes), task, defaults | options)


def build_model(config: ModelConfig) -> Model:
    """The architecture alone, with random weights. Works on the meta device."""
    return _MODELS[config.name](config, **config.options)
