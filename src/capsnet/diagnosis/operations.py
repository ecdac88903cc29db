"""The operations that have kernels, and the cases on which `capsnet doctor` checks each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from capsnet import nn
from capsnet.diagnosis.cases import Case, Problem, layer_case
from capsnet.kernels.backend import Backend
from capsnet.routing import dynamic_routing, em_routing, frame_routing


@dataclass(frozen=True)
class Operation:
    name: str
    cases: Sequence[Case]
    """Small, at sizes that fill no vector or tile."""
    gpu_cases: Sequence[Case] = ()
    """More for a GPU, at the models' own sizes. An operation that has none has no GPU kernel."""


def _frame_routing() -> Problem:
    def run(parts: Tensor, slots: Tensor, guesses: Tensor, backend: Backend) -> list[Tensor]:
        found = frame_routing.search(parts, slots, guesses, 1, backend)[-1]
        return [found, frame_routing.agreeing_mass(parts, slots, guesses, backend)]

    return Problem(run, [torch.rand(19, 5, 7, 5), torch.rand(5, 6, 21), torch.rand(19, 5, 21)])


OPERATIONS = [
    Operation(
        dynamic_routing.OPERATION,
        [
            layer_case(partial(nn.DenseCapsules, 37, 8, 3, 16, bias=True, leaky=True), 19, 37, 8),
            layer_case(partial(nn.ConvCapsules, 3, 6, 2, 10, 2, 2, 1, rows=2), 3, 5, 4, 3, 6),
        ],
        [
            layer_case(partial(nn.DenseCapsules, 1152, 8, 10, 16, init_std=0.05), 300, 1152, 8),
            layer_case(partial(nn.DenseCapsules, 8, 16, 10, 8, shared=True), 130, 9, 8, 16),
        ],
    ),
    Operation(
        em_routing.OPERATION,
        [
            layer_case(partial(nn.ConvMatrixCapsules, 2, 3, (3, 2), 2, (1, 0)), 3, 4, 3, 2, 16),
            layer_case(partial(nn.ClassMatrixCapsules, 3, 5), 2, 3, 2, 3, 16),
        ],
        [
            layer_case(partial(nn.ConvMatrixCapsules, 32, 32, 3, 2), 5, 14, 14, 32, 16),
            layer_case(partial(nn.ConvMatrixCapsules, 32, 32, 3), 5, 6, 6, 32, 16),
            layer_case(partial(nn.ClassMatrixCapsules, 32, 5), 33, 4, 4, 32, 16),
            layer_case(partial(nn.DenseCapsules, 37, 8, 19, 16, routing="em"), 5, 37, 8),
        ],
    ),
    Operation("frame routing", [_frame_routing]),
    Operation(
        "convolution",
        [
            layer_case(partial(nn.FastConv2d, 3, 67, 9), 2, 3, 21, 14),
            layer_case(partial(nn.FastConv2d, 70, 33, 9, stride=2), 3, 70, 20, 19),
        ],
    ),
]
