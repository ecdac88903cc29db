"""Runs every GPU check and benchmark, and prints each figure against its target.

python benchmarks/gpu.py YARDSTICK [STEP ...] [--minutes 9.5] [--rehearse]

YARDSTICK is the path of yardstick.py, which holds the stock models. The steps are checks,
matrix-capsnet, capsnet, routing and epoch. The checks come first, since they turn the kernels on,
and epoch needs MNIST. --rehearse tries this script on the CPU at toy sizes, where the figures mean
nothing. The exit status is 1 unless every target is met.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from capsnet.text import align

ROOT = Path(__file__).parent.parent
PRECISIONS = {"float32": [], "bfloat16": ["--bf16"]}


class Row(NamedTuple):
    name: str
    figure: str
    target: str
    met: bool


class StepFailed(Exception):
    pass


def python(args, *arguments):
    """What a Python process prints, if it succeeds before the deadline."""
    command = [sys.executable, *map(str, arguments)]
    print("Running", *command[1:], file=sys.stderr, flush=True)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            printed = process.communicate(timeout=max(args.deadline - time.monotonic(), 0))[0]
        except subprocess.TimeoutExpired:
            for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            raise StepFailed("out of time") from None
    print(printed, file=sys.stderr, flush=True)
    if process.returncode:
        raise StepFailed(f"exit status {process.returncode}")
    return printed


def attempt(name, measure):
    """The rows of one measurement, or one that says why there are none."""
    try:
        return measure(name)
    except StepFailed as failure:
        return [Row(name, str(failure), "runs", False)]


def checks(args):
    def passes(command, name):
        python(args, "-m", *command)
        return [Row(name, "passed", "passes", True)]

    def pytest(path, chosen):
        chosen = "refused or watch_sees" if args.rehearse else chosen
        return ["pytest", "-q", "-p", "no:cacheprovider", ROOT / "tests" / path, "-k", chosen]

    commands = {
        "kernels, awkward sizes": pytest("routing/test_gpu.py", "not on_a_gpu and not sm_80"),
        "kernels, full sizes and graphs": pytest("routing/test_gpu.py", "on_a_gpu"),
        "training loop": pytest("training/test_gpu_step.py", "on_a_gpu"),
    }
    doctor = partial(passes, ["capsnet", "doctor", "--device", args.device])
    approved = attempt("capsnet doctor", doctor)
    # These mostly compile, so they run side by side. Whatever is timed runs alone.
    with ThreadPoolExecutor(1 if args.rehearse else len(commands)) as pool:
        found = pool.map(lambda name: attempt(name, partial(passes, commands[name])), commands)
        return approved + [row for rows in found for row in rows]


def race(args, title, command, speed_up, memory=None):
    """Compares the project with the faster stock contender, in each precision."""

    def measure(flags, name):
        printed = python(args, *command, "--device", args.device, *flags)
        found = json.loads(printed.splitlines()[-1])
        ours = found.pop("project")
        found.pop("speedup", None)
        stock = min(found.values(), key=lambda each: each["ms"])
        gain = stock["ms"] / ours["ms"]
        times = f"{gain:.2f}x ({ours['ms']:.2f} ms, stock {stock['ms']:.2f})"
        rows = [Row(f"{name}: speed-up", times, f"at least {speed_up}x", gain >= speed_up)]
        if memory:
            share = ours["peak_mb"] / stock["peak_mb"]
            sizes = f"{share:.2f} ({ours['peak_mb']:.0f} MB, stock {stock['peak_mb']:.0f})"
            rows.append(Row(f"{name}: memory", sizes, f"at most {memory}", share <= memory))
        return rows

    return [
        row
        for precision, flags in PRECISIONS.items()
        for row in attempt(f"{title}, {precision}", partial(measure, flags))
    ]


def model(name, batch, speed_up, memory, args):
    size = [1, "--contenders", "eager", "project"] if args.rehearse else [batch]
    command = [args.yardstick, name, "--rounds", 1, "--batch", *size]
    return race(args, f"{name}, batch {size[0]}", command, speed_up, memory)


def routing(args):
    size = [8, "--eager"] if args.rehearse else [512]
    command = [ROOT / "benchmarks/gpu_routing.py", args.yardstick, "--batch", *size]
    return race(args, f"dynamic routing, batch {size[0]}", command, speed_up=5)


def epoch(args):
    def measure(name):
        toy = ["mnist-5k", "--model-options.channels=4", "--model-options.primary-types=1"]
        data = [*toy, "--epochs", 2] if args.rehearse else ["mnist", "--epochs", 6]
        with tempfile.TemporaryDirectory() as out:
            options = ["--model", "capsnet", "--device", args.device, "--out", out]
            python(args, "-m", "capsnet", "train", *data, *options)
            history = json.loads(Path(out, "metrics.json").read_text())["history"]
        seconds = statistics.median(each["seconds"] for each in history[1:])  # The first compiles.
        return [Row(name, f"{seconds:.2f} s", "at most 0.6 s", seconds <= 0.6)]

    return attempt("capsnet train mnist, an epoch", measure)


STEPS = {
    "checks": checks,
    "matrix-capsnet": partial(model, "matrix-capsnet", 64, 5, 0.25),
    "capsnet": partial(model, "capsnet", 512, 2, None),
    "routing": routing,
    "epoch": epoch,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("yardstick", type=Path)
    parser.add_argument("steps", nargs="*", default=list(STEPS))
    parser.add_argument("--minutes", type=float, default=9.5, help="stop after this long")
    parser.add_argument("--rehearse", action="store_true")
    args = parser.parse_args()
    started = time.monotonic()
    args.device, args.deadline = "cpu" if args.rehearse else "cuda", started + 60 * args.minutes
    if not args.yardstick.is_file() or not set(args.steps) <= STEPS.keys():
        parser.error(f"expected the path of yardstick.py, then any of: {', '.join(STEPS)}")
    if not args.rehearse:
        import torch

        if not torch.cuda.is_available():  # The GPU's tests would be skipped, and seem to pass.
            parser.error("PyTorch finds no CUDA GPU. Without one, there is only --rehearse")

    rows = [row for name, step in STEPS.items() if name in args.steps for row in step(args)]
    cells = [[*row[:3], "met" if row.met else "MISSED"] for row in rows]
    print(align([["check", "figure", "target", ""], *cells]))
    where = "in a rehearsal on the CPU" if args.rehearse else f"on {torch.cuda.get_device_name()}"
    print(f"\n{time.monotonic() - started:.0f} s {where}")
    return not all(row.met for row in rows)


if __name__ == "__main__":
    sys.exit(main())
