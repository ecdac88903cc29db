"""Do the default settings learn an easy task on every kind of input?

Each class is a smooth random pattern, and each sample its class's pattern under noise that is
stronger than the pattern. Exits with status 1 if a run scores under 90%.

    python benchmarks/easy_tasks.py [--models A,B] [--tasks A,B] [--seeds N] [--out DIR]
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.nn.functional as F

import capsnet

TARGET = 0.9
TASKS = {
    "vectors": ((32,), "F", 4),
    "signals": ((12, 1000), "CL", 4),
    "bands": ((200, 11, 11), "CHW", 4),
    "volumes": ((1, 20, 64, 64), "CDHW", 4),
    "pixels-8": ((1, 8, 8), "CHW", 4),
    "pixels-28": ((1, 28, 28), "CHW", 4),
    "pixels-64": ((3, 64, 64), "CHW", 4),
    "pixels-224": ((3, 224, 224), "CHW", 4),
    "classes-2": ((1, 28, 28), "CHW", 2),
    "classes-200": ((1, 28, 28), "CHW", 200),
}
"""A sample's shape and layout, and the number of classes."""


def generate(shape: tuple[int, ...], classes: int, seed: int) -> dict[str, tuple]:
    draws = torch.Generator().manual_seed(seed)
    coarse = [min(size, 8) for size in shape[1:]]
    patterns = torch.randn(classes, shape[0], *coarse, generator=draws)
    if coarse:
        mode = ("linear", "bilinear", "trilinear")[len(coarse) - 1]
        patterns = F.interpolate(patterns, shape[1:], mode=mode)
    sizes = {"train": max(64, 8 * classes), "val": max(16, classes), "test": max(100, 2 * classes)}
    labels = {split: torch.arange(size) % classes for split, size in sizes.items()}
    return {
        split: (patterns[y] + torch.randn(len(y), *shape, generator=draws), y)
        for split, y in labels.items()
    }


def measure(task: str, model: str, seeds: int, out: Path) -> bool:
    shape, layout, classes = TASKS[task]
    started = time.process_time()
    runs = [
        capsnet.train(
            generate(shape, classes, seed),
            layout=layout,
            model=model,
            seed=seed,
            out=out / f"{task}-{model}-{seed}",
            quiet=True,
        ).metrics
        for seed in range(seeds)
    ]
    seconds = (time.process_time() - started) / seeds
    accuracies = [run["test"]["accuracy"] for run in runs]
    later = [epoch for run in runs for epoch in run["history"][1:]]
    loading = sum(each["data_seconds"] for each in later) / sum(each["seconds"] for each in later)
    print(
        f"{task:12} {model:16} accuracy {' '.join(f'{each:6.1%}' for each in accuracies)}  "
        f"{seconds:3.0f} CPU s a run  loading {loading:3.0%}  "
        f"peak {max(run['peak_memory_mb'] for run in runs):5,.0f} MB",
        flush=True,
    )
    return min(accuracies) >= TARGET


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", default="compact-capsnet,cnn")
    parser.add_argument("--tasks", default=",".join(TASKS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, help="Keep the runs in this folder.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        passed = [
            measure(task, model, options.seeds, options.out or Path(scratch))
            for task in options.tasks.split(",")
            for model in options.models.split(",")
        ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
