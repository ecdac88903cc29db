"""From feature maps to the first capsules."""

from torch import Tensor, nn

from capsnet.errors import CapsnetError, require_positive
from capsnet.kernels.backend import Backend
from capsnet.nn.convolution import FastConv2d
from capsnet.routing.algorithm import Capsules
from capsnet.routing.squash import lengths, squash


def maps_to_poses(maps: Tensor, dim: int) -> Tensor:
    """[B, T * dim, *grid] to [B, *grid, T, dim], so that no capsule spans two positions."""
    return maps.movedim(1, -1).unflatten(-1, (-1, dim))


def create_convolution(
    rank: int, inputs: int, outputs: int, kernel: int, stride: int, padding: int, backend: Backend
) -> nn.Module:
    if rank == 2:
        return FastConv2d(inputs, outputs, kernel, stride, padding, backend=backend)
    if rank not in (1, 3):
        raise CapsnetError(f"Expected a rank of 1, 2 or 3 spatial axes, got {rank}.")
    return (nn.Conv1d if rank == 1 else nn.Conv3d)(inputs, outputs, kernel, stride, padding)


class PrimaryCapsules(nn.Module):
    """A convolution whose channels form `types` squashed vectors of `dim` at each position.

    Takes [B, in_channels, *spatial] with `rank` spatial axes. Poses are [B, *grid, types, dim].
    """

    def __init__(
        self,
        in_channels: int,
        types: int = 32,
        dim: int = 8,
        kernel_size: int = 9,
        stride: int = 2,
        padding: int = 0,
        *,
        rank: int = 2,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        require_positive(
            in_channels=in_channels, types=types, dim=dim, kernel_size=kernel_size, stride=stride
        )
        self.types, self.dim = types, dim
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.conv = create_convolution(
            rank, in_channels, types * dim, kernel_size, stride, padding, backend
        )

    def output_grid(self, spatial: tuple[int, ...]) -> tuple[int, ...]:
        """The grid of capsules for feature maps of this size."""
        reach = self.kernel_size - 2 * self.padding
        return tuple((size - reach) // self.stride + 1 for size in spatial)

    def forward(self, maps: Tensor) -> Capsules:
        poses = squash(maps_to_poses(self.conv(maps), self.dim))
        return Capsules(poses, lengths(poses))
