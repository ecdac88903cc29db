"""Times every layer of capsnet.nn, and every routing algorithm, on a small and a large batch.

    python benchmarks/layers.py [WORD...]

The words pick the rows whose names hold one. Training is forward and backward, in float32. Cold is
the first training call on the large batch, with an empty cache of kernels. Rows that share a kernel
pay for it once.
"""

import os
import sys
import tempfile
import time
from functools import partial

import torch
from torch.utils._pytree import tree_leaves

from capsnet import nn
from capsnet.routing import list_algorithms
from capsnet.studies.timing import median_seconds

SMALL, LARGE = 3, 90


def maps(*shape):
    def draw(batch):
        return torch.rand(batch, *shape).contiguous(memory_format=torch.channels_last)

    return draw


def poses(*shape):
    return lambda batch: torch.randn(batch, *shape) / 4


def frames(types, regions):
    def draw(batch):
        size = (batch, types, regions)
        direction = torch.nn.functional.normalize(torch.randn(*size, 2), dim=-1)
        return nn.Frames(torch.randn(size), 3 * torch.randn(*size, 2), direction, torch.ones(size))

    return draw


dense = partial(nn.DenseCapsules, 700, 12, 13, 10)
CASES = [
    ("", partial(nn.FastConv2d, 3, 160, 7, relu=True), maps(3, 37, 45)),
    ("", partial(nn.PrimaryCapsules, 160, 14, 12, 7), maps(160, 25, 21)),
    *((f", {name}", partial(dense, routing=name), poses(700, 12)) for name in list_algorithms()),
    ("", partial(nn.ConvCapsules, 10, 6, 12, 6, 3, 2), poses(13, 11, 10, 6)),
    ("", partial(nn.CapsuleHead, 320, 23), maps(320, 7, 9)),
    ("", partial(nn.MaskedDecoder, 13, 10, (3, 37, 45)), poses(13, 10)),
    ("", partial(nn.PrimaryMatrixCapsules, 48, 12), maps(48, 13, 11)),
    ("", partial(nn.ConvMatrixCapsules, 12, 20, 3, 2), poses(13, 11, 12, 16)),
    ("", partial(nn.ClassMatrixCapsules, 20, 13), poses(6, 5, 20, 16)),
    ("", partial(nn.SteerableConv2d, 10, 14, 3), maps(80, 19, 23)),
    ("", partial(nn.OrientationNorm, 10), maps(80, 19, 23)),
    ("", partial(nn.PartCapsules, 14, 40), maps(112, 10, 12)),
    ("", partial(nn.FrameCapsules, 40, 13), frames(40, 30)),
    ("", partial(nn.UsualFrames, 13), frames(13, 8)),
]


def stepper(layer, x, training):
    is_image = isinstance(x, torch.Tensor) and x.shape[1] == 3
    leaves = [] if is_image else [each.requires_grad_() for each in tree_leaves(x)]

    def step():
        with torch.set_grad_enabled(training):
            out = [each for each in tree_leaves(layer.train(training)(x)) if each is not None]
        if out := [each for each in out if training and each.requires_grad]:
            wanted = [*leaves, *layer.parameters()]
            torch.autograd.grad(out, wanted, [each.detach() for each in out], allow_unused=True)

    return step


def main():
    layers = {name for name in nn.__all__ if hasattr(getattr(nn, name), "forward")}
    assert layers == {build.func.__name__ for _, build, _ in CASES}, "a layer has no case"
    headings = (f"{task} {n}, ms" for task in ("Train", "Predict") for n in (SMALL, LARGE))
    print(f"| Layer | Cold, s | {' | '.join(headings)} |")
    print("|---" * 6 + "|")
    for variant, build, draw in CASES:
        name = f"`{build.func.__name__}`{variant}"
        if not any(word in name for word in sys.argv[1:] or [""]):
            continue
        layer = build()
        steps = [stepper(layer, draw(n), mode) for mode in (True, False) for n in (SMALL, LARGE)]
        started = time.perf_counter()
        steps[1]()
        cold = time.perf_counter() - started
        warm = " | ".join(f"{1000 * median_seconds(step, 0.2):.1f}" for step in steps)
        print(f"| {name} | {cold:.1f} | {warm} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NUMBA_CACHE_DIR"] = cache
        main()
