"""Everything that decides a run's result, settled before anything is allocated."""

import hashlib
import json
import math
from dataclasses import MISSING, asdict, dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from torch.nn.modules.batchnorm import _BatchNorm

from capsnet.data import Dataset, Split
from capsnet.data.augment import Augmentation
from capsnet.errors import CapsnetError
from capsnet.inference.devices import choose_device
from capsnet.models import DataFacts, ModelConfig, Recipe, configure, model_options, outline
from capsnet.models.transforming_autoencoder import TransformingAutoencoder
from capsnet.options.training import TrainOptions
from capsnet.training.pairs import require_pairs
from capsnet.training.precision import uses_bfloat16
from capsnet.training.team import ALONE, Team


@dataclass(frozen=True, kw_only=True)
class Plan:
    dataset: Dataset
    split: Split
    config: ModelConfig
    recipe: Recipe
    seed: int
    device: torch.device
    parameters: int
    bfloat16: bool
    team: Team
    """The processes that share each batch."""

    @property
    def queues_steps(self) -> bool:
        """Whether the host runs ahead of the device, and reads its results only now and then."""
        return self.device.type == "cuda"

    @property
    def steps_per_epoch(self) -> int:
        """Batches are of equal size to within one, so no epoch ends on a lone sample."""
        samples, size = len(self.split.train), self.recipe.batch_size
        return max(min(math.ceil(samples / size), samples // min(size, 2)), 1)

    @property
    def steps(self) -> int:
        return self.steps_per_epoch * self.recipe.epochs

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    def settings(self) -> dict[str, Any]:
        """What must be the same for a run to be resumed or reused, as JSON would return it."""
        parts = (self.split.train, self.split.val, self.split.test)
        split = hashlib.sha256(json.dumps([part.tolist() for part in parts]).encode())
        settings = {
            "data": self.dataset.fingerprint(),
            "split": split.hexdigest()[:16],
            "seed": self.seed,
            "model": self.config.name,
            "task": self.config.task,
            "input_shape": self.config.input_shape,
            "model_options": self.config.options,
            **asdict(self.recipe),
        }
        return json.loads(json.dumps(settings))


def default_settings(model: str) -> dict[str, Any]:
    """Those of `Plan.settings` that have a default."""
    unset: dict[str, Any] = {
        each.name: None
        for each in fields(Recipe)
        if each.default is MISSING and each.default_factory is MISSING
    }
    return json.loads(
        json.dumps({"model_options": model_options(model), **asdict(Recipe(**unset))})
    )


def make_plan(dataset: Dataset, split: Split, options: TrainOptions, team: Team = ALONE) -> Plan:
    parts = (split.train, split.val, split.test)
    if min(map(len, parts)) == 0 or len(np.unique(np.concatenate(parts))) < sum(map(len, parts)):
        raise CapsnetError(
            "Expected training, validation and test splits that are neither empty nor overlap, "
            f"got {', '.join(str(len(part)) for part in parts)} samples."
        )
    given = {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in options.all_model_options().items()
    }
    config = configure(options.model, dataset.input_shape, len(dataset.labels), dataset.task, given)
    model = outline(config)
    if isinstance(model, TransformingAutoencoder):
        require_pairs(dataset, model.space)
    recipe = model.recipe(DataFacts(samples=len(split.train), mirror_safe=dataset.mirror_safe))
    if margin := dataset.decoding.margin:  # a shift by up to the margin is a random crop
        recipe = replace(recipe, augmentation=replace(recipe.augmentation, shift=margin))
    usual = recipe.augmentation if options.augment else Augmentation()
    decay = recipe.weight_decay if options.weight_decay is None else options.weight_decay
    recipe = replace(
        recipe,
        epochs=int(options.epochs or recipe.epochs),
        batch_size=int(options.batch_size or recipe.batch_size),
        learning_rate=float(options.learning_rate or recipe.learning_rate),
        weight_decay=float(decay),
        augmentation=usual.changed(options.augmentation, dataset.input_shape),
    )
    normalises = any(isinstance(module, _BatchNorm) for module in model.modules())
    if normalises and min(recipe.batch_size, len(split.train)) < 2:
        raise CapsnetError(
            f"{config.name} normalises over the batch, so it needs at least 2 samples in one, "
            "got 1. Raise --batch-size."
        )
    device = choose_device(options.device)
    plan = Plan(
        dataset=dataset,
        split=split,
        config=config,
        recipe=recipe,
        seed=int(options.seed),
        device=device,
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        bfloat16=uses_bfloat16(model, recipe, device, dataset.x, split.train),
        team=team,
    )
    smallest, each = len(split.train) // plan.steps_per_epoch, 1 + normalises
    if smallest < each * team.size:
        raise CapsnetError(
            f"{team.size} processes share each batch, and {config.name} needs {each} of its "
            f"samples in each process, but a batch has {smallest}. Raise --batch-size, or start "
            "fewer processes."
        )
    return plan


def default_recipe(dataset: Dataset, split: Split, options: TrainOptions) -> Recipe:
    """The recipe that `fit` would follow. Allocates no weights."""
    return make_plan(dataset, split, options).recipe
