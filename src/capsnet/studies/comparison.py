"""Do capsules help on this data?"""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from capsnet.files import write_file
from capsnet.messages import say
from capsnet.options import parse_options
from capsnet.options.compare import CompareOptions
from capsnet.options.training import TrainOptions
from capsnet.report import Results, render_text, write_report
from capsnet.studies.account import describe_protocol
from capsnet.studies.entrants import Entrant, choose_entrants
from capsnet.studies.findings import gather_results, tabulate_predictions
from capsnet.studies.protocol import choose_protocol
from capsnet.studies.trial import Trial
from capsnet.training import default_recipe, read_data, together
from capsnet.training.runs import default_folder


@dataclass(frozen=True)
class Comparison:
    """A finished comparison. `results` is the content of its results.json."""

    folder: Path
    results: Results

    @property
    def verdict(self) -> str:
        return self.results["verdict"]

    def text(self) -> str:
        """The verdict, the table and the command that trains the model to ship."""
        return render_text(self.results, self.folder)


def compare(data: Any, **options: Any) -> Comparison:
    """Train several models on the same splits, seeds and epochs, and say which is better.

    `data` is anything that `train` takes, and the options are the fields of `CompareOptions`.
    Writes report.html, results.json and predictions.csv. The same call again resumes.
    Under torchrun, every process makes the same call, and they share the runs.
    """
    chosen = parse_options(CompareOptions, options)
    with together() as team:
        trial = _plan_trial(data, chosen)
        with trial.claimed() if team.leads else nullcontext():
            if not chosen.quiet:
                facts = describe_protocol(trial.protocol, trial.entrants[0].options.epochs or 0)
                say(" ".join(f"{name}: {fact}." for name, fact in facts.items()))
            trial.train()
            if not chosen.quiet:
                say("Measuring the models and drawing the report.")
            results = _report(trial, data) if team.leads else None
        return Comparison(trial.folder, team.from_leader(results))


def _plan_trial(data: Any, chosen: CompareOptions) -> Trial:
    entrants = choose_entrants(data, chosen)
    pretrained = [each for each in entrants if each.options.backbone]
    dataset = read_data(data, (pretrained or entrants)[0].options)
    protocol = choose_protocol(dataset, chosen)
    epochs = default_recipe(dataset, protocol.splits[0], entrants[0].options).epochs
    shared: dict[str, Any] = {"epochs": epochs}
    if 0 < len(pretrained) < len(entrants) and dataset.decoding.is_picture:
        # A backbone has its own default size, which the command for another model must repeat.
        shared["size"] = max(dataset.input_shape[1:])
    entrants = [Entrant(each.name, replace(each.options, **shared)) for each in entrants]
    named = TrainOptions(model="compare", backbone=chosen.backbone, seed=chosen.seed)
    folder = Path(chosen.out or default_folder(dataset, named))
    return Trial(protocol, entrants, folder)


def _report(trial: Trial, data: Any) -> Results:
    results = gather_results(trial, data)
    write_file(trial.folder / "predictions.csv", tabulate_predictions(trial))
    return write_report(results, trial.folder)
