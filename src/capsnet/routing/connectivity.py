"""Which children each parent sees, and which matrix each child uses.

Children come as [B, P * T, ...]: T types at each of P positions, types varying fastest.
A connectivity regroups them into one routing problem for each of Q parent positions.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from capsnet.errors import CapsnetError


@dataclass(frozen=True)
class AllToAll:
    """One set of parents sees every child, and each child has its own matrices."""

    def check(self, children: int, matrices: int) -> None:
        if children != matrices:
            raise CapsnetError(
                f"Expected {matrices} children, one for each set of vote matrices, got {children}."
            )

    def gather(self, children: Tensor) -> Tensor:
        """[B, P * T, ...] to [B * Q, I, ...]: the children that each parent position sees."""
        return children

    def normalise(self, logits: Tensor) -> Tensor:
        """Softmax of `logits` [B * Q, I, J] over all the parents that see each child."""
        return logits.softmax(-1)

    def tables(self, children: int, matrices: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """Who sees whom, for kernels, with -1 for nobody.

        Members [Q, slots] are the child positions that each parent position sees, and viewers
        [P, offsets] the parent position that sees each child position at each offset.
        """
        members = torch.arange(children // matrices, device=device)[None]
        return members, members.new_zeros(members.shape[1], 1)

    def children_per_position(self, children: int) -> float:
        """The children that some parent sees, divided by the number of parent positions."""
        return children


@dataclass(frozen=True)
class Shared(AllToAll):
    """One set of parents sees every child, and a type has the same matrices at all positions."""

    def check(self, children: int, matrices: int) -> None:
        if children % matrices:
            raise CapsnetError(
                f"Expected {matrices} child types at each position, got {children} children in all."
            )


@dataclass(frozen=True)
class Windows:
    """Parents lie on a grid and see a window each. Matrices belong to an offset and a type."""

    grid: tuple[int, ...]
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]

    @property
    def parent_grid(self) -> tuple[int, ...]:
        axes = zip(self.grid, self.kernel_size, self.stride, self.padding, strict=True)
        return tuple((size + 2 * pad - kernel) // step + 1 for size, kernel, step, pad in axes)

    @property
    def parent_positions(self) -> int:
        return math.prod(self.parent_grid)

    def check(self, children: int, matrices: int) -> None:
        if min(self.parent_grid) < 1:
            raise CapsnetError(
                f"A window of {self.kernel_size} does not fit a grid of {self.grid} with padding "
                f"{self.padding}. Use a larger input, a smaller window or more padding."
            )
        if children * math.prod(self.kernel_size) != matrices * math.prod(self.grid):
            raise CapsnetError(
                f"Expected one set of matrices for each offset in {self.kernel_size} and child "
                f"type, got {matrices} sets for {children} children on a grid of {self.grid}."
            )

    def gather(self, children: Tensor) -> Tensor:
        table = self._table(children.device)
        by_position = children.unflatten(1, (math.prod(self.grid), -1))
        if any(self.padding):
            by_position = torch.cat([by_position, torch.zeros_like(by_position[:, :1])], 1)
        slots = by_position.index_select(1, table.flatten() % by_position.shape[1])
        return slots.unflatten(1, table.shape).flatten(2, 3).flatten(0, 1)

    def normalise(self, logits: Tensor) -> Tensor:
        table = self._table(logits.device)
        owner = table.flatten() + 1
        per_slot = logits.logsumexp(-1).unflatten(1, (table.shape[1], -1))
        per_slot = per_slot.unflatten(0, (-1, len(table))).flatten(1, 2)
        index = owner[None, :, None].expand_as(per_slot)
        blank = per_slot.new_zeros(per_slot.shape[0], math.prod(self.grid) + 1, per_slot.shape[2])
        peak = blank.scatter_reduce(1, index, per_slot.detach(), "amax", include_self=False)
        peak = peak.gather(1, index)
        total = blank.scatter_add(1, index, (per_slot - peak).exp()).gather(1, index)
        return (logits - (peak + total.log()).reshape(*logits.shape[:2], 1)).exp()

    def tables(self, children: int, matrices: int, device: torch.device) -> tuple[Tensor, Tensor]:
        table = self._table(device).contiguous()
        parents = torch.arange(len(table), device=device)[:, None].expand_as(table)
        blank = table.new_full((math.prod(self.grid) + 1, table.shape[1]), -1)
        return table, blank.scatter(0, table + 1, parents)[1:]

    def children_per_position(self, children: int) -> float:
        axes = zip(
            self.grid, self.parent_grid, self.kernel_size, self.stride, self.padding, strict=True
        )
        seen = 1
        for size, parents, kernel, step, pad in axes:
            starts = range(-pad, parents * step - pad, step)
            covered = {start + offset for start in starts for offset in range(kernel)}
            seen *= len([index for index in covered if 0 <= index < size])
        return max(seen, 1) * children / math.prod(self.grid) / self.parent_positions

    def _table(self, device: torch.device) -> Tensor:
        """[Q, offsets]: the child position at each offset of each window, or -1 for padding."""
        # Made in place: a copy from the host would wait for the GPU, and break a CUDA graph.
        positions = torch.arange(math.prod(self.grid), device=device).view(self.grid)
        margins = [pad for pad in reversed(self.padding) for _ in range(2)]
        windows = torch.nn.functional.pad(positions, margins, value=-1)
        for axis, (kernel, step) in enumerate(zip(self.kernel_size, self.stride, strict=True)):
            windows = windows.unfold(axis, kernel, step)
        return windows.reshape(-1, math.prod(self.kernel_size))


Connectivity = AllToAll | Shared | Windows
