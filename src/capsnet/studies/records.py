"""One recipe, which trains for at most 90 minutes on two cores, against a target."""

from collections.abc import Callable
from dataclasses import dataclass

from capsnet.data import Dataset
from capsnet.data.subsets import part
from capsnet.report import Results
from capsnet.report.results import format_range, format_value
from capsnet.studies.contest import curves
from capsnet.studies.evidence import ERROR, TEST, Evidence, Metric
from capsnet.studies.lab import Lab
from capsnet.studies.trained import right, wrong


@dataclass(frozen=True, kw_only=True)
class Record:
    title: str
    model: str
    """With its options and augmentation, as in `compare --models`."""
    epochs: tuple[int, int, int]
    """For each budget."""
    seeds: int = 1
    metric: Metric = ERROR
    target: float
    published: dict[str, float]
    notes: tuple[str, ...] = ()

    def attempt(
        self, lab: Lab, data: Dataset, exam: Callable[[str], Dataset] | None = None
    ) -> Results:
        """`exam` gives the images that stand for the split "val" or "test"."""
        epochs = lab.by_budget(*self.epochs)
        seeds = lab.by_budget(1, self.seeds, self.seeds)
        models = lab.declare(data, [self.model], epochs=epochs, seeds=seeds)
        lab.fit()

        found, score = Evidence(), right if self.metric.higher_is_better else wrong
        for condition, split in {"validation": "val", TEST: "test"}.items():
            images = exam(split) if exam else part(data, split)
            found.measure(self.metric, score(models, images), condition, table=self.metric.title)
        for what, value in {"Our target": self.target, **self.published}.items():
            found.cite(what, value, self.model, self.metric)
        row, metric = found.rows[-1], self.metric.describe()
        lead = round(row["value"] - self.target, 9) * (1 if self.metric.higher_is_better else -1)
        outcome = "met" if lead >= 0 else "missed"
        if lab.options.budget == "quick":
            outcome = "not judged on the quick budget's smaller data"
        verdict = (
            f"The target of {format_value(self.target, metric)} is "
            f"{outcome}: test {metric['in_words']} is "
            f"{format_value(row['value'], metric)} (interval {format_range(row, metric)})."
        )
        return found.results(
            self.title,
            [*self.notes, "Choose between recipes by the validation figure, never by the test."],
            verdict=verdict,
            facts={"Data": images.name, "Epochs": epochs},
            curves=curves(models),
        )
