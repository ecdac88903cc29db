"""Options for reading a data set."""

from dataclasses import dataclass
from typing import Literal

TaskName = Literal["single-label", "multi-label", "regression", "unlabelled"]


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """How to read DATA."""

    task: TaskName | None = None
    """What to predict. By default the labels decide. unlabelled is the autoencoder's task."""
    layout: str | None = None
    """The axes of one sample in an array, such as HWC, CHW, HW, CL, LC, DHW, CDHW or F."""
    size: int | None = None
    """Resize images and volumes so that their longer side has this many pixels."""
    target: str | None = None
    """The manifest's column to predict, or several joined by commas. By default, "label"."""
    group: str | None = None
    """The manifest's column whose rows must stay in one split. By default, "group"."""
