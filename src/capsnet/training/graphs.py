"""Recording a function's GPU work once, and replaying it with one launch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from capsnet.messages import say

REHEARSALS = 3
"""Ordinary calls before a capture. The first compiles and allocates, and the second is watched."""


def upload(source: Tensor, target: Tensor) -> None:
    """Only a copy from pinned memory waits in the GPU's queue, and lets the host go on."""
    target.copy_(source.pin_memory() if target.is_cuda else source, non_blocking=True)


@dataclass
class _Recording:
    inputs: list[Tensor]
    calls: int = 0
    graph: Any = None
    output: Any = None


class Replayer:
    """Calls `function` on CPU tensors, moved to `device`, with a CUDA graph for each set of shapes.

    Whatever varies between calls must be among those tensors: a graph keeps the Python numbers that
    it saw. A function that cannot be captured goes on being called as it is.
    """

    def __init__(self, function: Callable[..., Tensor], device: torch.device, capture: bool):
        self.function, self.device, self.capture = function, device, capture
        self.recordings: dict[tuple[torch.Size, ...], _Recording] = {}
        if capture:
            # Nothing that one graph allocates is read after another has run, so they share memory.
            self.stream, self.pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def __call__(self, inputs: Sequence[Tensor]) -> Tensor:
        shapes = tuple(each.shape for each in inputs)
        if shapes not in self.recordings:
            slots = [torch.empty_like(each, device=self.device) for each in inputs]
            self.recordings[shapes] = _Recording(slots)
        recording = self.recordings[shapes]
        for source, slot in zip(inputs, recording.inputs, strict=True):
            upload(source, slot)
        recording.calls += 1
        if self.capture and recording.calls <= REHEARSALS:
            return self._rehearse(recording)
        if self.capture and recording.graph is None:
            self._record(recording)
        if recording.graph is None:
            return self.function(*recording.inputs)
        recording.graph.replay()
        return recording.output.clone()

    def _rehearse(self, recording: _Recording) -> Tensor:
        """Libraries keep workspaces for each stream, so this runs on the one that will capture."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            if recording.calls == 2:
                with HostWatch(self.device) as watch:
                    output = self.function(*recording.inputs)
                if watch.found:
                    self._give_up(f"{watch.found[0]} needs the host")
            else:
                output = self.function(*recording.inputs)
        torch.cuda.current_stream().wait_stream(self.stream)
        return output

    def _record(self, recording: _Recording) -> None:
        """A capture runs nothing, so after one that fails the same call can still be made."""
        graph = torch.cuda.CUDAGraph()
        try:
            # `graph` alone does not leave its stream after a failure.
            with torch.cuda.stream(self.stream), torch.cuda.graph(graph, self.pool, self.stream):
                recording.output = self.function(*recording.inputs)
            recording.graph = graph
        except RuntimeError as error:
            self._give_up(str(error).partition("\n")[0])

    def _give_up(self, reason: str) -> None:
        self.capture = False
        say(f"Training without CUDA graphs, which is slower: {reason}.")


class HostWatch(TorchDispatchMode):
    """Lists the operations that wait for `device`, or do work that a graph would leave out."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.found: list[str] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if self._needs_host(func, args, result):
            self.found.append(str(func))
        return result

    def _needs_host(self, func: Any, args: Any, result: Any) -> bool:
        aten, tags = torch.ops.aten, func.tags
        tensors = [each for each in tree_leaves([args, result]) if isinstance(each, Tensor)]
        elsewhere = [each for each in tensors if each.device.type != self.device.type]
        if any(each.ndim or torch.Tag.nondeterministic_seeded in tags for each in elsewhere):
            return True
        if len(elsewhere) == len(tensors):
            return False  # A constant number.
        if func.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
            return any(each is not None and each.dtype == torch.bool for each in args[1])
        return (
            func.overloadpacket in (aten.lift_fresh, aten._linalg_check_errors)
            or (func.overloadpacket in (aten._to_copy, aten.copy_) and bool(elsewhere))
            or torch.Tag.data_dependent_output in tags
            or torch.Tag.dynamic_output_shape in tags
        )
