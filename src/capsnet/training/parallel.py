"""One step, split among the processes so that it gives the gradients of the whole batch."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode

from capsnet.errors import CapsnetError
from capsnet.training.team import Team

BACKENDS = {"cpu": "gloo", "cuda": "nccl"}


def require_own_devices(team: Team, device: torch.device) -> None:
    """Refuse devices that cannot train together."""
    if team.size == 1:
        return
    team.require_equal({"the kind of device": device.type})
    if device.type not in BACKENDS:
        raise CapsnetError(
            f"Several processes train together on CPUs or CUDA GPUs, got {device.type}. Add "
            "--device cpu, or leave out torchrun."
        )
    if device.type == "cuda":
        card = f"{socket.gethostname()} {torch.cuda.get_device_properties(device).uuid}"
        if (cards := len(set(team.gather(card)))) < team.size:
            raise CapsnetError(
                f"Expected a GPU for each of {team.size} processes, got {cards}. Give torchrun "
                "--nproc-per-node gpu, and put no number after --device cuda."
            )


@contextmanager
def in_parallel(module: nn.Module, team: Team, device: torch.device) -> Iterator[nn.Module]:
    """`module` with the leader's weights. Its gradients are averaged over the processes."""
    if team.size == 1:
        yield module
        return
    group: Any = dist.new_group(backend=BACKENDS[device.type])
    try:
        # A static graph may have unused parameters, with no search for them in each step.
        yield DistributedDataParallel(
            _WholeBatchStatistics(module, group), process_group=group, static_graph=True
        )
    except BaseException:
        group.abort()  # An orderly end would wait for a process that may be gone.
        raise
    finally:
        dist.destroy_process_group(group)


class _WholeBatchStatistics(nn.Module):
    def __init__(self, module: nn.Module, group: Any) -> None:
        super().__init__()
        self.module, self.group = module, group

    def forward(self, *arguments: Any) -> Any:
        with _SharedBatchNorm(self.group):
            return self.module(*arguments)


class _SharedBatchNorm(TorchFunctionMode):
    """Unlike `nn.SyncBatchNorm`, this runs on CPUs and keeps what a subclass adds to its layer."""

    def __init__(self, group: Any) -> None:
        super().__init__()
        self.group = group

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # F.batch_norm hands on its input and running statistics by position, the rest by name.
        if func is not F.batch_norm or not kwargs["training"]:
            return func(*args, **(kwargs or {}))
        x, running_mean, running_variance = args
        with torch.no_grad():
            count, mean, variance = _moments(x, self.group)
            if running_mean is not None:
                running_mean.lerp_(mean, float(kwargs["momentum"]))
                running_variance.lerp_(variance * count / (count - 1), float(kwargs["momentum"]))
        affine = kwargs["weight"], kwargs["bias"]
        return _Normalise.apply(x, *affine, count, mean, variance, kwargs["eps"], self.group)


def _moments(x: Tensor, group: Any) -> tuple[Tensor, ...]:
    """The count, mean and variance of each channel, over every process's `x`."""
    x = _widened(x)
    variance, mean = (each.double() for each in torch.var_mean(x, _others(x), correction=0))
    sums = torch.stack([torch.ones_like(mean), mean, variance + mean**2]) * x[:, 0].numel()
    dist.all_reduce(sums, group=group)
    count, mean, square = sums[0], sums[1] / sums[0], sums[2] / sums[0]
    return tuple(each.to(x.dtype) for each in (count, mean, (square - mean**2).clamp_min(0)))


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *arguments: Any) -> Tensor:
        weight, bias, count, mean, variance, eps, ctx.group = arguments
        ctx.save_for_backward(x, weight, count, mean, (variance + eps).rsqrt())
        return F.batch_norm(x, mean, variance, weight, bias, eps=eps)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, count, mean, scale = ctx.saved_tensors
        channels, grad = (-1, *[1] * (x.ndim - 2)), _widened(grad)
        normal = (x - mean.view(channels)) * scale.view(channels)
        own = torch.stack([(grad * normal).sum(_others(x)), grad.sum(_others(x))])
        means = own / count
        dist.all_reduce(means, group=ctx.group)
        gain = scale if weight is None else scale * weight
        grad_x = grad - normal * means[0].view(channels) - means[1].view(channels)
        grads = (grad_x * gain.view(channels)).to(x.dtype), *own, *[None] * 5
        return tuple(
            each if needed else None
            for each, needed in zip(grads, ctx.needs_input_grad, strict=True)
        )


def _others(x: Tensor) -> list[int]:
    return [0, *range(2, x.ndim)]


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))
