"""Choosing where a model runs."""

import torch

from capsnet.errors import CapsnetError
from capsnet.launch import is_one_of_several, local_rank


def choose_device(name: str) -> torch.device:
    """The device `name`, or for "auto" an accelerator if there is one.

    Under torchrun, the processes on a machine take its accelerators in turn.
    """
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is not None and name in ("auto", accelerator.type) and is_one_of_several():
        return torch.device(accelerator.type, local_rank() % torch.accelerator.device_count())
    if name == "auto":
        return accelerator or torch.device("cpu")
    known = ["auto", "cpu"]
    if accelerator is not None:
        indices = range(torch.accelerator.device_count())
        known += [accelerator.type, *(f"{accelerator.type}:{index}" for index in indices)]
    if str(name) not in known:
        raise CapsnetError(f"There is no device {name!r} here. Choose from: {', '.join(known)}.")
    return torch.device(name)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16 itself. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
