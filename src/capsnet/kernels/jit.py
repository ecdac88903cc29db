"""Compiling kernels, caching them on disk, and running them on PyTorch's number of threads.

A kernel is `kernel(queue, *arguments, *scratch)`. Every thread runs it, and takes numbered tasks
from the shared queue until none is left. Tasks depend on the shape alone, so that a result does
not depend on the number of threads.
"""

import ctypes
import hashlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numba
import numpy as np
import platformdirs
import torch
from numba import types
from numba.extending import intrinsic
from torch import Tensor

from capsnet.kernels.memory import scratch_array

_SCALAR_TYPES = {bool: types.boolean, int: types.intp, float: types.float32}
_constant_type = cache(types.IntegerLiteral)


class Constant(int):
    """A size that is compiled into a kernel, so that loops over it unroll."""


@cache
def _cache_folder() -> Path:
    # Numba notices only edits to a kernel's own file, so the name covers all that kernels include.
    sources = sorted(Path(__file__).parent.glob("*.py"))
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    root = numba.config.CACHE_DIR or platformdirs.user_cache_dir("capsnet")
    return Path(root, "kernels", digest[:16])


def kernel(function: Callable[..., Any], parallel: bool = False) -> Any:
    """Compile `function` on first use, and keep it on disk if there is a folder to write to."""
    compiled = numba.njit(function, nogil=True, error_model="numpy", parallel=parallel)
    folder, users_folder = str(_cache_folder()), numba.config.CACHE_DIR
    numba.config.CACHE_DIR = folder
    try:
        with suppress(RuntimeError):
            compiled.enable_caching()
    finally:
        numba.config.CACHE_DIR = users_folder
    return compiled


def piece(function: Callable[..., Any], inline: bool = True) -> Any:
    """A part of a kernel."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(function, error_model="numpy", forceinline=inline, **wrappers)


@intrinsic
def _count_down(context: Any, queue: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, values: Any) -> Any:
        left = builder.inttoptr(values[0], values[0].type.as_pointer())
        one = values[0].type(1)
        return builder.sub(builder.atomic_rmw("sub", left, one, "monotonic"), one)

    return types.intp(types.intp), generate


@numba.njit
def claim(queue: int) -> Iterator[int]:
    """The numbers of tasks that no other thread has taken."""
    task = _count_down(queue)
    while task >= 0:
        yield task
        task = _count_down(queue)


def launch(
    compiled: Any, tasks: int, *arguments: Any, scratch: Sequence[tuple[int, ...]] = ()
) -> None:
    """Run all `tasks` of a kernel. Each thread gets its own float32 arrays of shapes `scratch`."""
    # The queue is passed as a bare address, because Numba's generators never release an array.
    tasks_left = ctypes.c_ssize_t(tasks)
    queue = ctypes.addressof(tasks_left)
    shared = [each.detach().numpy() if isinstance(each, Tensor) else each for each in arguments]
    threads = max(1, min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS, tasks))
    private = [[scratch_array(shape) for shape in scratch] for _ in range(threads)]
    entry = _specialise(compiled, *map(_type_of, (queue, *shared, *private[0])))

    def work(thread: int) -> None:
        entry(queue, *shared, *private[thread])

    if threads == 1 or not _pool.run(work, threads):
        work(0)


def _type_of(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return _array_type(value.dtype, value.ndim)
    if isinstance(value, Constant):
        return _constant_type(int(value))
    return _SCALAR_TYPES[type(value)]


@cache
def _array_type(dtype: np.dtype, axes: int) -> Any:
    # Numba would otherwise compile again for each mix of contiguous and strided arguments.
    return types.Array(numba.from_dtype(dtype), axes, "A")


@cache
def _specialise(compiled: Any, *signature: Any) -> Callable[..., None]:
    return compiled.compile(signature)


def _call_in_parallel(worker: Any, threads: int) -> None:
    for thread in numba.prange(threads):
        worker(np.intp(thread))


class _Pool:
    """Numba's threads, which under OpenMP are PyTorch's own.

    Python threads would have to compete with those as they spin between operations.
    """

    def __init__(self) -> None:
        # One of Numba's threading layers aborts on concurrent calls.
        self.lock = threading.Lock()
        self.work: Callable[[int], None] | None = None
        self.failure: BaseException | None = None
        self.callback = ctypes.CFUNCTYPE(None, ctypes.c_ssize_t)(self._serve)

    @cached_property
    def _start(self) -> Callable[[Any, int], None]:
        torch_threads = torch.get_num_threads()
        signature = (numba.typeof(self.callback), types.intp)
        entry = kernel(_call_in_parallel, parallel=True).compile(signature)
        numba.get_num_threads()  # Starts the threads, which resets PyTorch's count.
        torch.set_num_threads(torch_threads)
        return entry

    def run(self, work: Callable[[int], None], threads: int) -> bool:
        """Call `work` on each thread. False means that the pool is busy and nothing was done."""
        if not self.lock.acquire(blocking=False):
            return False
        try:
            start, self.work = self._start, work
            users_threads = numba.get_num_threads()
            numba.set_num_threads(threads)
            start(self.callback, threads)
            numba.set_num_threads(users_threads)
            if self.failure is not None:
                raise self.failure
        finally:
            self.work = self.failure = None
            self.lock.release()
        return True

    def _serve(self, thread: int) -> None:
        try:
            assert self.work is not None
            self.work(thread)
        except BaseException as failure:  # ctypes would swallow it, Ctrl-C included.
            self.failure = failure


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    # OpenMP kills a forked child that uses the pool, so in a child it counts as busy for good.
    os.register_at_fork(after_in_child=lambda: _pool.lock.acquire(blocking=False))
