"""What all routed layers share: vote matrices and an algorithm."""

from typing import Any

import torch
from torch import Tensor, nn

from capsnet.errors import CapsnetError, require_positive
from capsnet.routing.algorithm import Capsules, LayerShape, create_routing


class RoutedLayer(nn.Module):
    """Poses of several `rows` are matrices, whose rows all go through the same vote matrix."""

    def __init__(
        self,
        shape: LayerShape,
        children: int,
        rows: int,
        init_std: float | None,
        routing: str,
        routing_options: dict[str, Any],
    ) -> None:
        super().__init__()
        require_positive(in_dim=shape.child_dim, out_dim=shape.parent_dim, rows=rows)
        if shape.child_dim % rows or shape.parent_dim % rows:
            raise CapsnetError(
                f"Expected poses that divide into {rows} rows, "
                f"got sizes {shape.child_dim} and {shape.parent_dim}."
            )
        self.in_dim = shape.child_dim
        matrix = (shape.parent_dim // rows, shape.child_dim // rows)
        self.weight = nn.Parameter(torch.randn(shape.matrices, shape.parents, *matrix))
        self.routing = create_routing(routing, shape, **routing_options)
        with torch.no_grad():
            default = self.routing.init_std(children, shape.parents, *matrix)
            self.weight.mul_(default if init_std is None else init_std)

    def unpack(
        self, children: Capsules | Tensor, types: int | None
    ) -> tuple[Tensor, Tensor | None, tuple[int, ...]]:
        """Poses [B, P * T, K], activations [B, P * T] and the grid, from capsules or bare poses."""
        poses, activations = (children, None) if isinstance(children, Tensor) else children[:2]
        if poses.ndim < 3 or poses.shape[-1] != self.in_dim:
            raise CapsnetError(
                f"Expected poses [B, ..., types, {self.in_dim}], got {list(poses.shape)}."
            )
        if poses.ndim > 3 and types not in (None, poses.shape[-2]):
            raise CapsnetError(
                f"Expected {types} child types at each position, got {poses.shape[-2]}."
            )
        flat = None if activations is None else activations.flatten(1)
        return poses.flatten(1, -2), flat, tuple(poses.shape[1:-2])
