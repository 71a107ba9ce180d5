"""The matrix product for one block of GPU threads.

A warp works out one square of `TILE` by `TILE` outputs, and each of its threads keeps a patch of the square
in registers. The operands pass through the warp's own part of shared memory, in slices of a few terms, and
the next slice is fetched while the last is used. Where there are fewer squares than warps, several warps
share out a square's terms. Their partial sums are then added in a fixed order.

To spare the checks, a square is always read whole, even beyond the edges of its matrices, which
`Program.size` allows for. Indexes are unsigned and loops use `while`, for which Numba makes shorter code.
"""

from typing import Any

import numpy as np
from numba import cuda

from softgauge.models.recurrent.gpu.program import TILE

Memory = Any
"""In a kernel: a flat array of single-precision numbers."""
Matrix = Any
"""In a kernel: a `program.MATRIX`."""

WARPS = 8
THREADS = WARPS * TILE
"""In a block. More would need more shared memory than every card has."""

_PATCH_ROWS = 4
_PATCH_COLUMNS = 8
_SLICE_TERMS = TILE // 2
_PITCH = TILE + 4
"""The numbers from one row of shared memory to the next. The spare ones spread a column over its banks."""
_SLICE = _SLICE_TERMS * _PITCH
_AREA = 2 * _SLICE
"""A warp's shared memory, which holds a slice of each operand, and in the end its partial sums."""
SHARED_BYTES = 4 * _AREA * WARPS
"""What a launch must ask for."""

vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 needs this name, which NumPy 2.5 has dropped.

device = cuda.jit(device=True)


@device
def thread() -> int:
    """This thread's number in its block. The mask tells the compiler that it is not negative."""
    return cuda.threadIdx.x & (THREADS - 1)


@device
def lane() -> int:
    """This thread's number in its warp."""
    return thread() % TILE


@device
def warp() -> int:
    """This warp's number in its block."""
    return thread() // TILE


@device
def multiply(memory: Memory, out: Matrix, left: Matrix, right: Matrix, add: bool, left_shift: int) -> None:
    """out = left @ right, plus out if `add`. All threads of the block must call it.

    `left` is read `left_shift` numbers beyond its own place. The rows of `out` must be contiguous.
    """
    shared = cuda.shared.array(0, np.float32, alignment=16)
    patch = cuda.local.array((_PATCH_ROWS, _PATCH_COLUMNS), np.float32)
    top = 0
    while top < out.rows:
        rows = min(out.rows - top, WARPS * TILE)
        squares = (rows + TILE - 1) // TILE
        sharers = _quotient(WARPS, squares)
        square = _quotient(warp(), sharers)
        sharer = warp() - square * sharers
        terms_each = _quotient(left.columns + sharers - 1, sharers)
        first_term = sharer * terms_each
        terms = min(terms_each, left.columns - first_term)
        row = top + square * TILE
        column = 0
        while column < out.columns:
            if square < squares:
                _start_patch(patch, memory, _place(out, row, column), out.row_step, add and sharer == 0)
                left_load = _load(_place(left, row, first_term) + left_shift, left.row_step, left.column_step)
                right_load = _load(_place(right, first_term, column), right.column_step, right.row_step)
                _add_terms(patch, shared, memory, left_load, right_load, terms)
                _share_patch(patch, shared)
            cuda.syncthreads()
            if column + lane() < out.columns:
                _write_sums(memory, shared, _place(out, top, column), out.row_step, rows, sharers)
            cuda.syncthreads()
            column += TILE
        top += rows


