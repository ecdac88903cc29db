"""How much memory a run will need, and how much there is."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from capsnet.errors import CapsnetError
from capsnet.inference.footprint import step_bytes
from capsnet.launch import local_processes
from capsnet.training.plan import Plan

GIB = 2**30
CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def require_memory(plan: Plan) -> None:
    """Refuse a run that will not fit, before anything is allocated."""
    needs, available = estimate_memory(plan), available_memory(plan.device)
    if plan.team.size > 1 and plan.device.type == "cpu":
        available //= local_processes()
    total = sum(needs.values())
    if total <= available:
        return
    parts = ", ".join(f"{name} {size / GIB:.1f}" for name, size in needs.items())
    remedies = ["smaller inputs (--size)"]
    if total - needs.get("activations", 0) < available:
        remedies.insert(0, f"a --batch-size below {plan.recipe.batch_size}")
    if plan.config.name != "compact-capsnet":
        remedies.append("the model compact-capsnet")
    raise CapsnetError(
        f"{plan.config.name} on {'x'.join(map(str, plan.config.input_shape))} has "
        f"{plan.parameters / 1e6:,.1f}M parameters and needs about {total / GIB:.1f} GiB of "
        f"memory to train ({parts}), but {available / GIB:.1f} GiB is available on "
        f"{plan.device}. Use {' or '.join(remedies)}."
    )


def spare_memory(plan: Plan) -> int:
    """Bytes left on the device, if a CUDA graph holds a step's memory while other work runs."""
    return available_memory(plan.device) - 2 * sum(estimate_memory(plan).values())


def estimate_memory(plan: Plan) -> dict[str, int]:
    """Bytes on the plan's device, by purpose."""
    weights = 4 * plan.parameters
    needs = {"weights": weights, "gradients": weights, "optimiser": 2 * weights}
    if plan.device.type == "cpu":
        # The best epoch's weights, and a checkpoint, which safetensors holds twice as it writes.
        needs["checkpoints"] = weights + 2 * (4 * weights)
    # A model that reads its tensors' values cannot be followed without them.
    with suppress(RuntimeError):
        needs["activations"] = _activation_bytes(plan)
    return needs


def available_memory(device: torch.device) -> int:
    if device.type == "cuda":
        reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + reusable
    return min([psutil.virtual_memory().available, *_cgroup_headroom()])


def _cgroup_headroom() -> Iterator[int]:
    """What each memory limit above this process leaves. The file cache can be given back."""
    lines = OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        limit_file, used_key = (
            ("memory.limit_in_bytes", "total_rss") if controllers else ("memory.max", "anon")
        )
        own = Path(path.lstrip("/"))
        for folder in (CGROUPS / controllers / each for each in (own, *own.parents)):
            limit = (folder / limit_file).read_text() if (folder / limit_file).exists() else ""
            if limit.strip().isdigit():
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield int(limit) - int(stats.get(used_key, 0))


def _activation_bytes(plan: Plan) -> int:
    size = math.ceil(len(plan.split.train) / plan.steps_per_epoch / plan.team.size)
    return step_bytes(plan.config, size, plan.device, plan.autocast())
