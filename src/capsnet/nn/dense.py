"""A capsule layer whose parents see every child."""

from typing import Any

from torch import Tensor

from capsnet.errors import require_positive
from capsnet.nn.routed import RoutedLayer
from capsnet.routing.algorithm import Capsules, LayerShape
from capsnet.routing.connectivity import AllToAll, Shared


class DenseCapsules(RoutedLayer):
    """Routes all children to `out_capsules` parents.

    Each of the `in_capsules` children has its own matrices. With `shared`, `in_capsules` counts
    types instead: a type has the same matrices at every position, so the grid may have any size,
    and `positions`, a rough count of them, only sets the scale of the first weights.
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
        positions: int = 16,
        rows: int = 1,
        routing: str = "dynamic",
        init_std: float | None = None,
        **routing_options: Any,
    ) -> None:
        require_positive(in_capsules=in_capsules, out_capsules=out_capsules, positions=positions)
        shape = LayerShape(in_capsules, out_capsules, in_dim, out_dim)
        children = in_capsules * positions if shared else in_capsules
        super().__init__(shape, children, rows, init_std, routing, routing_options)
        self.connectivity = Shared() if shared else AllToAll()
        self.in_types = in_capsules if shared else None

    def forward(self, children: Capsules | Tensor, return_couplings: bool = False) -> Capsules:
        """Poses [B, ..., in_dim] to poses [B, out_capsules, out_dim]."""
        poses, activations, _ = self.unpack(children, self.in_types)
        return self.routing(poses, activations, self.weight, self.connectivity, return_couplings)
