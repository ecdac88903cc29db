"""Options for reading a data set."""

from dataclasses import dataclass
from typing import Literal

TaskName = Literal["single-label", "multi-label", "regression"]


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """How to read DATA."""

    task: TaskName | None = None
    """What to predict. By default the labels decide."""
    layout: str | None = None
    """The axes of one sample in an array, such as HWC, CHW, HW, CL, LC, DHW, CDHW or F."""
    size: int | None = None
    """Resize image and volume files so that their longer side has this many pixels."""
