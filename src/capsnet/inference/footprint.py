"""The memory that running a model takes, followed on tensors that have a device but no data."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.func import functional_call
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from capsnet.models import Model, ModelConfig, outline


def step_bytes(
    config: ModelConfig, samples: int, device: torch.device, autocast: torch.autocast
) -> int:
    """The peak of a training step, beyond the weights and their gradients."""
    model = outline(config)
    with torch.enable_grad(), _without_data(model, device) as state, _LiveBytes(state) as live:
        x = torch.empty(samples, *config.input_shape, device=device)
        with autocast:
            out = functional_call(model, state, x)
        torch.stack([each.float().sum() for each in out if each is not None]).sum().backward()
    return max(live.peak - sum(each.nbytes for each in model.parameters()), live.peak_forward)


def prediction_bytes(config: ModelConfig, samples: int) -> int:
    """The peak of a prediction on the CPU, beyond the weights."""
    model, cpu = outline(config).eval(), torch.device("cpu")
    with torch.no_grad(), _without_data(model, cpu) as state, _LiveBytes(state) as live:
        functional_call(model, state, torch.empty(samples, *config.input_shape))
    return live.peak


@contextmanager
def _without_data(model: Model, device: torch.device) -> Iterator[dict[str, Tensor]]:
    """The model's state. Unlike on the meta device, backends choose as ever."""
    with FakeTensorMode(allow_non_fake_inputs=True):
        yield {
            name: torch.empty_strided(
                each.shape, each.stride(), dtype=each.dtype, device=device
            ).requires_grad_(each.requires_grad)
            for name, each in [*model.named_parameters(), *model.named_buffers()]
        }


class _LiveBytes(TorchDispatchMode):
    """Follows how many bytes the results of operations hold at once, beyond those `known`."""

    def __init__(self, known: dict[str, Tensor]) -> None:
        super().__init__()
        self.storages = weakref.WeakKeyDictionary(
            {each.untyped_storage(): 0 for each in known.values()}
        )
        self.peak = self.peak_forward = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor):
                storage = tensor.untyped_storage()
                self.storages.setdefault(storage, storage.nbytes())
        self.peak = max(self.peak, sum(self.storages.values()))
        if torch.is_grad_enabled():
            self.peak_forward = self.peak
        return result
