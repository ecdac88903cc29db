"""Which GPU kernels `capsnet doctor` has seen pass, on which hardware and software.

A pass is an empty file. Its name covers the GPU's model, the versions of PyTorch, CUDA and Triton
and the kernels' source, so that a change to any of them needs a new pass.
"""

import hashlib
import logging
from functools import cache
from pathlib import Path

import torch
from platformdirs import user_cache_path


def folder() -> Path:
    return user_cache_path("capsnet") / "gpu-passes"


def has_passed(operation: str, device: torch.device) -> bool:
    return _record(operation, device).exists()


def record(operation: str, device: torch.device, passed: bool) -> None:
    """Remember a pass, or withdraw one."""
    path = _record(operation, device)
    if passed:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    else:
        path.unlink(missing_ok=True)
    is_approved.cache_clear()


@cache
def is_approved(operation: str, device: torch.device) -> bool:
    """`has_passed` for every step of training: it asks the disk once, and says what to do."""
    passed = has_passed(operation, device)
    if not passed:
        logging.getLogger("capsnet").warning(
            "On %s, %s runs in plain PyTorch. Run 'capsnet doctor' once: it checks the GPU "
            "kernels on this machine, and turns on those that pass.",
            *(device, operation),
        )
    return passed


def _record(operation: str, device: torch.device) -> Path:
    setup = [torch.cuda.get_device_name(device), torch.__version__, torch.version.cuda]
    digest = hashlib.sha256(repr([*setup, triton_version()]).encode())
    package = Path(__file__).parent.parent
    for source in sorted([*package.glob("kernels/*.py"), *package.glob("routing/**/*.py")]):
        digest.update(source.read_bytes())
    return folder() / f"{operation.replace(' ', '-')}-{digest.hexdigest()[:24]}"


def triton_version() -> str:
    import triton  # Its distribution has several names.

    return triton.__version__
