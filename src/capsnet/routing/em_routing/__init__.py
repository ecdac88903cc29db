"""EM routing, as an algorithm for layers."""

import torch
from torch import Tensor, nn

from capsnet.errors import CapsnetError
from capsnet.kernels.backend import Backend, choose_backend, gpu_pose_obstacle
from capsnet.routing.algorithm import Capsules, LayerShape, Routing, check_iterations, register
from capsnet.routing.connectivity import Connectivity
from capsnet.routing.em_routing import fused, fused_m_step, reference

OPERATION = "EM routing"

# With fewer vote entries, the CPU kernel's fixed cost outweighs its gain.
_FEW_VOTES = 20_000
_LONGEST_GPU_SIDE = 32


@register("em")
class EMRouting(Routing):
    """Each parent is a Gaussian fitted to its votes, and is active if they cluster tightly."""

    uses_activations = True
    has_kernel = True

    def __init__(
        self,
        shape: LayerShape,
        *,
        iterations: int = 3,
        variance_floor: float = 0.01,
        inverse_temperature: float = 4.0,
        sharpness: float = 0.125,
        backend: Backend = "auto",
    ) -> None:
        super().__init__(shape, backend=backend)
        check_iterations(iterations)
        if not min(variance_floor, inverse_temperature, sharpness) > 0:
            raise CapsnetError(
                "Expected variance_floor, inverse_temperature and sharpness above 0, got "
                f"{variance_floor}, {inverse_temperature} and {sharpness}."
            )
        self.iterations, self.variance_floor = iterations, variance_floor
        self.inverse_temperature, self.sharpness = inverse_temperature, sharpness
        self.beta_u = nn.Parameter(torch.zeros(shape.parents))
        self.beta_a = nn.Parameter(torch.zeros(shape.parents))

    def route(
        self,
        poses: Tensor,
        activations: Tensor,
        weight: Tensor,
        connectivity: Connectivity,
        return_couplings: bool,
    ) -> Capsules:
        settings = reference.Settings(
            self.iterations,
            self.variance_floor,
            self.inverse_temperature,
            self.sharpness,
            expected_mass=connectivity.children_per_position(poses.shape[1]) / weight.shape[1],
        )
        operands = (poses, activations, weight)
        chosen = choose_backend(
            self.backend,
            OPERATION,
            *operands,
            pays=poses.numel() * weight.shape[1] > _FEW_VOTES,
            obstacle="cannot return couplings" if return_couplings else "",
            gpu_obstacle=gpu_pose_obstacle(poses, weight) or _gpu_matrix_obstacle(weight),
        )
        if chosen != "reference":
            kernel = fused.EStep(
                poses.float(), activations.float(), weight.float(), connectivity, chosen
            )
            run_rounds = fused_m_step.run_rounds if chosen == "gpu" else reference.run_rounds
            means, active = run_rounds(kernel, self.beta_u.float(), self.beta_a.float(), settings)
            return Capsules(means.to(poses.dtype), active.to(poses.dtype))
        e_step = reference.EStep(*operands, connectivity)
        parents = reference.run_rounds(e_step, self.beta_u, self.beta_a, settings)
        return Capsules(*parents, torch.stack(e_step.assignments) if return_couplings else None)

    def extra_repr(self) -> str:
        return f"iterations={self.iterations}, backend={self.backend!r}"


def _gpu_matrix_obstacle(weight: Tensor) -> str:
    _, _, dim, columns = weight.shape
    if max(dim, columns) > _LONGEST_GPU_SIDE:
        return f"needs vote matrices with sides of at most {_LONGEST_GPU_SIDE}, got {dim}x{columns}"
    return ""
