"""Choosing between an operation's reference and its kernel."""

from collections.abc import Sequence
from typing import Literal, get_args

import torch
from torch import Tensor

from capsnet.errors import CapsnetError, unknown_name

Backend = Literal["auto", "reference", "cpu", "gpu"]

LANES = 16
"""The floats in one vector of a CPU kernel."""
PANEL = 64
"""The convolution kernels work on this many channels at a time, and pad other counts."""


def check_backend(backend: str) -> None:
    if backend not in get_args(Backend):
        raise unknown_name("backend", backend, get_args(Backend))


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
    obstacle = obstacle or _cpu_obstacle(tensors)
    if backend == "cpu" and obstacle:
        raise CapsnetError(f"The cpu backend {obstacle}. Use backend='auto' or 'reference'.")
    return not obstacle and (backend == "cpu" or pays)


def _cpu_obstacle(tensors: tuple[Tensor, ...]) -> str:
    # PyTorch 2.11's is_exporting() is also true under torch.compile, unlike the flag behind it.
    if torch.compiler._is_exporting_flag or torch.jit.is_tracing():
        return "cannot be exported"
    if not torch.compiler.is_compiling() and torch._C._are_functorch_transforms_active():
        return "cannot run under torch.func"
    for tensor in tensors:
        if tensor.device.type != "cpu":
            return f"needs tensors on the CPU, got one on {tensor.device}"
        if full_precision(tensor).dtype != torch.float32:
            return f"needs float32, got {tensor.dtype}"
        if tensor.numel() == 0:
            return "needs tensors that are not empty"
    return ""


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
