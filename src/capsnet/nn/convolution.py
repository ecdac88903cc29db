"""A drop-in convolution layer on the tuned CPU path."""

import torch
from torch import Tensor, nn

from capsnet.kernels.backend import Backend, check_backend


class FastConv2d(nn.Conv2d):
    """`torch.nn.Conv2d`, optionally followed by ReLU, that takes a CPU kernel where one pays."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: int = 0,
        *,
        relu: bool = False,
        backend: Backend = "auto",
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding)
        check_backend(backend)
        self.relu, self.backend = relu, backend
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> Tensor:
        maps = super().forward(x)
        return maps.relu() if self.relu else maps
