"""A convolution layer on the tuned CPU path."""

import math

import torch
from torch import Tensor, nn

from capsnet.errors import CapsnetError, require_positive
from capsnet.kernels.backend import Backend, check_backend
from capsnet.kernels.convolution import conv2d


class FastConv2d(nn.Module):
    """A 2-D convolution, optionally followed by ReLU, that takes a CPU kernel where one pays.

    It computes and is initialised like `torch.nn.Conv2d`. The weight is stored as
    [out, height, width, in], since fused Adam copies any gradient that has channels-last strides.
    """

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
        super().__init__()
        require_positive(
            in_channels=in_channels,
            out_channels=out_channels,
            kernel_size=kernel_size,
            stride=stride,
        )
        if not isinstance(padding, int) or padding < 0:
            raise CapsnetError(f"Expected padding to be a whole number from 0 up, got {padding!r}.")
        check_backend(backend)
        self.stride, self.padding, self.relu, self.backend = stride, padding, relu, backend
        bound = 1 / math.sqrt(in_channels * kernel_size**2)
        shape = (out_channels, kernel_size, kernel_size, in_channels)
        self.weight = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(out_channels).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight.permute(0, 3, 1, 2)
        return conv2d(x, weight, self.bias, self.stride, self.padding, self.relu, self.backend)

    def extra_repr(self) -> str:
        outputs, size, _, inputs = self.weight.shape
        return (
            f"{inputs}, {outputs}, kernel_size={size}, stride={self.stride}, "
            f"padding={self.padding}, relu={self.relu}"
        )
