"""Dynamic routing: the function, and the algorithm for layers."""

from typing import Literal, overload

import torch
from torch import Tensor, nn

from capsnet.errors import CapsnetError, require_positive
from capsnet.kernels.backend import Backend, choose_backend, full_precision, gpu_pose_obstacle
from capsnet.routing.algorithm import (
    Capsules,
    LayerShape,
    Routing,
    check_iterations,
    register,
    without_autocast,
)
from capsnet.routing.connectivity import AllToAll, Connectivity, Shared
from capsnet.routing.dynamic_routing import fused, reference
from capsnet.routing.squash import lengths
from capsnet.routing.votes import check_shapes

OPERATION = "dynamic routing"

# With fewer vote entries the CPU kernel's fixed cost outweighs its gain, and with fewer samples too
# many of its lanes idle.
_FEW_VOTES, _FEW_SAMPLES = 500_000, 4


@overload
def dynamic(
    poses: Tensor,
    weight: Tensor,
    iterations: int = ...,
    *,
    bias: Tensor | None = ...,
    leaky: bool = ...,
    shared: bool = ...,
    return_couplings: Literal[False] = ...,
    backend: Backend = ...,
) -> Tensor: ...


@overload
def dynamic(
    poses: Tensor,
    weight: Tensor,
    iterations: int = ...,
    *,
    bias: Tensor | None = ...,
    leaky: bool = ...,
    shared: bool = ...,
    return_couplings: Literal[True],
    backend: Backend = ...,
) -> tuple[Tensor, Tensor]: ...


def dynamic(
    poses: Tensor,
    weight: Tensor,
    iterations: int = 3,
    *,
    bias: Tensor | None = None,
    leaky: bool = False,
    shared: bool = False,
    return_couplings: bool = False,
    backend: Backend = "auto",
) -> Tensor | tuple[Tensor, Tensor]:
    """Route `poses` [B, I, K] through `weight` [I, J, D, K] to parent poses [B, J, D].

    Gradients flow through every round.

    Args:
        iterations: The number of rounds. One round means uniform couplings.
        bias: [J, D], added to each parent's sum before the squash.
        leaky: Let a child send part of itself to no parent.
        shared: `weight` is [T, J, D, K], and child i uses the matrices of type i mod T.
        return_couplings: Also return each round's couplings, [rounds, B, I, J].
        backend: "reference", the "cpu" or "gpu" kernel, or "auto" for the fastest that is safe.
    """
    require_positive(iterations=iterations)
    check_shapes(poses, weight)
    (Shared() if shared else AllToAll()).check(poses.shape[1], weight.shape[0])
    expected = (weight.shape[1], weight.shape[2] * poses.shape[2] // weight.shape[3])
    if bias is not None and bias.shape != expected:
        raise CapsnetError(f"Expected a bias of shape {list(expected)}, got {list(bias.shape)}.")
    poses, weight = full_precision(poses), full_precision(weight)
    bias = weight.new_zeros(expected) if bias is None else full_precision(bias)
    if iterations == 1 and poses.shape[1] > weight.shape[0] and not return_couplings:
        # Uniform couplings are linear, so children that share matrices can be added up first.
        poses = poses.unflatten(1, (-1, weight.shape[0])).sum(1)
    samples, children, _ = poses.shape
    operands = (poses, weight, bias)
    chosen = choose_backend(
        backend,
        OPERATION,
        *operands,
        # Unlike `and`, this leaves an exported batch size free.
        pays=(samples > _FEW_SAMPLES) & (samples * children * bias.numel() > _FEW_VOTES),
        obstacle="cannot return couplings" if return_couplings else "",
        gpu_obstacle=gpu_pose_obstacle(poses, weight),
    )
    with without_autocast(poses):
        if chosen != "reference":
            widened = [each.float() for each in operands]
            return fused.route(*widened, iterations, leaky, chosen)[0].to(poses.dtype)
        parents, couplings = reference.route(*operands, iterations, leaky)
    return (parents, couplings) if return_couplings else parents


@register("dynamic")
class DynamicRouting(Routing):
    """Routing by agreement. Each window is routed on its own."""

    has_kernel = True

    def __init__(
        self,
        shape: LayerShape,
        *,
        iterations: int = 3,
        bias: bool = False,
        leaky: bool = False,
        backend: Backend = "auto",
    ) -> None:
        super().__init__(shape, backend=backend)
        check_iterations(iterations)
        self.iterations, self.leaky = iterations, leaky
        self.bias = nn.Parameter(torch.zeros(shape.parents, shape.parent_dim)) if bias else None

    def route(
        self,
        poses: Tensor,
        activations: Tensor,
        weight: Tensor,
        connectivity: Connectivity,
        return_couplings: bool,
    ) -> Capsules:
        routed = dynamic(  # type: ignore[call-overload]
            connectivity.gather(poses),
            weight,
            self.iterations,
            bias=self.bias,
            leaky=self.leaky,
            shared=True,
            return_couplings=return_couplings,
            backend=self.backend,
        )
        parents, couplings = routed if return_couplings else (routed, None)
        return Capsules(parents, lengths(parents), couplings)

    def extra_repr(self) -> str:
        return f"iterations={self.iterations}, leaky={self.leaky}, backend={self.backend!r}"


@register("uniform")
class UniformRouting(DynamicRouting):
    """The control: every child gives each parent an equal share, as in a first dynamic round."""

    def __init__(
        self,
        shape: LayerShape,
        *,
        bias: bool = False,
        leaky: bool = False,
        backend: Backend = "auto",
    ) -> None:
        super().__init__(shape, iterations=1, bias=bias, leaky=leaky, backend=backend)
