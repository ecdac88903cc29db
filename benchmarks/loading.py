"""How the cost of loading grows with the number of files.

    python benchmarks/loading.py [--files 2000 20000] [--side 224]

For each count, a fresh process loads generated JPEG files, splits them, fits the scaling and
reads one shuffled epoch: first with an empty cache, then with the cache that this left.
Memory is the peak above that of the imports. Needs Linux or macOS.
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = 10
BATCH = 32


def write_files(root: Path, count: int, side: int) -> None:
    rng = np.random.default_rng(0)
    for label in range(CLASSES):
        (root / str(label)).mkdir(parents=True)
    for index in range(count):
        blobs = Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8))
        blobs.resize((side, side)).save(root / str(index % CLASSES) / f"{index}.jpg")


def peak_mb() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20


def measure(root: Path) -> str:
    from capsnet.data import Scaling, load_dataset, make_split

    baseline, start = peak_mb(), time.process_time()
    dataset = load_dataset(root)
    loaded = time.process_time()
    split = make_split(dataset, seed=0)
    scaling = Scaling.fit(dataset, split.train, "standard")
    prepared = time.process_time()
    order = np.random.default_rng(0).permutation(split.train)
    for first in range(0, len(order), BATCH):
        scaling(dataset.batch(order[first : first + BATCH]))
    seconds = loaded - start, prepared - loaded, time.process_time() - prepared
    cells = [f"{dataset.x.nbytes / 2**20:,.0f}", *(f"{s:.2f}" for s in seconds)]
    return " | ".join([*cells, f"{peak_mb() - baseline:.0f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs="+", default=[2000, 20000])
    parser.add_argument("--side", type=int, default=224)
    arguments = parser.parse_args()
    print("| Files | Cache | Decoded MB | Load, CPU s | Split and scale | Epoch | Peak MB |")
    print("|---" * 7 + "|")
    for count in arguments.files:
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch, "images")
            os.environ["CAPSNET_CACHE"] = str(Path(scratch, "cache"))
            write_files(root, count, arguments.side)
            for cache in ("cold", "warm"):
                with ProcessPoolExecutor(1, get_context("spawn")) as process:
                    row = process.submit(measure, root).result()
                print(f"| {count:,} | {cache} | {row} |", flush=True)


if __name__ == "__main__":
    main()
