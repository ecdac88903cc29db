"""From data to a finished run."""

import re
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from capsnet.data import Dataset, Split, count_duplicates, load_dataset, make_split
from capsnet.data.overlaps import Overlaps
from capsnet.errors import CapsnetError
from capsnet.inference.model_file import MODEL_FILE, save
from capsnet.messages import say, warn
from capsnet.models import learns_labels, model_options, outline
from capsnet.models.transforming_autoencoder import TransformingAutoencoder
from capsnet.options import parse_options
from capsnet.options.data import DataOptions
from capsnet.options.training import TrainOptions
from capsnet.training.claims import claim_folder
from capsnet.training.evaluation import describe_origin
from capsnet.training.folder import (
    METRICS_FILE,
    SETTINGS_FILE,
    Run,
    check_folder,
    write_json,
    write_predictions,
    write_seen,
)
from capsnet.training.interrupts import deferred_interrupts
from capsnet.training.loop import run_loop
from capsnet.training.memory import require_memory
from capsnet.training.overlap_task import OverlapTask
from capsnet.training.pair_task import PairTask
from capsnet.training.parallel import require_own_devices
from capsnet.training.plan import Plan, make_plan
from capsnet.training.state import State, remove_checkpoints
from capsnet.training.task import Task
from capsnet.training.tasks import create_task
from capsnet.training.team import ALONE, Team, together

BACKBONE_SIZE = 224
"""The size of the images that most backbones were trained on."""


def train(data: Any, **options: Any) -> Run:
    """Train one model on `data`: a built-in name, a path, `(x, y)` arrays or a torch Dataset.

    The options are the fields of `TrainOptions`. The same call again resumes or reuses the run.
    Under torchrun, every process makes the same call, and they share each batch.
    """
    chosen = parse_options(TrainOptions, options)
    # A misspelt model is refused here, before the data is read.
    if not learns_labels(chosen.model):
        if chosen.target or chosen.task not in (None, "unlabelled"):
            raise CapsnetError(f"{chosen.model} reads no labels. Leave out --task and --target.")
        chosen = replace(chosen, task="unlabelled")
    for flag in ("transform", "lighting", "levels"):
        if getattr(chosen, flag) is not None and flag not in model_options(chosen.model):
            raise CapsnetError(
                f"{chosen.model} takes no --{flag}. Add --model transforming-autoencoder, or "
                "leave it out."
            )
    with together() as team:
        dataset = read_data(data, chosen)
        split = make_split(dataset, chosen.seed)
        if not chosen.quiet:
            sizes = (len(split.train), len(split.val), len(split.test))
            say("Split: {:,} to train on, {:,} to validate and {:,} to test.".format(*sizes))
        if duplicates := count_duplicates(dataset, split):
            warn(duplicates.describe())
        return fit(dataset, split, chosen, chosen.out or default_folder(dataset, chosen), team)


def read_data(data: Any, options: DataOptions) -> Dataset:
    """Load `data` for training, and say how it was read."""
    backbone = vars(options).get("backbone") or vars(options).get("model_options", {}).get(
        "backbone"
    )
    dataset = load_dataset(data, options, default_size=BACKBONE_SIZE if backbone else None)
    say(dataset.describe())
    return dataset


def default_folder(dataset: Dataset, options: TrainOptions) -> Path:
    seed = f"seed{options.seed}" if options.seed else None
    name = re.sub(r"\.(np[yz]|[ct]sv)$", "", dataset.name, flags=re.IGNORECASE)
    poses = (
        options.transform,
        "lighting" * bool(options.lighting),
        "2-levels" * (options.levels == 2),
    )
    parts = (name, options.model, options.backbone, options.routing, *poses, seed)
    return Path("runs", re.sub(r"[^\w.-]+", "-", "-".join(filter(None, parts))).strip(".-"))


def check_run(dataset: Dataset, split: Split, options: TrainOptions, out: Path) -> None:
    """Raise whatever `fit` would refuse, without training or writing."""
    plan = make_plan(dataset, split, options)
    if not check_folder(Path(out), plan.settings()):
        require_memory(plan)


