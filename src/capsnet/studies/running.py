"""Running any study: its folder, its time and its report."""

import pkgutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

from capsnet.errors import CapsnetError, unknown_name
from capsnet.inference.devices import choose_device
from capsnet.options import parse_options
from capsnet.options.study import StudyOptions
from capsnet.report import FORMAT_VERSION, Results, write_report
from capsnet.report.results import format_duration
from capsnet.studies import catalogue
from capsnet.studies.account import describe_environment
from capsnet.studies.comparison import Comparison
from capsnet.studies.lab import Lab, Stopwatch
from capsnet.training import together
from capsnet.training.claims import claim_folder
from capsnet.training.folder import differences, read_json, write_json

SETTINGS_FILE = "study.json"
QUICK = "The quick budget stops training early, so this is a first look. Run --budget standard."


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
    lab, whole = Lab(chosen, folder), Stopwatch()
    with together() as team, ExitStack() as stack:
        earlier = stack.enter_context(_claimed(lab, settings)) if team.leads else {}
        team.wait()
        with whole.running():
            found = _import(name).run(lab)
        spent = {key: value + earlier.get(key, 0) for key, value in asdict(whole).items()}
        results = _complete(found, lab, settings, spent | {"processes": team.size})
        results["environment"] = describe_environment(str(device))
        stored = write_report(results, folder) if team.leads else None
        return Comparison(folder, team.gather(stored)[0])


@contextmanager
def _claimed(lab: Lab, settings: dict[str, Any]) -> Iterator[dict[str, float]]:
    """Hold the folder, and give the time that earlier calls spent on training in it."""
    file = lab.folder / SETTINGS_FILE
    with claim_folder(lab.folder, SETTINGS_FILE):
        earlier = {}
        # A study that stopped before its first checkpoint has nothing to lose.
        if any(lab.folder.glob("runs/*/*.safetensors")):
            stored = read_json(file)
            if changed := differences(stored.get("settings", {}), settings):
                raise CapsnetError(
                    f"{lab.folder} holds a study with other settings: {'; '.join(changed)}. "
                    "Choose another folder with --out, or delete this one to start again."
                )
            earlier = stored.get("training", {})
        write_json(file, {"settings": settings, "training": earlier})
        try:
            yield earlier
        finally:
            spent = {key: now + earlier.get(key, 0) for key, now in asdict(lab.training).items()}
            write_json(file, {"settings": settings, "training": spent})


def _complete(
    found: Results, lab: Lab, settings: dict[str, Any], spent: dict[str, float]
) -> Results:
    """What a study `found`, with what every study reports."""
    measured = dict.fromkeys(row["model"] for row in found["rows"])
    untrained = [{"name": name} for name in measured if name not in lab.accounts]
    count = max(len(row.get("by_seed", [0])) for row in found["rows"])
    seeds = list(range(settings["seed"], settings["seed"] + count))
    facts = {"Budget": settings["budget"], "Seeds": ", ".join(map(str, seeds))}
    time = f"{format_duration(spent['seconds'])} ({format_duration(spent['cpu_seconds'])} of CPU)"
    quick = [QUICK] * (settings["budget"] == "quick")
    return {
        "format_version": FORMAT_VERSION,
        "settings": settings,
        "seeds": seeds,
        "time": spent,
        "models": lab.describe_models() + untrained,
        **found,
        "facts": facts | found.get("facts", {}) | {"Time": time},
        "warnings": [*quick, *found.get("warnings", []), *lab.warnings()],
    }


def _names() -> list[str]:
    return [each.name.replace("_", "-") for each in pkgutil.iter_modules(catalogue.__path__)]


def _import(name: str) -> Any:
    return import_module(f"{catalogue.__name__}.{name.replace('-', '_')}")
