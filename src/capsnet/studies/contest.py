"""CapsNet against CNNs and against itself with a part removed, on one data set."""

from collections.abc import Sequence
from typing import Any

from capsnet.data import Dataset
from capsnet.studies.evidence import ACCURACY, ERROR, Evidence
from capsnet.studies.findings import learning_curves
from capsnet.studies.lab import Lab
from capsnet.studies.trained import Models, wrong

ONE_ROUND, NO_DECODER = "capsnet:iterations=1", "capsnet:decoder=false"
CNNS = {
    "cnn": "a tuned CNN",
    "cnn-small": "a small CNN",
    "cnn-deep": "a deep CNN",
    "cnn-2017": "the paper's CNN",
}
NOTE = (
    "Every model has the same epochs and augmentation, and its own learning rate. The paper's "
    "baseline, cnn-2017, costs 14 times as much as CapsNet, and runs only under --budget paper."
)


def hold_contest(
    lab: Lab, data: Dataset, others: Sequence[str] = (), **training: Any
) -> tuple[Evidence, Models]:
    cnns = [name for name in CNNS if name != "cnn-2017" or lab.options.budget == "paper"]
    models = lab.declare(data, ["capsnet", ONE_ROUND, NO_DECODER, *others, *cnns], **training)
    lab.fit()
    found = Evidence()
    found.measure(ERROR, wrong(models))
    for name in cnns:
        text = f"CapsNet beats {CNNS[name]} on {data.name}"
        found.claim(text, "capsnet", name, ERROR, headline=name != "cnn-deep")
    text = f"three rounds of routing beat one on {data.name}"
    found.claim(text, "capsnet", ONE_ROUND, ERROR, headline=True)
    found.claim("the decoder helps", "capsnet", NO_DECODER, ERROR)
    return found, models


def curves(models: Models) -> list[dict[str, Any]]:
    records = {name: [run.metrics for run in model.runs] for name, model in models.items()}
    return learning_curves(records, {"accuracy": ACCURACY.describe()})
