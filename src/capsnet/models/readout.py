"""Turning a model's last capsules into its output."""

from torch import Tensor, nn

from capsnet.models.model import ModelConfig, Output, capsule_output
from capsnet.routing.algorithm import Capsules

REGRESSION_CAPSULES = 8


class Readout(nn.Module):
    """Classes are read from activations, and regression values linearly from the poses."""

    def __init__(self, config: ModelConfig, dim: int) -> None:
        super().__init__()
        regression = config.task == "regression"
        self.capsules = REGRESSION_CAPSULES if regression else config.num_classes
        """How many capsules the model's last layer needs."""
        self.values = nn.Linear(self.capsules * dim, config.num_classes) if regression else None

    def forward(self, last: Capsules, reconstruction: Tensor | None = None) -> Output:
        if self.values is None:
            return capsule_output(last, reconstruction)
        values = self.values(last.poses.flatten(1))
        return Output(values, values, last.poses, reconstruction)
