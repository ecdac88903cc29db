"""Options for running a study."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from capsnet.errors import require_positive, unknown_name
from capsnet.options.training import TrainOptions

Budget = Literal["quick", "standard", "paper"]


@dataclass(frozen=True, kw_only=True)
class StudyOptions:
    """How much to spend on a study, and where to put it."""

    budget: Budget = "standard"
    """On two cores quick takes a few minutes, and standard 40 (a record, 90). paper wants a GPU."""
    out: Path | None = None
    """The folder for report.html and results.json. By default runs/study-NAME-BUDGET."""
    seed: int = 0
    """Decides the splits and the training runs."""
    seeds: int | None = None
    """How many times each model is trained. By default the study and its budget decide."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:1 or mps."""
    quiet: bool = False
    """Show no progress. Warnings still appear."""

    def __post_init__(self) -> None:
        if self.budget not in get_args(Budget):
            raise unknown_name("budget", self.budget, get_args(Budget))
        TrainOptions(seed=self.seed)  # which checks it
        if self.seeds is not None:
            require_positive(seeds=self.seeds)
