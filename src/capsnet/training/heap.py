"""Telling glibc's allocator when to keep freed memory. Other allocators are left alone."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_LARGEST_BLOCK = 2**25
"""glibc raises its own threshold up to this, and then keeps twice as much."""
_KEPT_IN_TRAINING = 2**30
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def return_freed_memory() -> None:
    if _glibc:
        _glibc.malloc_trim(0)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Otherwise each step returns its feature maps to the system, and the next faults them in."""
    _keep(_KEPT_IN_TRAINING)
    try:
        yield
    finally:
        _keep(2 * _LARGEST_BLOCK)


def _keep(size: int) -> None:
    if _glibc:
        _glibc.mallopt(_MMAP_THRESHOLD, _LARGEST_BLOCK)
        _glibc.mallopt(_TRIM_THRESHOLD, size)
