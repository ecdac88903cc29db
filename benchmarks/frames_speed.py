"""How fast frame-capsnet trains at 40x40, and how a step divides between its stem and routing.

python benchmarks/frames_speed.py [--width N] [--parts N] [--batch-size N]
"""

import argparse
import sys

import torch

import capsnet
from capsnet.inference.devices import has_bfloat16
from capsnet.nn import Frames
from capsnet.studies.timing import median_seconds

TARGET = 1000
SECONDS = 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--width", "--parts"):
        parser.add_argument(flag, type=int, default=argparse.SUPPRESS)
    parser.add_argument("--batch-size", type=int, default=64)
    options = vars(parser.parse_args())
    count = options.pop("batch_size")
    model = capsnet.create_model("frame-capsnet", (1, 40, 40), 10, **options)
    x, y = torch.rand(count, 1, 40, 40), torch.arange(count) % 10
    loss, optimiser = capsnet.create_loss(model), torch.optim.AdamW(model.parameters(), fused=True)
    narrow = torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16(x.device))
    parts = Frames(*(each.detach().requires_grad_() for each in model.parts(model.stem(x))))

    def step():
        with narrow:
            out = model(x, y)
        loss(out, x, y).backward()
        optimiser.step()
        optimiser.zero_grad()

    def stem():
        with narrow:
            maps = model.stem(x)
        maps.backward(maps.detach())

    def routing():
        model.layers[0](parts).logits.sum().backward()

    times = {each.__name__: median_seconds(each, SECONDS) for each in (step, stem, routing)}
    model.set_backend("reference")
    times["routing, reference"] = median_seconds(routing, 0)
    for name, seconds in times.items():
        print(f"{name:<20} {1000 * seconds:6.1f} ms")
    print(f"{count / times['step']:,.0f} images a second on {torch.get_num_threads()} threads")
    sys.exit(count / times["step"] < TARGET or times["routing"] > times["stem"])


if __name__ == "__main__":
    main()
