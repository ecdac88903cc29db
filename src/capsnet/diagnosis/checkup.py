"""Checking each operation on each device, and recording which GPU kernels pass."""

import math
import platform
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec

import torch

from capsnet.diagnosis.cases import TOLERANCE, kernel_error
from capsnet.diagnosis.operations import OPERATIONS, Operation
from capsnet.inference.devices import choose_device
from capsnet.kernels import approval
from capsnet.kernels.backend import Backend, gpu_device_obstacle, interprets_triton
from capsnet.messages import say
from capsnet.routing.algorithm import find_algorithm, list_algorithms
from capsnet.text import align


@dataclass(frozen=True)
class Finding:
    operation: str
    device: str
    backend: Backend
    """What `backend="auto"` now takes."""
    reason: str
    error: float | None = None
    """The kernel's worst relative error: infinite if it crashed, None if none was checked."""

    @property
    def failed(self) -> bool:
        return self.error is not None and self.error > TOLERANCE


@dataclass(frozen=True)
class Diagnosis:
    versions: dict[str, str]
    devices: dict[str, str]
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        return not any(each.failed for each in self.findings)

    def text(self) -> str:
        table = [["operation", "device", "kernel's error", "auto takes", "why"]]
        for each in self.findings:
            verdict = "FAILED" if each.failed else "passed"
            check = "" if each.error is None else f"{each.error:.0e}, {verdict}"
            table.append([each.operation, each.device, check, each.backend, each.reason])
        versions = ", ".join(f"{name} {number}" for name, number in self.versions.items())
        devices = "\n".join(f"{name}: {about}" for name, about in self.devices.items())
        return f"{versions}\n\n{devices}\n\n{align(table)}"


def doctor(device: str | None = None) -> Diagnosis:
    """Check the kernels against their references, on `device` or else on every device.

    GPU kernels that pass are recorded, which lets `backend="auto"` take them on this machine.
    """
    devices = _all_devices() if device is None else [choose_device(device)]
    findings = []
    for each in devices:
        findings += [_examine(operation, each) for operation in OPERATIONS]
        findings += [
            Finding(f"{name} routing", str(each), "reference", "It has no kernel.")
            for name in list_algorithms()
            if not find_algorithm(name).has_kernel
        ]
    return Diagnosis(_versions(), {str(each): _describe(each) for each in devices}, findings)


def _examine(operation: Operation, device: torch.device) -> Finding:
    where = (operation.name, str(device))
    if device.type == "cpu":
        error, fault = _check(operation, "cpu", device)
        reason = f"{fault} Use backend='reference'." if fault else "In float32, where it is faster."
        return Finding(*where, "cpu", reason, error)
    if not operation.gpu_cases:
        return Finding(*where, "reference", "It has no GPU kernel.")
    if obstacle := gpu_device_obstacle(device):
        return Finding(*where, "reference", f"Its kernel {obstacle}.")
    if interprets_triton():
        taken: Backend = "gpu" if approval.has_passed(operation.name, device) else "reference"
        return Finding(*where, taken, "Unset TRITON_INTERPRET to check its kernel on the GPU.")
    error, fault = _check(operation, "gpu", device)
    try:
        approval.record(operation.name, device, passed=not fault)
    except OSError as refusal:
        fault = f"{fault} The result could not be recorded: {refusal}.".strip()
    taken = "gpu" if approval.has_passed(operation.name, device) else "reference"
    return Finding(*where, taken, fault or "It has passed on this GPU and software.", error)


def _check(operation: Operation, backend: Backend, device: torch.device) -> tuple[float, str]:
    """The worst error and, if that is too large, what went wrong."""
    say(f"Checking {operation.name} on {device}")
    errors = []
    try:
        for case in [*operation.cases, *(operation.gpu_cases if backend == "gpu" else ())]:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                problem = case()
            with torch.autocast(device.type, enabled=False):
                errors.append(kernel_error(problem, backend, device))
    except Exception as crash:  # A compiler or a driver can fail in any way, which is the finding.
        summary = str(crash).strip().partition("\n")[0]
        return math.inf, f"Its kernel raised {type(crash).__name__}: {summary}"
    worst = max(errors)
    return worst, f"Its kernel is off by more than {TOLERANCE:.0e}." if worst > TOLERANCE else ""


def _all_devices() -> list[torch.device]:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    others = []
    if accelerator is not None:
        count = torch.accelerator.device_count()
        others = [torch.device(accelerator.type, index) for index in range(count)]
    return [torch.device("cpu"), *others]


def _versions() -> dict[str, str]:
    return {
        "capsnet": version("capsnet"),
        "Python": platform.python_version(),
        "PyTorch": str(torch.__version__),
        "CUDA": torch.version.cuda or "absent",
        "Triton": approval.triton_version() if find_spec("triton") else "absent",
        "Numba": version("numba"),
        "NumPy": version("numpy"),
    }


def _describe(device: torch.device) -> str:
    if device.type == "cpu":
        vectors = torch.backends.cpu.get_cpu_capability()
        return f"{platform.machine()}, {vectors}, threads: {torch.get_num_threads()}"
    if device.type != "cuda":
        return "runs plain PyTorch"
    gpu = torch.cuda.get_device_properties(device)
    memory = f"{gpu.total_memory / 2**30:.0f} GiB"
    return f"{gpu.name}, compute capability {gpu.major}.{gpu.minor}, {memory}"
