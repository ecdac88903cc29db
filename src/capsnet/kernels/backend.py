"""Choosing between an operation's reference and its kernel."""

import os
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from typing import Literal, get_args

import torch
from torch import Tensor

from capsnet.errors import CapsnetError, unknown_name
from capsnet.kernels.approval import is_approved

Backend = Literal["auto", "reference", "cpu", "gpu"]

LANES = 16
"""The floats in one vector of a CPU kernel."""
PANEL = 64
"""The convolution kernels work on this many channels at a time, and pad other counts."""

_LARGEST_GPU_POSE = 64
# PyTorch 2.11's is_exporting() is also true under torch.compile, unlike the flag behind it.
_COMPILING_COUNTS_AS_EXPORTING = torch.__version__ < "2.13"
_GPU_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


def check_backend(backend: str) -> None:
    if backend not in get_args(Backend):
        raise unknown_name("backend", backend, get_args(Backend))


def choose_backend(
    backend: Backend,
    operation: str,
    *tensors: Tensor,
    pays: bool,
    obstacle: str = "",
    gpu_obstacle: str = "",
) -> Backend:
    """What runs an `operation` that has both kernels. The rest is as in `use_cpu_kernel`.

    "auto" takes a GPU kernel only if `capsnet doctor` has seen it pass on such a machine.
    """
    device = tensors[0].device
    if backend != "gpu" and (backend != "auto" or device.type != "cuda"):
        on_cpu = use_cpu_kernel(backend, *tensors, pays=pays, obstacle=obstacle)
        return "cpu" if on_cpu else "reference"
    obstacle = obstacle or _common_obstacle(tensors) or gpu_obstacle or _gpu_obstacle(tensors)
    if backend == "gpu" and obstacle:
        raise _refusal(backend, obstacle)
    wanted = not obstacle and (backend == "gpu" or _is_approved(operation, device))
    return "gpu" if wanted else "reference"


def use_cpu_kernel(backend: Backend, *tensors: Tensor, pays: bool, obstacle: str = "") -> bool:
    """Whether to run the CPU kernel on `tensors`.

    `pays` says that the kernel is faster at this shape, and `obstacle` why it cannot take these
    arguments, if so. A backend that was asked for by name raises rather than falls back.
    """
    check_backend(backend)
    if backend == "gpu":
        raise CapsnetError("This operation has no GPU kernel. Use backend='auto' or 'reference'.")
    if backend == "reference":
        return False
    obstacle = obstacle or _common_obstacle(tensors) or _cpu_obstacle(tensors)
    if backend == "cpu" and obstacle:
        raise _refusal(backend, obstacle)
    return not obstacle and (backend == "cpu" or pays)


def gpu_pose_obstacle(poses: Tensor, weight: Tensor) -> str:
    """A GPU kernel keeps a pose and its vote in registers."""
    size = max(poses.shape[2], poses.shape[2] // weight.shape[3] * weight.shape[2])
    if size > _LARGEST_GPU_POSE:
        return f"needs poses and votes of at most {_LARGEST_GPU_POSE} numbers, got {size}"
    return ""


def gpu_device_obstacle(device: torch.device) -> str:
    """Why no GPU kernel can run on `device`, if so."""
    if device.type != "cuda" and not (device.type == "cpu" and interprets_triton()):
        return f"needs tensors on an NVIDIA GPU, got one on {device}"
    return _machine_obstacle(device)


def interprets_triton() -> bool:
    """Whether Triton runs its kernels in NumPy, slowly and on any device, to test them."""
    return os.environ.get("TRITON_INTERPRET") == "1"


@cache
def _machine_obstacle(device: torch.device) -> str:
    if device.type == "cuda" and torch.version.hip:
        return "needs an NVIDIA GPU, got an AMD one"
    if device.type == "cuda" and (capability := torch.cuda.get_device_capability(device)) < (8, 0):
        return f"needs compute capability 8.0 or later, got {capability[0]}.{capability[1]}"
    return "" if find_spec("triton") else "needs Triton, which is not installed"


def _is_approved(operation: str, device: torch.device) -> bool:
    return is_approved(operation, device)


# What torch.compiler.assume_constant_result does, less a second spent on importing the compiler.
for _function in (gpu_device_obstacle, _is_approved):
    _function._dynamo_marked_constant = True  # type: ignore[union-attr]


def _refusal(backend: Backend, obstacle: str) -> CapsnetError:
    return CapsnetError(f"The {backend} backend {obstacle}. Use backend='auto' or 'reference'.")


def _is_exporting() -> bool:
    if _COMPILING_COUNTS_AS_EXPORTING:
        return torch.compiler._is_exporting_flag
    return torch.compiler.is_exporting()


def _common_obstacle(tensors: tuple[Tensor, ...]) -> str:
    if _is_exporting() or torch.jit.is_tracing():
        return "cannot be exported"
    if not torch.compiler.is_compiling() and torch._C._are_functorch_transforms_active():
        return "cannot run under torch.func"
    for tensor in tensors:
        if tensor.numel() == 0:
            return "needs tensors that are not empty"
    return ""


def _cpu_obstacle(tensors: tuple[Tensor, ...]) -> str:
    for tensor in tensors:
        if tensor.device.type != "cpu":
            return f"needs tensors on the CPU, got one on {tensor.device}"
        if full_precision(tensor).dtype != torch.float32:
            return f"needs float32, got {tensor.dtype}"
    return ""


def _gpu_obstacle(tensors: tuple[Tensor, ...]) -> str:
    device = tensors[0].device
    for tensor in tensors:
        if tensor.device != device:
            return f"needs tensors on one device, got {device} and {tensor.device}"
        if tensor.dtype not in _GPU_DTYPES:
            return f"needs float32, bfloat16 or float16, got {tensor.dtype}"
    return gpu_device_obstacle(device)


def full_precision(tensor: Tensor) -> Tensor:
    """Undo autocast's narrowing. Outside autocast, the caller's dtype stands."""
    device = tensor.device.type
    narrowed = tensor.dtype in (torch.bfloat16, torch.float16)
    if narrowed and device != "meta" and torch.is_autocast_enabled(device):
        return tensor.float()
    return tensor


def differentiable_gradients(
    outputs: Sequence[Tensor], grads: Sequence[Tensor], inputs: Sequence[Tensor]
) -> list[Tensor | None]:
    """Gradients that can be differentiated again. Kernels leave that case to their reference."""
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    found = iter(torch.autograd.grad(outputs, wanted, grads, create_graph=True, allow_unused=True))
    return [next(found) if tensor.requires_grad else None for tensor in inputs]
