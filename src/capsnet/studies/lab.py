"""What a study works with: its budget, its data and its training runs."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import ceil
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from capsnet.data import Augmentation, Dataset, Split, load_dataset, make_split
from capsnet.data.subsets import draw_rows, own_split, with_split
from capsnet.errors import CapsnetError
from capsnet.inference import Predictor
from capsnet.options.compare import CompareOptions
from capsnet.options.study import StudyOptions
from capsnet.options.training import TrainOptions
from capsnet.studies.entrants import Entrant, choose_entrants
from capsnet.studies.trained import Models, Trained
from capsnet.training import Job, Run, default_recipe, fit_all

NARROW_CAPSNET = {"capsnet": {"channels": 64, "primary_types": 16}}
"""A quarter of the work, for budgets in which the paper's size would hardly start to learn."""
UPRIGHT = {"frame-capsnet": {"prior": "upright", "trained_upright": True}}
"""No study turns an object far, and every other model takes that for granted."""
SHIFTS_AND_FLIPS = {
    k: off for k, off in vars(Augmentation()).items() if k not in ("shift", "mirror")
}
"""Whatever its recipe, a model gets no more augmentation than its rivals unless its name asks."""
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

    def digits(self, **most: int) -> Dataset:
        """MNIST, which only the standard budget cuts to the `most`. quick takes mnist-5k."""
        name = self.by_budget("mnist-5k", "mnist", "mnist")
        return self.load(name, None, **self.by_budget({}, most, {}))

    def photos(self) -> Dataset:
        """CIFAR-10, of which the quick budget takes a part."""
        most = self.by_budget({"train": 5000, "val": 500, "test": 2000}, {}, {})
        return self.load("cifar10", None, **most)

    def declare(
        self,
        data: Dataset,
        names: Sequence[str],
        *,
        seeds: int,
        epochs: float | None = None,
        effort: float = 1,
        shorter: int = 1,
        samples: int | None = None,
        tag: str = "",
        model_options: Mapping[str, Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> Models:
        """Runs on `data` from `load`, for models that are named as in `compare --models`.

        Args:
            epochs: For every model. Less than one is a pass over that share of the training split.
            effort: Without `epochs`, each model trains for so many times its recipe's.
            shorter: Divides `epochs`, for side runs that stay out of the report's costs.
            samples: Each seed draws so many to train on, and a tenth as many to validate on.
            tag: Tells a model's runs on different data apart.
            model_options: By the model's own name, for it and its variants.
            options: Any other fields of `TrainOptions`.
        """
        whole, first, models = own_split(data), self.options.seed, {}
        held_out = samples and max(samples // VALIDATION_SHARE, len(data.labels))
        if epochs is not None:
            epochs /= shorter
            samples = ceil(epochs * (samples or len(whole.train))) if epochs < 1 else samples
            options["epochs"] = max(round(epochs), 1)
        splits = {
            seed: Split(
                draw_rows(data, whole.train, samples, seed),
                draw_rows(data, whole.val, held_out, seed),
                whole.test,
            )
            for seed in range(first, first + (self.options.seeds or seeds))
        }
        for entrant in choose_entrants(data, CompareOptions(models=",".join(names))):
            chosen = replace(entrant.options, **options)
            own = {**UPRIGHT, **(model_options or {})}.get(chosen.model, {})
            chosen = replace(chosen, model_options={**own, **chosen.model_options})
            description = Entrant(entrant.name, chosen).description
            chosen = replace(chosen, augmentation=SHIFTS_AND_FLIPS | chosen.augmentation)
            stem = "-".join(filter(None, [tag, entrant.slug, f"1in{shorter}" * (shorter > 1)]))
            runs = [
                self._add(data, split, replace(chosen, seed=seed), f"{stem}-seed{seed}", effort)
                for seed, split in splits.items()
            ]
            if shorter == 1:
                self.accounts.setdefault(entrant.name, (description, []))[1].extend(runs)
            models[entrant.name] = Trained(runs, self.options.device)
        return models

    def declare_one(
        self, name: str, description: str, dataset: Dataset, effort: float = 1, **options: Any
    ) -> Trained:
        """The single run `name`, on any data set, for `effort` times its recipe's epochs."""
        if self.options.seeds not in (None, 1):
            raise CapsnetError(
                f"This study trains each model once, so it cannot take --seeds "
                f"{self.options.seeds}. Run it again with another --seed."
            )
        chosen = TrainOptions(seed=self.options.seed, **options)
        runs = [self._add(dataset, self.split(dataset), chosen, name, effort)]
        self.accounts[name] = description, runs
        return Trained(runs, self.options.device)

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

    def _add(
        self, dataset: Dataset, split: Split, options: TrainOptions, name: str, effort: float
    ) -> Run:
        options = replace(options, device=self.options.device, quiet=self.options.quiet)
        epochs = options.epochs or ceil(default_recipe(dataset, split, options).epochs * effort)
        folder = self.folder / "runs" / name
        self.jobs.append(Job(dataset, split, replace(options, epochs=epochs), folder))
        return Run(folder)
