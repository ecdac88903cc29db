"""A capsule layer whose parents see every child."""

from typing import Any

import torch
from torch import Tensor, nn

from capsnet.errors import CapsnetError, require_positive
from capsnet.routing.algorithm import Capsules, LayerShape, create_routing
from capsnet.routing.connectivity import AllToAll, Shared


def unpack(
    children: Capsules | Tensor, dim: int, types: int | None
) -> tuple[Tensor, Tensor | None]:
    """Poses [B, P * T, dim] and activations [B, P * T], from a layer's output or bare poses."""
    poses, activations = (children, None) if isinstance(children, Tensor) else children[:2]
    if poses.ndim < 3 or poses.shape[-1] != dim:
        raise CapsnetError(f"Expected poses [B, ..., types, {dim}], got {list(poses.shape)}.")
    if poses.ndim > 3 and types not in (None, poses.shape[-2]):
        raise CapsnetError(f"Expected {types} child types at each position, got {poses.shape[-2]}.")
    return poses.flatten(1, -2), None if activations is None else activations.flatten(1)


class DenseCapsules(nn.Module):
    """Routes all children to `out_capsules` parents.

    Each of the `in_capsules` children has its own matrices. With `shared`, `in_capsules` counts
    types instead: a type has the same matrices at every position, so the grid may have any size.
    Further options, such as `iterations`, `bias`, `leaky` and `backend`, go to the algorithm.
    """

    def __init__(
        self,
        in_capsules: int,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        *,
        shared: bool = False,
        routing: str = "dynamic",
        init_std: float = 0.05,
        **routing_options: Any,
    ) -> None:
        super().__init__()
        require_positive(
            in_capsules=in_capsules, in_dim=in_dim, out_capsules=out_capsules, out_dim=out_dim
        )
        self.in_dim = in_dim
        self.connectivity = Shared() if shared else AllToAll()
        self.weight = nn.Parameter(torch.empty(in_capsules, out_capsules, out_dim, in_dim))
        nn.init.normal_(self.weight, std=init_std)
        shape = LayerShape(in_capsules, out_capsules, in_dim, out_dim)
        self.routing = create_routing(routing, shape, **routing_options)

    def forward(self, children: Capsules | Tensor, return_couplings: bool = False) -> Capsules:
        """Poses [B, ..., in_dim] to poses [B, out_capsules, out_dim]."""
        shared = isinstance(self.connectivity, Shared)
        poses, activations = unpack(children, self.in_dim, len(self.weight) if shared else None)
        return self.routing(poses, activations, self.weight, self.connectivity, return_couplings)
