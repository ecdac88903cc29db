"""Options for comparing models."""

from dataclasses import dataclass
from pathlib import Path

from capsnet.errors import require_positive
from capsnet.options.data import DataOptions


@dataclass(frozen=True, kw_only=True)
class CompareOptions(DataOptions):
    """Which models to compare, and on how many runs. Each keeps its own recipe."""

    models: str | None = None
    """Such as capsnet,capsnet:uniform,cnn:width=64. By default a capsule model and its rivals."""
    controls: bool = False
    """Add frame-capsnet, its stem under plain pooling, and cnn trained on turned images."""
    out: Path | None = None
    """The folder for report.html and results.json. By default runs/DATA-compare."""
    epochs: int | None = None
    """Passes over the training split, for every model. By default, as in the first's recipe."""
    seeds: int | None = None
    """How many times each model is trained on each split. By default the data's size decides."""
    folds: int | None = None
    """Folds of cross-validation, or 1 for none. By default 5 on a small set with no test split."""
    seed: int = 0
    """Decides the splits, and is the first of the seeds."""
    batch_size: int | None = None
    """The most samples in one step, for every model. Lower it if memory runs short."""
    learning_rate: float | None = None
    """The peak of the learning rate, for every model. By default each has its own."""
    backbone: str | None = None
    """A pretrained timm model, such as resnet18.a1_in1k, for every model that takes one."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:1 or mps."""
    quiet: bool = False
    """Show no progress. Warnings still appear."""

    def __post_init__(self) -> None:
        counts = {"seeds": self.seeds, "folds": self.folds}
        require_positive(**{name: count for name, count in counts.items() if count is not None})
