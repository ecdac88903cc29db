"""Options for timing models."""

from collections.abc import Sequence
from dataclasses import dataclass

from capsnet.errors import CapsnetError, require_positive


@dataclass(frozen=True, kw_only=True)
class BenchOptions:
    """What to time. Inputs are random, so no data set is needed."""

    models: str | Sequence[str] = "capsnet,compact-capsnet,matrix-capsnet-small,cnn"
    """Names from 'capsnet list', separated by commas."""
    shape: str | Sequence[int] = "1x28x28"
    """One sample, channels first."""
    classes: int = 10
    """The number of classes."""
    batch_size: int = 64
    """The samples in one step."""
    seconds: float = 1.0
    """How long to repeat each measurement, which takes at least three steps."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:1 or mps."""

    def __post_init__(self) -> None:
        require_positive(classes=self.classes, batch_size=self.batch_size)

    @property
    def model_names(self) -> list[str]:
        names = self.models.split(",") if isinstance(self.models, str) else self.models
        return [name.strip() for name in names]

    @property
    def input_shape(self) -> tuple[int, ...]:
        try:
            sizes = self.shape.lower().split("x") if isinstance(self.shape, str) else self.shape
            return tuple(int(size) for size in sizes)
        except ValueError as error:
            raise CapsnetError(f"Expected a shape such as 3x32x32, got {self.shape!r}.") from error
