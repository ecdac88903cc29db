"""Matrix products and copies for use inside kernels, on data that is already in cache."""

from functools import partial
from typing import Any

import numba
from llvmlite import binding

from capsnet.kernels.jit import piece
from capsnet.kernels.simd import (
    LANES,
    Pointer,
    broadcast,
    fma,
    load,
    registers,
    store,
    transpose_block,
)

_FEATURES = numba.config.CPU_FEATURES or binding.get_host_cpu_features().flatten()
# A tile of 6 rows fills most of the registers: 24 of AVX-512's 32, or 12 of AVX2's 16.
_TILE_ROWS = 6
_TILE_VECTORS = 4 if "+avx512f" in _FEATURES else 1
_TILE_REGISTERS = _TILE_ROWS * _TILE_VECTORS
_TILE_COLUMNS = _TILE_VECTORS * LANES


@piece
def _tile(rows: int, operands: tuple[Any, ...]) -> None:
    out, out_stride, a, a_stride, a_step, b, b_stride, depth, add = operands
    totals, b_row = registers(_TILE_REGISTERS), registers(_TILE_VECTORS)
    for n in range(rows * _TILE_VECTORS):
        store(totals, n, 0.0)
    for k in range(depth):
        for n in range(_TILE_VECTORS):
            store(b_row, n, load(b + k * b_stride, n))
        for m in range(rows):
            factor = broadcast(a[m * a_stride + k * a_step])
            for n in range(_TILE_VECTORS):
                slot = m * _TILE_VECTORS + n
                store(totals, slot, fma(factor, load(b_row, n), load(totals, slot)))
    if add:
        for n in range(rows * _TILE_VECTORS):
            row = out + n // _TILE_VECTORS * out_stride
            store(totals, n, load(totals, n) + load(row, n % _TILE_VECTORS))
    for n in range(rows * _TILE_VECTORS):
        store(out + n // _TILE_VECTORS * out_stride, n % _TILE_VECTORS, load(totals, n))


@partial(piece, inline=False)
def _matmul(
    out: Pointer,
    out_stride: int,
    a: Pointer,
    a_stride: int,
    a_step: int,
    b: Pointer,
    b_stride: int,
    rows: int,
    depth: int,
    columns: int,
    add: bool,
) -> None:
    tiles = (rows + _TILE_ROWS - 1) // _TILE_ROWS
    # Tiles of nearly equal height, since a last thin one would leave the processor idle.
    shortest, taller = divmod(rows, max(tiles, 1))
    for column in range(0, columns, _TILE_COLUMNS):
        row = 0
        for tile in range(tiles):
            height = shortest + (tile < taller)
            target, left = out + (row * out_stride + column), a + row * a_stride
            operands = (
                target,
                out_stride,
                left,
                a_stride,
                a_step,
                b + column,
                b_stride,
                depth,
                add,
            )
            if height == 6:
                _tile(6, operands)
            elif height == 5:
                _tile(5, operands)
            elif height == 4:
                _tile(4, operands)
            elif height == 3:
                _tile(3, operands)
            elif height == 2:
                _tile(2, operands)
            else:
                _tile(1, operands)
            row += height


@piece
def matmul(
    out: tuple[Pointer, int],
    a: tuple[Pointer, int, int],
    b: tuple[Pointer, int],
    shape: tuple[int, int, int],
    add: bool,
) -> None:
    """`out = a @ b`, or `out += a @ b`, for `shape` (rows, depth, columns).

    A matrix is a pointer and its row stride. `a` also has a column stride, so it may be
    transposed. The number of columns is a multiple of 64.
    """
    # Unpacking here drops constants from the types, so that the product is compiled only once.
    _matmul(
        out[0],
        numba.intp(out[1]),
        a[0],
        numba.intp(a[1]),
        numba.intp(a[2]),
        b[0],
        numba.intp(b[1]),
        numba.intp(shape[0]),
        numba.intp(shape[1]),
        numba.intp(shape[2]),
        numba.boolean(add),
    )


@piece
def transpose(
    out: Pointer, out_stride: int, source: Pointer, stride: int, rows: int, columns: int
) -> None:
    """Write the transpose of `source` [rows, columns] to `out`."""
    for row in range(0, rows, LANES):
        for column in range(0, columns, LANES):
            target, block = out + (column * out_stride + row), source + (row * stride + column)
            if row + LANES <= rows and column + LANES <= columns:
                transpose_block(target, out_stride, block, stride)
                continue
            for m in range(min(LANES, rows - row)):
                for n in range(min(LANES, columns - column)):
                    target[n * out_stride + m] = block[m * stride + n]


@piece
def fill(out: Pointer, vectors: int, value: float) -> None:
    for n in range(vectors):
        store(out, n, value)


@piece
def copy(out: Pointer, source: Pointer, vectors: int) -> None:
    for n in range(vectors):
        store(out, n, load(source, n))
