"""Tensors for kernels to write into."""

import math
import weakref
from collections import deque

import numpy as np
import torch
from torch import Tensor

_CACHE_LINE, _PAGE = 16, 1024  # floats
# Faulting in a fresh large block costs more than the kernel that fills it, so the last few that
# were freed are kept for the next step. At most 2 GiB can sit here.
_WORTH_KEEPING = range(2**20, 2**26)
_spare: deque[np.ndarray] = deque(maxlen=8)
# glibc hands free memory back above twice the largest block that it has freed. As ours are kept,
# it would do so after each step, and PyTorch's own tensors would fault in anew. So free one.
np.empty(2**21, np.float32)


def empty(*shape: int) -> Tensor:
    """An uninitialised float32 tensor that starts on a cache line."""
    block = _find_block(math.prod(shape) + _CACHE_LINE)
    values = _aligned(block, shape)
    if len(block) in _WORTH_KEEPING:
        # The tensor's storage holds `values`, so it dies only once every view has.
        weakref.finalize(values, _spare.append, block).atexit = False
    return torch.from_numpy(values)


def scratch_array(shape: tuple[int, ...]) -> np.ndarray:
    """Room for one thread. The margins keep its neighbours' prefetches from stealing its lines."""
    block = np.empty(math.prod(shape) + 2 * _PAGE + _CACHE_LINE, np.float32)
    return _aligned(block[_PAGE:], shape)


def _aligned(block: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    start = -(block.ctypes.data // 4) % _CACHE_LINE
    return block[start : start + math.prod(shape)].reshape(shape)


def _find_block(size: int) -> np.ndarray:
    if size in _WORTH_KEEPING:
        for _ in range(len(_spare)):
            try:
                block = _spare.pop()
            except IndexError:  # Another thread took the last one.
                break
            if size <= len(block) <= 1.3 * size:
                return block
            _spare.appendleft(block)
    # NumPy asks for huge pages, which fault far less often than PyTorch's allocations.
    return np.empty(size, np.float32)
