"""What a study measured, the claims that it puts to the test, and the verdict on them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from capsnet.report import Results
from capsnet.report.grids import claim_scores
from capsnet.report.results import Row, format_range
from capsnet.studies.intervals import ASSUMED_RUN_SPREAD, Uncertainty
from capsnet.studies.resampling import RESAMPLES, Scores, resample

TEST = "test"
ONE_RUN = (
    "Each model was trained once. The intervals assume that runs differ by "
    f"{ASSUMED_RUN_SPREAD:.0%} of a model's error, and leave out any more. --seeds 3 measures it."
)
RESAMPLED = (
    f"Intervals come from {RESAMPLES:,} resamples of the test samples, the same for every model"
)
CLAIMS = "The claims were fixed before training, and each is judged by its own paired 95% interval."
CAPTIONS = {
    "rows": "Means over the seeds, with 95% intervals.",
    "published": "Ours is the nearest figure of this study, on its own data and budget.",
}
OUTCOMES = {"holds": "holds", "fails": "fails", "unproven": "is unproven"}


class Metric(NamedTuple):
    """A mean over samples."""

    name: str
    title: str
    higher_is_better: bool | None = True
    """None for a figure that only describes."""
    percent: bool = True
    decimals: int = 2
    fraction: bool = True
    """Whether it is a share of the samples."""

    def describe(self) -> dict[str, Any]:
        words = self.title[0].lower() + self.title[1:] if self.title[1].islower() else self.title
        kept = ("title", "higher_is_better", "percent", "decimals")
        return {name: getattr(self, name) for name in kept} | {"in_words": words}


ACCURACY = Metric("accuracy", "Accuracy")
ERROR = Metric("error", "Error", higher_is_better=False)


@dataclass
class Evidence:
    rows: list[Row] = field(default_factory=list)
    claims: list[Row] = field(default_factory=list)
    published: list[Row] = field(default_factory=list)
    metrics: dict[str, dict[str, Any]] = field(default_factory=dict)
    tables: dict[str, list[list[str]]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    _measured: dict[tuple[str, str, str], tuple[Scores, Uncertainty]] = field(default_factory=dict)

    def measure(
        self,
        metric: Metric,
        values: Mapping[str, Any],
        condition: str = TEST,
        *,
        table: str | None = "Test split",
        groups: np.ndarray | None = None,
    ) -> None:
        """Add a row for each model, from its `values` [seeds, N]. They make a column of `table`."""
        arrays = {model: np.asarray(each, float) for model, each in values.items()}
        count = next(iter(arrays.values())).shape[1]
        units = np.arange(count) if groups is None else np.unique(groups, return_inverse=True)[1]
        uncertainty = Uncertainty(
            units,
            np.ones(count),
            None,
            perfect=float(bool(metric.higher_is_better)),
            fraction=metric.fraction,
            counted=metric.fraction,
        )
        self.metrics[metric.name] = metric.describe()
        if table and [condition, metric.name] not in self.tables.setdefault(table, []):
            self.tables[table].append([condition, metric.name])
        for model, scores in resample(_mean, units, arrays, units, np.zeros(count, int)).items():
            self._measured[model, condition, metric.name] = scores, uncertainty
            where = {"model": model, "condition": condition, "metric": metric.name}
            interval = asdict(uncertainty.interval(scores))
            self.rows.append(where | interval | {"by_seed": scores.observed.tolist()})

    def claim(
        self,
        text: str,
        model: str,
        baseline: str,
        metric: Metric,
        condition: str = TEST,
        *,
        baseline_condition: str | None = None,
        headline: bool = False,
    ) -> None:
        """Judge `text`, which says that `model` beats `baseline`. Headlines make the verdict."""
        ours, uncertainty = self._measured[model, condition, metric.name]
        theirs, _ = self._measured[baseline, baseline_condition or condition, metric.name]
        gap = uncertainty.difference(ours, theirs, pairs=1)
        outcome = "unproven"
        if gap.low > 0 or gap.high < 0:
            outcome = "holds" if (gap.value > 0) == metric.higher_is_better else "fails"
        self.claims.append(
            {"claim": text, "outcome": outcome, "headline": headline}
            | {"model": model, "baseline": baseline, "condition": condition, "metric": metric.name}
            | {"scores": [ours.value, theirs.value], **asdict(gap)}
        )

    def cite(
        self, what: str, value: float, model: str, metric: Metric, condition: str = TEST
    ) -> None:
        """Set a published `value` beside a row of ours, which a small budget may lack."""
        where = {"model": model, "condition": condition, "metric": metric.name}
        self.published.append({"what": what, "value": value, **where})

    def results(self, title: str, notes: list[str], **more: Any) -> Results:
        once = max(len(row["by_seed"]) for row in self.rows) == 1
        intervals = RESAMPLED + ("." if once else ", and include the spread between seeds.")
        return {
            **{name: value for name, value in vars(self).items() if not name.startswith("_")},
            "title": title,
            "verdict": " ".join(self._judge(each) for each in self.claims if each["headline"]),
            "warnings": [ONE_RUN] * once + self.warnings,
            "notes": [*notes, intervals, *[CLAIMS] * bool(self.claims)],
            "captions": CAPTIONS,
            **more,
        }

    def _judge(self, claim: Row) -> str:
        scores = claim_scores({"metrics": self.metrics}, claim)
        if claim["outcome"] == "unproven":
            ends = format_range(claim, self.metrics[claim["metric"]], "+")
            scores += f", and the difference could be anything from {ends}"
        return f"The claim that {claim['claim']} {OUTCOMES[claim['outcome']]}: {scores}."


def _mean(_: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights @ values.astype(weights.dtype) / weights.sum(1, float)
