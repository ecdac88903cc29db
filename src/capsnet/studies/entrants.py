"""The models of a comparison, as `--models` names them."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any

from capsnet.data.augment import Augmentation
from capsnet.errors import CapsnetError, unknown_name
from capsnet.models import learns_labels, list_models, model_options
from capsnet.options.compare import CompareOptions
from capsnet.options.training import TrainOptions

MNIST_SETS = ("mnist", "mnist-5k")
MNIST_MODELS = "capsnet,frame-capsnet,cnn"
FRAME_CONTROLS = ("frame-capsnet", "frame-capsnet:pooling=true", "cnn:rotate=180")
DEFAULT_MODELS = "compact-capsnet,compact-capsnet:uniform,cnn"
SHARED_OPTIONS = vars(CompareOptions()).keys() & vars(TrainOptions()).keys() - {"out"}
RECIPE_OPTIONS = ("batch_size", "learning_rate", "weight_decay", "augment")
AUGMENTATIONS = tuple(vars(Augmentation()))
NAMED_MODEL_OPTIONS = ("routing", "iterations", "backbone")


@dataclass(frozen=True)
class Entrant:
    """A model, or a variant of one, with how it is trained."""

    name: str
    options: TrainOptions

    @property
    def slug(self) -> str:
        return re.sub(r"[^\w.=-]", "-", self.name)

    @property
    def description(self) -> str:
        spelt = self.name.replace("-", "_")
        recipe = {key: getattr(self.options, key) for key in RECIPE_OPTIONS if f":{key}=" in spelt}
        if changes := self.options.all_model_options() | self.options.augmentation | recipe:
            listed = ", ".join(f"{name}={value}" for name, value in changes.items())
            return f"{self.options.model} with {listed}"
        return list_models()[self.options.model].rstrip(".")

    def identity(self, **changes: Any) -> TrainOptions:
        """Equal for two entrants that differ only in how they were spelt."""
        resolved = model_options(self.options.model) | self.options.all_model_options() | changes
        unnamed: dict[str, Any] = dict.fromkeys(NAMED_MODEL_OPTIONS)
        return replace(self.options, model_options=resolved, **unnamed)


def choose_entrants(data: Any, options: CompareOptions) -> list[Entrant]:
    models = options.models
    if models is None:
        models = MNIST_MODELS if isinstance(data, str) and data in MNIST_SETS else DEFAULT_MODELS
    entrants: list[Entrant] = []
    for name in map(str.strip, models.split(",") if isinstance(models, str) else models):
        entrant = Entrant(name, _parse(name, options))
        for other in entrants:
            if other.identity() == entrant.identity():
                raise CapsnetError(
                    f"Expected different models, but {other.name!r} and {name!r} are the same. "
                    "To train a model several times, use --seeds."
                )
        entrants.append(entrant)
    for name in FRAME_CONTROLS if options.controls else ():
        control = Entrant(name, _parse(name, options))
        if all(control.identity() != other.identity() for other in entrants):
            entrants.append(control)
    if not entrants:
        raise CapsnetError("Expected at least one model, such as compact-capsnet,cnn, got none.")
    if options.backbone and all(each.options.backbone != options.backbone for each in entrants):
        raise CapsnetError(
            f"None of the models takes --backbone {options.backbone}. compact-capsnet and cnn do."
        )
    return entrants


def routing_controls(entrants: list[Entrant]) -> dict[str, str]:
    """Each routed model's name, to that of the same model with uniform couplings."""
    uniform = [each for each in entrants if each.options.routing == "uniform"]
    unrouted = {"routing": None, "iterations": None}
    return {
        routed.name: control.name
        for routed in entrants
        for control in uniform
        if routed not in uniform and routed.identity(**unrouted) == control.identity(**unrouted)
    }


def _parse(name: str, shared: CompareOptions) -> TrainOptions:
    model, *changes = name.split(":")
    if not learns_labels(model):
        raise CapsnetError(
            f"Expected models that predict labels, but {model} learns poses without labels, so "
            "there is nothing to compare. Use 'capsnet train' or 'capsnet study autoencoder'."
        )
    own = model_options(model)
    chosen = {option: getattr(shared, option) for option in SHARED_OPTIONS}
    chosen |= {"backbone": shared.backbone if "backbone" in own else None}
    chosen |= {"model_options": {}, "augmentation": {}}
    for change in changes:
        option, text = change.split("=", 1) if "=" in change else ("routing", change)
        option = option.replace("-", "_")
        if option not in (known := (*own, *RECIPE_OPTIONS, *AUGMENTATIONS)):
            raise unknown_name(f"option of {model}", option, known)
        if option in (*RECIPE_OPTIONS, *NAMED_MODEL_OPTIONS):
            chosen[option] = _value(text)
        else:
            chosen["model_options" if option in own else "augmentation"][option] = _value(text)
    if not isinstance(chosen.get("augment", True), bool):
        raise CapsnetError(f"Expected augment=true or augment=false, got {name!r}.")
    return TrainOptions(model=model, **chosen)


def _value(text: str) -> Any:
    try:
        return json.loads(text.lower())
    except ValueError:
        return text
