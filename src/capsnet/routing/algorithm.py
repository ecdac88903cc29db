"""The contract that every routing algorithm keeps, and their registry."""

import inspect
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from capsnet.errors import CapsnetError, require_positive, unknown_name
from capsnet.kernels.backend import Backend, check_backend, full_precision
from capsnet.options import check_types
from capsnet.routing.connectivity import Connectivity
from capsnet.routing.votes import check_shapes

MOST_ROUNDS = 1000


class Capsules(NamedTuple):
    """What a capsule layer returns."""

    poses: Tensor
    """[B, *grid, J, D]"""
    activations: Tensor
    """[B, *grid, J], from 0 to 1."""
    couplings: Tensor | None = None
    """[rounds, B, *grid, I, J], on request: how much of each child in view went to each parent."""


@dataclass(frozen=True)
class LayerShape:
    """What an algorithm needs to size its own parameters."""

    matrices: int
    """How many sets of vote matrices the layer has: the weight's first axis."""
    parents: int
    child_dim: int
    parent_dim: int


class Routing(nn.Module):
    """A routing algorithm. A subclass implements `route`."""

    uses_activations: ClassVar[bool] = False
    """Whether children's activations count. If not, a pose's length stands for presence."""
    has_kernel: ClassVar[bool] = False

    def __init__(self, shape: LayerShape, *, backend: Backend = "auto") -> None:
        super().__init__()
        check_backend(backend)
        self.backend = backend

    def forward(
        self,
        poses: Tensor,
        activations: Tensor | None,
        weight: Tensor,
        connectivity: Connectivity,
        return_couplings: bool = False,
    ) -> Capsules:
        """Poses [B, P * T, K] and activations [B, P * T] to parents [B * Q, J, D]."""
        check_shapes(poses, weight)
        connectivity.check(poses.shape[1], weight.shape[0])
        if self.backend in ("cpu", "gpu") and not self.has_kernel:
            raise CapsnetError(f"{type(self).__name__} has no kernel. Use backend='auto'.")
        poses, weight = full_precision(poses), full_precision(weight)
        if activations is None:
            activations = poses.new_ones(poses.shape[:2])
        activations = full_precision(activations)
        with without_autocast(poses):
            parents = self.route(poses, activations, weight, connectivity, return_couplings)
        return parents if return_couplings else Capsules(parents.poses, parents.activations)

    def route(
        self,
        poses: Tensor,
        activations: Tensor,
        weight: Tensor,
        connectivity: Connectivity,
        return_couplings: bool,
    ) -> Capsules:
        """The same as `forward`, with the shapes checked and activations filled in."""
        raise NotImplementedError

    def init_std(self, children: int, parents: int, dim: int, columns: int) -> float:
        """The scale of vote matrices [dim, columns] at which a stack of layers stays alive."""
        if self.uses_activations:  # Parents are means of votes, each the size of its pose.
            return 1 / math.sqrt(columns)
        # Parents are squashed sums. At twice this scale they saturate, and learning stalls.
        return 1.5 * parents / math.sqrt(children * dim)


def check_iterations(iterations: int) -> None:
    """Rounds have no weights, so nothing else keeps a model file from asking for any number."""
    require_positive(iterations=iterations)
    if iterations > MOST_ROUNDS:
        raise CapsnetError(f"Expected at most {MOST_ROUNDS:,} iterations, got {iterations:,}.")


def without_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    """Routing sums over thousands of children, which half precision cannot do."""
    device = tensor.device.type
    return nullcontext() if device == "meta" else torch.autocast(device, enabled=False)


_ALGORITHMS: dict[str, type[Routing]] = {}
_Algorithm = TypeVar("_Algorithm", bound=type[Routing])


def register(name: str) -> Callable[[_Algorithm], _Algorithm]:
    """A class decorator that lets layers and models choose the algorithm as `routing=name`."""

    def add(algorithm: _Algorithm) -> _Algorithm:
        _ALGORITHMS[name] = algorithm
        return algorithm

    return add


def list_algorithms() -> list[str]:
    return sorted(_ALGORITHMS)


def find_algorithm(name: str) -> type[Routing]:
    if name not in _ALGORITHMS:
        raise unknown_name("routing algorithm", name, _ALGORITHMS)
    return _ALGORITHMS[name]


def create_routing(name: str, shape: LayerShape, **options: Any) -> Routing:
    """Build the algorithm `name`. An option set to None keeps the algorithm's default."""
    algorithm = find_algorithm(name)
    chosen = {option: value for option, value in options.items() if value is not None}
    known = set(inspect.signature(algorithm).parameters) - {"shape"}
    for option in chosen.keys() - known:
        raise unknown_name(f"option of {name} routing", option, known)
    check_types(f"{name} routing", algorithm, chosen)
    return algorithm(shape, **chosen)
