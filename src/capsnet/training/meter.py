"""Measuring the memory that a run takes."""

import gc
import threading

import psutil
import torch

from capsnet.training.heap import return_freed_memory


class MemoryMeter:
    """While entered, follows the most memory in use beyond what was in use before."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.process = device, psutil.Process()
        self.finished = threading.Event()
        self.sampler = threading.Thread(target=self._sample, daemon=True)

    def __enter__(self) -> "MemoryMeter":
        gc.collect()
        # Otherwise this run would reuse, unseen, what the runs before it freed.
        return_freed_memory()
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self.device)
        self.before = self.peak = self._in_use()
        self.sampler.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.finished.set()
        self.sampler.join()

    @property
    def peak_mb(self) -> float:
        return (max(self.peak, self._in_use()) - self.before) / 1e6

    def _sample(self) -> None:
        # CUDA's allocator keeps its own peak.
        while self.device.type != "cuda" and not self.finished.wait(0.02):
            self.peak = max(self.peak, self._in_use())

    def _in_use(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated(self.device)
        memory = self.process.memory_info()
        # Pages of libraries and of memory-mapped data belong to no run.
        return memory.rss - getattr(memory, "shared", 0)
