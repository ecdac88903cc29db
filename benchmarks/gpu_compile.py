"""Compiles the GPU kernels that the papers' layers launch, and prints what each needs. No GPU.

python benchmarks/gpu_compile.py [WORD] [--capability 80 90]

WORD picks the layers whose name holds it. The exit status is 1 if a kernel spills registers.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from functools import partial
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from capsnet import nn
from capsnet.kernels import backend
from capsnet.text import align

# Name, layer, the shape of its poses.
LAYERS = [
    ("capsnet classes", partial(nn.DenseCapsules, 1152, 8, 10, 16), (512, 1152, 8)),
    ("compact head", partial(nn.DenseCapsules, 8, 16, 10, 8, shared=True), (128, 9, 8, 16)),
    ("matrix parts", partial(nn.ConvMatrixCapsules, 32, 32, 3, 2), (64, 14, 14, 32, 16)),
    ("matrix wholes", partial(nn.ConvMatrixCapsules, 32, 32, 3), (64, 6, 6, 32, 16)),
    ("matrix classes", partial(nn.ClassMatrixCapsules, 32, 5), (64, 4, 4, 32, 16)),
]


def compile_step(layer, poses, capability):
    """The kernels of a forward and backward pass, compiled as at a launch, with their grids."""
    kernels, run = {}, triton.JITFunction.run

    def compile_only(function, *arguments, grid, warmup, **options):
        kernel = run(function, *arguments, grid=grid, warmup=True, **options)
        kernels[kernel.hash] = kernel, grid

    driver = mock.Mock()
    driver.get_current_device.return_value = capability  # Triton keeps kernels by device.
    driver.get_current_target.return_value = GPUTarget("cuda", capability, 32)
    triton.runtime.driver.set_active(driver)
    with (
        mock.patch.object(triton.JITFunction, "run", compile_only),
        mock.patch.object(backend, "gpu_device_obstacle", return_value=""),
    ):
        layer(poses.requires_grad_()).activations.sum().backward()
    return list(kernels.values())


def resources(kernel):
    """A thread's registers, and the bytes of its stack, where spilled registers go."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--capability", type=int, nargs="+", default=[80, 90])
    args = parser.parse_args()
    rows = []
    for name, build, shape in (each for each in LAYERS if any(w in each[0] for w in args.words)):
        for capability in args.capability:
            for kernel, grid in compile_step(build(backend="gpu"), torch.zeros(shape), capability):
                usage = (*resources(kernel), kernel.metadata.shared)
                rows.append(
                    [name, f"sm_{capability}", kernel.name, "x".join(map(str, grid)), *usage]
                )
    header = ["layer", "target", "kernel", "programs", "registers", "spilled bytes", "shared bytes"]
    print(align([header, *([str(cell) for cell in row] for row in rows)]))
    return any(row[5] for row in rows)


if __name__ == "__main__":
    sys.exit(main())
