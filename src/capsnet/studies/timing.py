"""Timing the models on this machine, with their kernels and on plain PyTorch."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from capsnet.errors import CapsnetError
from capsnet.inference.devices import choose_device
from capsnet.kernels.backend import Backend
from capsnet.messages import say
from capsnet.models import Model, ModelConfig, build_model, configure, create_loss, outline
from capsnet.options import parse_options
from capsnet.options.bench import BenchOptions
from capsnet.text import align
from capsnet.training.memory import GIB, available_memory

_WARM_UP_STEPS = 2
_FEWEST_STEPS = 3
# A weight, its gradient and Adam's two averages.
_BYTES_A_PARAMETER = 16


@dataclass(frozen=True)
class Timings:
    setting: str
    rows: list[dict[str, Any]]
    """One for each model and task: `ms`, `samples_per_second` and `reference_ms`."""

    def text(self) -> str:
        table = [["model", "task", "ms a step", "samples/s", "reference ms", "speed-up"]]
        for row in self.rows:
            reference = row["reference_ms"]
            gain = [f"{reference:.1f}", f"{reference / row['ms']:.1f}x"] if reference else ["", ""]
            speed = [f"{row['ms']:.1f}", f"{row['samples_per_second']:,.0f}"]
            table.append([row["model"], row["task"], *speed, *gain])
        return f"{self.setting}\n\n{align(table)}"


def bench(**options: Any) -> Timings:
    """Time a training step and a prediction in float32. Takes the fields of `BenchOptions`."""
    chosen = parse_options(BenchOptions, options)
    device = choose_device(chosen.device)
    configs = [
        configure(name, chosen.input_shape, chosen.classes, "single-label", {})
        for name in chosen.model_names
    ]
    for config in configs:
        _require_room(config, device)
    with torch.random.fork_rng(devices=[]):
        rows = [row for config in configs for row in _time_model(config, chosen, device)]
    shape = "x".join(map(str, chosen.input_shape))
    setting = (
        f"Batches of {chosen.batch_size} at {shape}, {chosen.classes} classes, float32, on "
        f"{device} with {torch.get_num_threads()} threads. The reference is eager PyTorch."
    )
    return Timings(setting, rows)


def median_seconds(step: Callable[[], object], seconds: float) -> float:
    """The median time of `step`, once it is compiled and warm."""
    for _ in range(_WARM_UP_STEPS):
        step()
    times: list[float] = []
    while len(times) < _FEWEST_STEPS or sum(times) < seconds:
        started = time.perf_counter()
        step()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def _require_room(config: ModelConfig, device: torch.device) -> None:
    needed = _BYTES_A_PARAMETER * sum(each.numel() for each in outline(config).parameters())
    if needed > (available := available_memory(device)):
        raise CapsnetError(
            f"{config.name} needs over {needed / GIB:.1f} GiB at this shape, but "
            f"{available / GIB:.1f} GiB is available. Use a smaller --shape or other --models."
        )


def _time_model(
    config: ModelConfig, chosen: BenchOptions, device: torch.device
) -> list[dict[str, Any]]:
    say(f"Timing {config.name}")
    model = build_model(config).to(device)
    x = torch.rand(chosen.batch_size, *config.input_shape, device=device)
    y = torch.randint(chosen.classes, (chosen.batch_size,), device=device)
    can_choose = any(hasattr(each, "backend") for each in model.modules())
    has_kernels = can_choose and device.type in ("cpu", "cuda")

    def milliseconds(task: str, backend: Backend) -> float:
        model.set_backend(backend)
        return 1000 * median_seconds(_step(model, task, x, y), chosen.seconds)

    return [
        {
            "model": config.name,
            "task": task,
            "ms": (ms := milliseconds(task, "auto")),
            "samples_per_second": 1000 * chosen.batch_size / ms,
            "reference_ms": milliseconds(task, "reference") if has_kernels else None,
        }
        for task in ("train", "predict")
    ]


def _step(model: Model, task: str, x: torch.Tensor, y: torch.Tensor) -> Callable[[], float]:
    """Reading a number back makes an accelerator finish its work."""
    model.train(task == "train")
    loss, optimiser = create_loss(model), torch.optim.Adam(model.parameters(), 1e-4, fused=True)

    @torch.enable_grad()
    def train() -> float:
        optimiser.zero_grad()
        value = loss(model(x, y), x, y)
        value.backward()
        optimiser.step()
        return value.item()

    @torch.no_grad()
    def predict() -> float:
        return model(x).scores[0, 0].item()

    return train if task == "train" else predict
