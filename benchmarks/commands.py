"""Times every command, on the command line and in Python, cold and warm.

    python benchmarks/commands.py [WORD...]

The words pick the rows whose names hold one. Cold means empty caches of kernels and of decoded
samples. On the command line, a time is a whole process. In Python it is the call alone, and the
warm one is the second in its process. Needs Linux or macOS, and the extra `onnx`.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import NamedTuple

SETS = {
    "small": (150, 3, (45, 37), "png"),
    "large": (10_000, 7, (75, 61), "jpg"),
    "tenth": (1000, 7, (75, 61), "jpg"),
}
"""Files, classes, width and height, and format."""
MODELS = {
    "compact": {},
    "capsnet": {"model": "capsnet"},
    "matrix": {"model": "matrix-capsnet-small"},
    "frames": {"model": "frame-capsnet"},
    "poses": {"model": "transforming-autoencoder"},
    "photos": {"size": 75},
    "compact-224": {"size": 224},
    "frames-224": {"model": "frame-capsnet", "size": 224},
}
"""What is trained on the small set, for the commands that need a model."""
ONE = "small/0/0.png"
OUT = "{out}"
FUNCTIONS = {"eval": "evaluate", "list": "list_models"}
QUICK_SECONDS, REPEATS = 3, 5
"""A warm process that is quicker than this is run several times, and the median is shown."""


class Case(NamedTuple):
    name: str
    command: str
    arguments: tuple = ()
    options: dict = {}  # noqa: RUF012


def cases():
    yield Case("list", "list")
    yield Case("doctor", "doctor")
    yield Case("bench", "bench", (), {"shape": "3x37x45", "batch_size": 16, "seconds": 0.1})
    for name in ("compact", "capsnet", "matrix", "frames", "compact-224", "frames-224"):
        yield Case(f"predict, 1 file, {name}", "predict", (name, ONE))
    yield Case("predict, 1,000 files", "predict", ("photos", "tenth"))
    yield Case("predict, 10,000 files", "predict", ("photos", "large"))
    yield Case("eval, 150 files", "eval", ("compact", "small"))
    yield Case("eval, 10,000 files", "eval", ("many", "large"), {"split": "all"})
    once = {"epochs": 1, "out": OUT}
    yield Case("train, 150 files", "train", ("small",), once)
    yield Case("train, 10,000 files", "train", ("large",), once)
    yield Case("compare, 150 files", "compare", ("small",), once)
    yield Case("compare, 1,000 files", "compare", ("tenth",), once | {"seeds": 1, "folds": 1})
    yield Case("explain, 1 file", "explain", ("compact", ONE), {"out": f"{OUT}.html"})
    yield Case("explain, 10,000 files", "explain", ("many",), {"out": f"{OUT}.html"})
    yield Case("export, compact", "export", ("compact", f"{OUT}.onnx"))
    yield Case("export, matrix", "export", ("matrix", f"{OUT}.onnx"))
    yield Case("redraw, 1 file", "redraw", ("poses", ONE), {"out": OUT})
    yield Case("redraw, 1,000 files", "redraw", ("poses", "tenth"), {"out": OUT})
    yield Case("study, quick", "study", ("record-mnist",), {"budget": "quick", "out": OUT})


def prepare():
    """Write the sets and train the models. Each class is a colour, under random blobs."""
    import numpy as np
    from PIL import Image

    import capsnet

    rng = np.random.default_rng(0)
    for name, (files, classes, size, suffix) in SETS.items():
        tints = rng.integers(100, size=(classes, 3))
        for index in range(files):
            folder = Path(name, str(index % classes))
            folder.mkdir(parents=True, exist_ok=True)
            blobs = (rng.integers(156, size=(7, 9, 3)) + tints[index % classes]).astype(np.uint8)
            Image.fromarray(blobs).resize(size).save(folder / f"{index}.{suffix}")
    for name, options in MODELS.items():
        capsnet.train("small", out=name, epochs=1, quiet=True, **options)
    capsnet.train("large", out="many", epochs=1, quiet=True)


def placed(case):
    """The arguments and options, with a new place for the results."""
    out = f"out-{time.time_ns()}"
    return json.loads(json.dumps([case.arguments, case.options]).replace(OUT, out))


def run_process(*command):
    """Seconds, and peak memory in MB."""
    started = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        child = subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{log.read().decode()}")
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - started, usage.ru_maxrss * unit / 1e6


def on_command_line(case):
    arguments, options = placed(case)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    return run_process("-m", "capsnet", case.command, *arguments, *flags)


def steady(measure):
    runs = [measure()]
    while runs[0][0] < QUICK_SECONDS and len(runs) < REPEATS:
        runs.append(measure())
    return map(median, zip(*runs, strict=True))


def in_python(case):
    import capsnet

    function, seconds = getattr(capsnet, FUNCTIONS.get(case.command, case.command)), []
    for _ in range(2):
        arguments, options = placed(case)
        if case.command == "redraw":  # which returns the images in Python
            del options["out"]
        started = time.perf_counter()
        function(*arguments, **options)
        seconds.append(time.perf_counter() - started)
    return seconds


def silence():
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def in_new_process(function, *arguments):
    """This process stays small, since a child's peak memory starts from its parent's."""
    with ProcessPoolExecutor(1, get_context("spawn"), silence) as process:
        return process.submit(function, *arguments).result()


def empty_caches():
    for variable in ("NUMBA_CACHE_DIR", "CAPSNET_CACHE"):
        os.environ[variable] = str(Path(tempfile.mkdtemp(dir=".")).absolute())


def main():
    words = sys.argv[1:] or [""]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["CAPSNET_CACHE"] = str(Path(scratch, "decoded"))
        in_new_process(prepare)
        print("| Seconds | Command, cold | Warm | Peak MB | Python, cold | Warm |")
        print("|---" * 6 + "|")
        seconds, peak = steady(lambda: run_process("-c", "import torch"))
        print(f"| `import torch` | | {seconds:.2f} | {peak:,.0f} | | |")
        for case in (case for case in cases() if any(word in case.name for word in words)):
            empty_caches()
            cold, _ = on_command_line(case)
            warm, peak = steady(lambda case=case: on_command_line(case))
            empty_caches()
            first, second = in_new_process(in_python, case)
            cells = f"{cold:.2f} | {warm:.2f} | {peak:,.0f} | {first:.2f} | {second:.2f}"
            print(f"| {case.name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