def fit(
    dataset: Dataset, split: Split, options: TrainOptions, out: Path, team: Team = ALONE
) -> Run:
    """Train in the folder `out`. A stopped run there is resumed, and a finished one reused.

    The processes of `team` share each batch, and only its leader reads or writes the folder.
    """
    plan, folder = make_plan(dataset, split, options, team), Path(out)
    settings = plan.settings()
    team.require_equal(settings | {"out": str(folder)})
    require_own_devices(team, plan.device)

    def is_finished() -> bool:
        return team.from_leader(team.leads and check_folder(folder, settings))

    if is_finished():
        if not options.quiet:
            say(f"{folder} already holds this run, finished.")
        return Run(folder)
    require_memory(plan)
    with claim_folder(folder, SETTINGS_FILE) if team.leads else nullcontext():
        # Another process may have come and gone since the first look.
        if not is_finished():
            if team.leads:
                write_json(
                    folder / SETTINGS_FILE, {"settings": settings, "data_path": dataset.path}
                )
            _train(plan, folder, options)
    return Run(folder)


def _train(plan: Plan, folder: Path, options: TrainOptions) -> None:
    task = _task_of(plan)
    try:
        state = run_loop(plan, task, folder, options.quiet)
    except torch.OutOfMemoryError as error:
        raise CapsnetError(
            f"{plan.device} ran out of memory. If other programs use it, run the same command "
            f"once they have ended. Otherwise, use a --batch-size below {plan.recipe.batch_size} "
            "or smaller inputs (--size)."
        ) from error
    if plan.team.leads:
        with deferred_interrupts(f"The run in {folder} is finished."):
            _finish(plan, task, state, describe_origin(plan.dataset, plan.split, options))
            remove_checkpoints(folder)


def _task_of(plan: Plan) -> Task:
    if isinstance(model := outline(plan.config), TransformingAutoencoder):
        return PairTask(plan, model)
    if isinstance(plan.dataset, Overlaps):
        return OverlapTask(plan.dataset, plan.split.train, plan.recipe)
    return create_task(plan.dataset, plan.split.train, plan.recipe)


def _finish(plan: Plan, task: Task, state: State, origin: dict[str, Any]) -> None:
    """Choose the weights and calibrate them, and only then look at the test split."""
    dataset, split, model, record = plan.dataset, plan.split, state.model, state.record
    processes, plan = plan.team.size, replace(plan, team=ALONE)
    validation, epoch = task.validate(model, plan), plan.recipe.epochs
    if state.best_is_clearly_better(validation.errors):
        model.load_state_dict(state.best_weights)
        validation, epoch = task.validate(model, plan), record.best_epoch
    for warning in validation.warnings:
        warn(warning)
    predictor = replace(task.ship(model, validation, plan), origin=origin)
    save(predictor, state.folder / MODEL_FILE)
    write_seen(state.folder, dataset.digests[[*split.train, *split.val]], origin)

    size = min(plan.recipe.batch_size, predictor.batch_size)
    test = predictor.predict_dataset(dataset, split.test, size)
    write_predictions(state.folder, split.test, dataset.y[split.test], test)
    val_metrics, test_metrics = task.score(predictor, validation, test, plan)
    metrics = {
        "model": plan.config.name,
        "data": dataset.name,
        "task": plan.config.task,
        "test": test_metrics,
        "val": val_metrics,
        "samples": {name: len(indices) for name, indices in vars(split).items()},
        "parameters": plan.parameters,
        "epochs": plan.recipe.epochs,
        "chosen_epoch": epoch,
        "device": str(plan.device),
        "processes": processes,
        "train_seconds": sum(row["seconds"] for row in record.history),
        "peak_memory_mb": record.peak_memory_mb,
        "warnings": validation.warnings,
        "history": record.history,
    }
    write_json(state.folder / METRICS_FILE, metrics)
