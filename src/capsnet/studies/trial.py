"""Training every model of a comparison on every split and seed."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from capsnet.errors import CapsnetError
from capsnet.inference import Predictions
from capsnet.models import create_model
from capsnet.studies.entrants import Entrant
from capsnet.studies.protocol import Protocol
from capsnet.training import Job, Run, check_run, fit_all
from capsnet.training.claims import claim_folder, refuse_foreign
from capsnet.training.folder import differences, read_json, write_json

SETTINGS_FILE = "compare.json"


@dataclass(frozen=True)
class Trial:
    protocol: Protocol
    entrants: list[Entrant]
    folder: Path

    def run(self, entrant: Entrant, repeat: int, fold: int) -> Run:
        name = f"seed{self.protocol.run_seed(repeat, fold)}"
        if len(self.protocol.splits) > 1:
            name = f"fold{fold + 1}-{name}"
        return Run(self.folder / "runs" / entrant.slug / name)

    def runs(self, entrant: Entrant) -> list[list[Run]]:
        """By repeat, and then by fold."""
        folds = range(len(self.protocol.splits))
        return [[self.run(entrant, i, fold) for fold in folds] for i in range(self.protocol.seeds)]

    def metrics(self, entrant: Entrant) -> list[dict[str, Any]]:
        """The metrics.json of each run."""
        return [run.metrics for folds in self.runs(entrant) for run in folds]

    def predictions(self, entrant: Entrant) -> list[Predictions]:
        """For each repeat, the answers for `protocol.tested`."""
        return [Predictions.join([run.predictions for run in row]) for row in self.runs(entrant)]

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Refuse all that can be refused, and then hold the folder against other processes."""
        refuse_foreign(self.folder, SETTINGS_FILE)
        self._refuse_other_settings()
        for entrant in self.entrants:
            self._check(entrant)
        with claim_folder(self.folder, SETTINGS_FILE):
            self._refuse_other_settings()
            write_json(self.folder / SETTINGS_FILE, {"settings": self.settings()})
            yield

    def train(self) -> None:
        protocol = self.protocol
        runs = product(range(protocol.seeds), enumerate(protocol.splits), self.entrants)
        fit_all(
            Job(
                protocol.dataset,
                split,
                replace(entrant.options, seed=protocol.run_seed(repeat, fold)),
                self.run(entrant, repeat, fold).folder,
            )
            for repeat, (fold, split), entrant in runs
        )

    def settings(self) -> dict[str, Any]:
        """What must be the same to resume. Each run also checks its own model and recipe."""
        return {
            "data": self.protocol.dataset.fingerprint(),
            "models": [entrant.name for entrant in self.entrants],
            "epochs": self.entrants[0].options.epochs,
            "seed": self.protocol.first_seed,
            "seeds": self.protocol.seeds,
            "folds": len(self.protocol.splits),
        } | {
            option: [getattr(entrant.options, option) for entrant in self.entrants]
            for option in ("backbone", "batch_size", "learning_rate")
        }

    def _refuse_other_settings(self) -> None:
        file = self.folder / SETTINGS_FILE
        # A comparison that stopped before its first checkpoint has nothing to lose.
        kept = [*self.folder.glob("results.json"), *self.folder.glob("runs/*/*/*.safetensors")]
        if not kept:
            return
        # More models may join a comparison, since all that it holds is then still used.
        saved = read_json(file).get("settings", {})
        earlier = [each for each in self.entrants if each.name in saved.get("models", ())]
        same = replace(self, entrants=earlier or self.entrants)
        if differences(saved, same.settings()):
            changed = differences(saved, self.settings())
            raise CapsnetError(
                f"{self.folder} holds a comparison with other settings: {'; '.join(changed)}. "
                "Choose another folder with --out, or delete this one to start again."
            )

    def _check(self, entrant: Entrant) -> None:
        dataset, options = self.protocol.dataset, entrant.options
        check_run(dataset, self.protocol.splits[0], options, self.run(entrant, 0, 0).folder)
        if options.backbone not in (None, self.entrants[0].options.backbone):
            # Pretrained weights that cannot be had should not come to light after other runs.
            create_model(
                options.model, dataset.input_shape, len(dataset.labels), backbone=options.backbone
            )
