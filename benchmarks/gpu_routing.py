"""Times dynamic routing alone, forward and backward, against the yardstick's under torch.compile.

python benchmarks/gpu_routing.py YARDSTICK [--device cuda] [--batch 512] [--bf16] [--eager]

It prints each one's milliseconds as JSON, in the form of the yardstick's last line.
"""

import argparse
import json
import runpy

import torch

from capsnet.routing import dynamic
from capsnet.studies.timing import median_seconds


def milliseconds(route, poses, weight, bf16):
    def step():
        with torch.autocast(poses.device.type, torch.bfloat16, enabled=bf16):
            parents = route(poses, weight)
        torch.autograd.grad(parents, (poses, weight), parents.detach())
        if poses.is_cuda:
            torch.cuda.synchronize()

    return 1000 * median_seconds(step, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("yardstick")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batch", type=int, default=512)
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--eager", action="store_true", help="leave the stock function uncompiled")
    args = parser.parse_args()
    yardstick = runpy.run_path(args.yardstick)
    poses = yardstick["squash"](torch.randn(args.batch, 1152, 8, device=args.device))
    weight = 0.05 * torch.randn(1152, 10, 16, 8, device=args.device)
    operands = (poses.requires_grad_(), weight.requires_grad_(), args.bf16)
    stock = torch.compile(yardstick["dynamic_routing"], disable=args.eager)
    contenders = {"stock": stock, "project": dynamic}
    print(json.dumps({name: {"ms": milliseconds(f, *operands)} for name, f in contenders.items()}))


if __name__ == "__main__":
    main()
