"""Objects of COIL-20, seen from 90 degrees of views that training never shows, and turned.

    python benchmarks/frames_coil.py OUT [--arcs 0,90,180,270] [--model NAME] [--split val|test]

Each arc starts at the given view, and has a model of its own, trained with the default recipe.
The 30 degrees of views opposite the arc validate. COIL-20 goes in $CAPSNET_DATA/coil20.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import capsnet
from capsnet.data import Split
from capsnet.data.optional_sets import read_coil20
from capsnet.data.subsets import with_split
from capsnet.studies.conditions import rotate

TARGET = 93


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--arcs", default="0,90,180,270")
    parser.add_argument("--model", default="frame-capsnet")
    parser.add_argument("--split", choices=("val", "test"), default="test")
    options = parser.parse_args()
    photos = read_coil20(64) or sys.exit("COIL-20 is not in $CAPSNET_DATA/coil20.")
    scores = []
    for start in map(int, options.arcs.split(",")):
        view = (photos.viewpoints.azimuth - start) % 360
        test, val = view < 90, (view >= 210) & (view < 240)
        split = Split(*map(np.flatnonzero, (~test & ~val, val, test)))
        out = options.out / f"{options.model}-{start}"
        run = capsnet.train(with_split(photos, split), model=options.model, out=out, quiet=True)
        rows = getattr(split, options.split)
        x, draws = photos.batch(rows), torch.Generator().manual_seed(0)
        # A black rim is what the corners then repeat.
        turned = [
            F.pad(rotate(360 * torch.rand(len(x), generator=draws), F.pad(x, [1] * 4)), [-1] * 4)
            for _ in range(4)
        ]
        upright, *any_angle = (
            100 * np.mean(run.predictor.predict_batch(each).decisions == photos.y[rows])
            for each in (x, *turned)
        )
        scores.append(np.mean(any_angle))
        print(f"Views from {start}: {upright:.1f}% upright, {scores[-1]:.1f}% turned", flush=True)
    print(f"Mean: {np.mean(scores):.1f}% turned")
    sys.exit(bool(np.mean(scores) < TARGET))


if __name__ == "__main__":
    main()
