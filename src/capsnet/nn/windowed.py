"""A capsule layer whose parents lie on a grid and each see a window of children."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from capsnet.errors import CapsnetError, require_positive
from capsnet.nn.routed import RoutedLayer
from capsnet.routing.algorithm import Capsules, LayerShape
from capsnet.routing.connectivity import Windows

Size = int | Sequence[int]


class ConvCapsules(RoutedLayer):
    """Convolutional capsules on a grid of `rank` axes.

    Poses [B, *grid, in_types, in_dim] become [B, *output_grid(grid), out_types, out_dim].
    Padding adds absent children. Further options go to the routing algorithm.
    """

    def __init__(
        self,
        in_types: int,
        in_dim: int,
        out_types: int,
        out_dim: int,
        kernel_size: Size = 3,
        stride: Size = 1,
        padding: Size = 0,
        *,
        rank: int = 2,
        rows: int = 1,
        routing: str = "dynamic",
        init_std: float | None = None,
        **routing_options: Any,
    ) -> None:
        require_positive(in_types=in_types, out_types=out_types, rank=rank)
        window = _per_axis("kernel_size", kernel_size, rank, least=1)
        shape = LayerShape(math.prod(window) * in_types, out_types, in_dim, out_dim)
        super().__init__(shape, shape.matrices, rows, init_std, routing, routing_options)
        self.in_types, self.kernel_size = in_types, window
        self.stride = _per_axis("stride", stride, rank, least=1)
        self.padding = _per_axis("padding", padding, rank, least=0)

    def output_grid(self, grid: Sequence[int]) -> tuple[int, ...]:
        """The grid of parents for children on `grid`."""
        return self._windows(tuple(grid)).parent_grid

    def forward(self, children: Capsules | Tensor, return_couplings: bool = False) -> Capsules:
        poses, activations, grid = self.unpack(children, self.in_types)
        windows = self._windows(grid)
        parents = self.routing(poses, activations, self.weight, windows, return_couplings)
        layout = (poses.shape[0], *windows.parent_grid)
        return Capsules(
            parents.poses.unflatten(0, layout),
            parents.activations.unflatten(0, layout),
            parents.couplings.unflatten(1, layout) if return_couplings else None,
        )

    def _windows(self, grid: tuple[int, ...]) -> Windows:
        if len(grid) != len(self.kernel_size):
            raise CapsnetError(
                f"Expected poses [B, *grid, types, dim] with {len(self.kernel_size)} grid axes, "
                f"got {len(grid)}. Set rank to the number of grid axes."
            )
        return Windows(grid, self.kernel_size, self.stride, self.padding)

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"


def _per_axis(name: str, size: Size, rank: int, least: int) -> tuple[int, ...]:
    sizes = tuple(size) if isinstance(size, Sequence) else (size,) * rank
    if len(sizes) != rank or min(sizes) < least:
        raise CapsnetError(
            f"Expected {name} to be 1 or {rank} numbers from {least} up, got {size}."
        )
    return sizes
