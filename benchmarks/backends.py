"""Times each layer's kernel against its reference, and shows what backend="auto" gets.

python benchmarks/backends.py [--compiled] [WORD]

WORD picks the layers whose name holds it. --compiled puts the reference under torch.compile.
"""

import argparse
from functools import partial

import torch

import capsnet
from capsnet import nn
from capsnet.studies.timing import median_seconds

small_model = partial(capsnet.create_model, "matrix-capsnet-small", (1, 28, 28), 10)

# Name, layer, one sample's shape, batch sizes.
CASES = [
    ("first convolution", partial(nn.FastConv2d, 3, 256, 9, relu=True), (3, 32, 32), (1, 8, 64)),
    ("primary convolution", partial(nn.FastConv2d, 256, 256, 9, 2), (256, 20, 20), (1, 4, 16, 64)),
    ("narrow convolution", partial(nn.FastConv2d, 64, 96, 9, 2), (64, 27, 21), (1, 8, 64)),
    ("3x3 convolution", partial(nn.FastConv2d, 128, 128, 3, 1, 1), (128, 16, 16), (4, 64)),
    ("dense dynamic", partial(nn.DenseCapsules, 1152, 8, 10, 16), (1152, 8), (1, 4, 8, 128)),
    ("shared dynamic", partial(nn.DenseCapsules, 8, 16, 10, 8, shared=True), (9, 8, 16), (32, 256)),
    ("windowed dynamic", partial(nn.ConvCapsules, 16, 8, 16, 8, 3, 2), (15, 15, 16, 8), (32,)),
    ("windowed EM", partial(nn.ConvMatrixCapsules, 8, 16, 3, 2), (12, 12, 8, 16), (1, 32)),
    ("matrix-capsnet-small", small_model, (1, 28, 28), (32,)),
]


def milliseconds(layer, x, backend, training, compiled):
    for module in layer.modules():
        if hasattr(module, "backend"):
            module.backend = backend
    run = torch.compile(layer, dynamic=False) if compiled and backend == "reference" else layer

    def step():
        with torch.set_grad_enabled(training):
            out = run(x)
            if training:
                layer.zero_grad()
                x.grad = None
                out = out if isinstance(out, torch.Tensor) else out[0]
                out.backward(out.detach())

    return 1000 * median_seconds(step, 0.3)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("word", nargs="?", default="")
    parser.add_argument("--compiled", action="store_true")
    args = parser.parse_args()
    print(f"{'':22} batch task     reference    kernel      auto  speed-up")
    for name, build, shape, batches in (case for case in CASES if args.word in case[0]):
        for batch in batches:
            layer, x = build(), torch.rand(batch, *shape)
            if isinstance(layer, nn.FastConv2d):
                x = x.contiguous(memory_format=torch.channels_last)
            x.requires_grad_(len(shape) != 3 or shape[0] > 3)  # Images need no gradient.
            for training in (True, False):
                backends = ("reference", "cpu", "auto")
                times = [milliseconds(layer, x, each, training, args.compiled) for each in backends]
                cells = "".join(f"{time:10.2f}" for time in times)
                task = "train" if training else "predict"
                print(
                    f"{name:22} {batch:5} {task:8}{cells} {times[0] / times[2]:8.1f}x", flush=True
                )


if __name__ == "__main__":
    main()