@device
def _quotient(dividend: int, divisor: int) -> int:
    """In 32 bits, since a GPU has no instruction for it."""
    return int(np.int32(np.uint32(dividend) // np.uint32(divisor)))


@device
def _place(matrix: Matrix, row: int, column: int) -> int:
    return matrix.start + row * matrix.row_step + column * matrix.column_step


@device
def _patch_corner() -> tuple[int, int]:
    """This thread's first row and column in its warp's square."""
    across = TILE // _PATCH_COLUMNS
    return lane() // across * _PATCH_ROWS, lane() % across * _PATCH_COLUMNS


@device
def _start_patch(patch: Any, memory: Memory, square: int, row_step: int, add: bool) -> None:
    """With what the output holds if `add`, or else with zeros."""
    row, column = _patch_corner()
    for i in range(_PATCH_ROWS):
        for j in range(_PATCH_COLUMNS):
            patch[i, j] = 0
    if add:
        for i in range(_PATCH_ROWS):
            for j in range(_PATCH_COLUMNS):
                patch[i, j] = memory[np.uint64(square + (row + i) * row_step + column + j)]


@device
def _load(start: int, line_step: int, term_step: int) -> tuple[int, int, int, int, int]:
    """How this thread moves its part of an operand [TILE lines, terms] into slices [terms, TILE lines].

    That is: its first number's place in memory, and the steps to its next number and to the next slice;
    then that number's place in a slice, and the step there. Neighbouring threads read neighbouring numbers.
    """
    if term_step == 1:
        line = lane() // _SLICE_TERMS
        term = lane() % _SLICE_TERMS
        return start + line * line_step + term, 2 * line_step, _SLICE_TERMS, term * _PITCH + line, 2
    return start + lane() * line_step, term_step, _SLICE_TERMS * term_step, lane(), _PITCH


@device
def _add_terms(patch: Any, shared: Memory, memory: Memory, left: Any, right: Any, terms: int) -> None:
    """Add so many terms of the product to the patch. `left` and `right` are from `_load`."""
    left_numbers = cuda.local.array(_SLICE_TERMS, np.float32)
    right_numbers = cuda.local.array(_SLICE_TERMS, np.float32)
    row, column = _patch_corner()
    area = warp() * _AREA
    _fetch(left_numbers, memory, left, 0)
    _fetch(right_numbers, memory, right, 0)
    slices = 0
    while terms > 0:
        _deposit(left_numbers, shared, left, area)
        _deposit(right_numbers, shared, right, area + _SLICE)
        cuda.syncwarp()
        slices += 1
        if terms > _SLICE_TERMS:
            _fetch(left_numbers, memory, left, slices)
            _fetch(right_numbers, memory, right, slices)
        at = area
        stop = area + min(terms, _SLICE_TERMS) * _PITCH
        while at + 3 * _PITCH < stop:  # With four terms in a pass, the reads run ahead of the sums.
            _add_term(patch, shared, at + row, at + _SLICE + column)
            _add_term(patch, shared, at + _PITCH + row, at + _PITCH + _SLICE + column)
            _add_term(patch, shared, at + 2 * _PITCH + row, at + 2 * _PITCH + _SLICE + column)
            _add_term(patch, shared, at + 3 * _PITCH + row, at + 3 * _PITCH + _SLICE + column)
            at += 4 * _PITCH
        while at < stop:
            _add_term(patch, shared, at + row, at + _SLICE + column)
            at += _PITCH
        cuda.syncwarp()
        terms -= _SLICE_TERMS


@device
def _add_term(patch: Any, shared: Memory, left_at: int, right_at: int) -> None:
    """Add the outer product of two short vectors in shared memory."""
    for i in range(_PATCH_ROWS):
        for j in range(_PATCH_COLUMNS):
            patch[i, j] += shared[np.uint64(left_at + i)] * shared[np.uint64(right_at + j)]


@device
def _fetch(numbers: Memory, memory: Memory, load: Any, slice_number: int) -> None:
    start, step, slice_step, _, _ = load
    for slot in range(_SLICE_TERMS):
        numbers[slot] = memory[np.uint64(start + slice_number * slice_step + slot * step)]


@device
def _deposit(numbers: Memory, shared: Memory, load: Any, slice_start: int) -> None:
    _, _, _, start, step = load
    for slot in range(_SLICE_TERMS):
        shared[np.uint64(slice_start + start + slot * step)] = numbers[slot]


@device
def _share_patch(patch: Any, shared: Memory) -> None:
    """Put this thread's partial sums into its warp's area."""
    row, column = _patch_corner()
    for i in range(_PATCH_ROWS):
        for j in range(_PATCH_COLUMNS):
            shared[np.uint64(warp() * _AREA + (row + i) * _PITCH + column + j)] = patch[i, j]


@device
def _write_sums(memory: Memory, shared: Memory, start: int, row_step: int, rows: int, sharers: int) -> None:
    """Add up the partial sums for this lane's column of some rows of the output."""
    row = warp()
    while row < rows:
        at = row // TILE * sharers * _AREA + row % TILE * _PITCH + lane()
        total = np.float32(0)
        sharer = 0
        while sharer < sharers:
            total += shared[np.uint64(at + sharer * _AREA)]
            sharer += 1
        memory[np.uint64(start + row * row_step + lane())] = total
        row += WARPS
