"""What a study works with: its budget, its data and its training runs."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import ceil
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from capsnet.data import Dataset, Split, load_dataset, make_split
from capsnet.data.subsets import draw_rows, own_split, with_split
from capsnet.inference import Predictor
from capsnet.options.compare import CompareOptions
from capsnet.options.study import StudyOptions
from capsnet.options.training import TrainOptions
from capsnet.studies.entrants import Entrant, choose_entrants
from capsnet.studies.trained import Models, Trained
from capsnet.training import Job, Run, default_recipe, fit_all

NARROW_CAPSNET = {"capsnet": {"channels": 64, "primary_types": 16}}
"""A quarter of the work, for budgets in which the paper's size would hardly start to learn."""
VALIDATION_SHARE = 10
_Choice = TypeVar("_Choice")


@dataclass
class Stopwatch:
    seconds: float = 0.0
    cpu_seconds: float = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        wall, cpu = time.perf_counter(), time.process_time()
        try:
            yield
        finally:
            self.seconds += time.perf_counter() - wall
            self.cpu_seconds += time.process_time() - cpu


@dataclass(frozen=True)
class Lab:
    """A study declares all its runs, calls `fit`, and then measures them."""

    options: StudyOptions
    folder: Path
    training: Stopwatch = field(default_factory=Stopwatch)
    jobs: list[Job] = field(default_factory=list)
    accounts: dict[str, tuple[str, list[Run]]] = field(default_factory=dict)
    """Each model's description, and all its runs."""

    def by_budget(self, quick: _Choice, standard: _Choice, paper: _Choice) -> _Choice:
        return {"quick": quick, "standard": standard, "paper": paper}[self.options.budget]

    def split(self, dataset: Dataset) -> Split:
        return make_split(dataset, self.options.seed)

    def load(self, source: Any, split: Split | None = None, **most: int | None) -> Dataset:
        """A data set with a split of its own, cut to the `most` samples in train, val or test."""
        dataset, seed = load_dataset(source), self.options.seed
        parts = vars(split or self.split(dataset)).items()
        drawn = {name: draw_rows(dataset, rows, most.get(name), seed) for name, rows in parts}
        return with_split(dataset, Split(**drawn))

    def declare(
        self,
        data: Dataset,
        names: Sequence[str],
        *,
        epochs: float,
        seeds: int,
        samples: int | None = None,
        tag: str = "",
        model_options: Mapping[str, Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> Models:
        """Runs on `data` from `load`, for models that are named as in `compare --models`.

        Less than one epoch is one pass over that share of the training split. With `samples`, each
        seed draws so many, and a tenth as many to validate on. `tag` tells a model's runs apart.
        """
        whole, first, models = own_split(data), self.options.seed, {}
        count = samples or (ceil(epochs * len(whole.train)) if epochs < 1 else None)
        held_out = samples and max(samples // VALIDATION_SHARE, len(data.labels))
        for entrant in choose_entrants(data, CompareOptions(models=",".join(names))):
            own = {**(model_options or {}).get(entrant.options.model, {})}
            own |= entrant.options.model_options
            chosen = replace(entrant.options, model_options=own, **options)
            jobs = []
            for seed in range(first, first + (self.options.seeds or seeds)):
                train = draw_rows(data, whole.train, count, seed)
                split = Split(train, draw_rows(data, whole.val, held_out, seed), whole.test)
                folder = "-".join(filter(None, [tag, entrant.slug, f"seed{seed}"]))
                run = replace(chosen, seed=seed, epochs=max(round(epochs), 1))
                jobs.append(Job(data, split, run, Path(folder)))
            description = Entrant(entrant.name, chosen).description
            models[entrant.name] = self._enter(entrant.name, description, jobs)
        return models

    def declare_one(
        self, name: str, description: str, dataset: Dataset, effort: float = 1, **options: Any
    ) -> Trained:
        """The single run `name`, on any data set, for `effort` times its recipe's epochs."""
        split, chosen = self.split(dataset), TrainOptions(seed=self.options.seed, **options)
        epochs = ceil(default_recipe(dataset, split, chosen).epochs * effort)
        job = Job(dataset, split, replace(chosen, epochs=epochs), Path(name))
        return self._enter(name, description, [job])

    def fit(self) -> None:
        """Train, resume or reuse all the runs that are declared. torchrun shares them out."""
        with self.training.running():
            fit_all(self.jobs)
        self.jobs.clear()

    def train(self, *run: Any, **options: Any) -> Predictor:
        """`declare_one` and `fit` at once."""
        trained = self.declare_one(*run, **options)
        self.fit()
        return next(trained.predictors())

    def describe_models(self) -> list[dict[str, Any]]:
        """The `models` of results.json."""
        return [
            {
                "name": name,
                "description": description,
                "runs": [run.folder.relative_to(self.folder).as_posix() for run in runs],
                "parameters": runs[0].metrics["parameters"],
                "train_seconds": fmean(run.metrics["train_seconds"] for run in runs),
                "peak_memory_mb": fmean(run.metrics["peak_memory_mb"] for run in runs),
            }
            for name, (description, runs) in self.accounts.items()
        ]

    def warnings(self) -> list[str]:
        """The health warnings of each model's first ailing run."""
        found = []
        for _, runs in self.accounts.values():
            ailing = [run for run in runs if run.metrics["warnings"]]
            more = f" (and {len(ailing) - 1} more)" * (len(ailing) > 1)
            for run in ailing[:1]:
                found += [f"{run.folder.name}{more}: {text}" for text in run.metrics["warnings"]]
        return found

    def _enter(self, name: str, description: str, jobs: list[Job]) -> Trained:
        own, runs = self.options, []
        for dataset, split, options, folder in jobs:
            options = replace(options, device=own.device, quiet=own.quiet)
            self.jobs.append(Job(dataset, split, options, self.folder / "runs" / folder))
            runs.append(Run(self.jobs[-1].out))
        self.accounts.setdefault(name, (description, []))[1].extend(runs)
        return Trained(runs, own.device)
