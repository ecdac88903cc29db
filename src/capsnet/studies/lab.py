"""Running any study: its folder, its training runs and its report."""

import pkgutil
from dataclasses import dataclass, field, replace
from importlib import import_module
from math import ceil
from pathlib import Path
from typing import Any, TypeVar

from capsnet.data import Dataset, Split, make_split
from capsnet.errors import CapsnetError, unknown_name
from capsnet.inference import Predictor, load
from capsnet.inference.devices import choose_device
from capsnet.options import parse_options
from capsnet.options.study import StudyOptions
from capsnet.options.training import TrainOptions
from capsnet.report import FORMAT_VERSION, write_report
from capsnet.studies import catalogue
from capsnet.studies.account import describe_environment
from capsnet.studies.comparison import Comparison
from capsnet.training import default_recipe, fit
from capsnet.training.folder import claim_folder, differences, read_json, write_json
from capsnet.training.progress import say

SETTINGS_FILE = "study.json"
_Choice = TypeVar("_Choice")


@dataclass(frozen=True)
class Lab:
    """What a study works with. It keeps the report's account of every model that is trained."""

    options: StudyOptions
    folder: Path
    models: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def by_budget(self, quick: _Choice, standard: _Choice, paper: _Choice) -> _Choice:
        return {"quick": quick, "standard": standard, "paper": paper}[self.options.budget]

    def split(self, dataset: Dataset) -> Split:
        return make_split(dataset, self.options.seed)

    def train(
        self, name: str, description: str, dataset: Dataset, effort: float = 1, **options: Any
    ) -> Predictor:
        """Train, resume or reuse the run `name`, for `effort` times its recipe's epochs."""
        own, split = self.options, self.split(dataset)
        chosen = TrainOptions(seed=own.seed, device=own.device, quiet=own.quiet, **options)
        epochs = ceil(default_recipe(dataset, split, chosen).epochs * effort)
        if not own.quiet:
            say(f"Run {len(self.models) + 1}: {name}. {description}.")
        run = fit(dataset, split, replace(chosen, epochs=epochs), self.folder / "runs" / name)
        costs = {key: run.metrics[key] for key in ("parameters", "train_seconds", "peak_memory_mb")}
        self.models.append(
            {"name": name, "description": description, "runs": [f"runs/{name}"]} | costs
        )
        self.warnings.extend(f"{name}: {warning}" for warning in run.metrics["warnings"])
        return load(run.folder, own.device)


def list_studies() -> dict[str, str]:
    """Each study's name, with a line on what it tests."""
    return {name: (_import(name).__doc__ or "").split("\n")[0] for name in _names()}


def study(name: str, **options: Any) -> Comparison:
    """Run the study `name`, and write its report.html and results.json.

    The options are the fields of `StudyOptions`. The same call again resumes, and reuses runs.
    """
    chosen = parse_options(StudyOptions, options)
    if name not in _names():
        raise unknown_name("study", name, _names())
    device = choose_device(chosen.device)
    seed = f"-seed{chosen.seed}" if chosen.seed else ""
    folder = Path(chosen.out or f"runs/study-{name}-{chosen.budget}{seed}")
    settings = {"study": name, "budget": chosen.budget, "seed": int(chosen.seed)}
    with claim_folder(folder, SETTINGS_FILE):
        _refuse_other_settings(folder, settings)
        write_json(folder / SETTINGS_FILE, {"settings": settings})
        lab = Lab(chosen, folder)
        found = _import(name).run(lab)
        results = {"format_version": FORMAT_VERSION, "settings": settings, "models": lab.models}
        results |= found | {
            "facts": {"Budget": chosen.budget, "Seed": chosen.seed, **found.get("facts", {})},
            "warnings": [*found.get("warnings", []), *lab.warnings],
            "environment": describe_environment(str(device)),
        }
        return Comparison(folder, write_report(results, folder))


def _refuse_other_settings(folder: Path, settings: dict[str, Any]) -> None:
    # A study that stopped before its first checkpoint has nothing to lose.
    if not any(folder.glob("runs/*/*.safetensors")):
        return
    if changed := differences(read_json(folder / SETTINGS_FILE).get("settings", {}), settings):
        raise CapsnetError(
            f"{folder} holds a study with other settings: {'; '.join(changed)}. "
            "Choose another folder with --out, or delete this one to start again."
        )


def _names() -> list[str]:
    return [each.name.replace("_", "-") for each in pkgutil.iter_modules(catalogue.__path__)]


def _import(name: str) -> Any:
    return import_module(f"{catalogue.__name__}.{name.replace('-', '_')}")
