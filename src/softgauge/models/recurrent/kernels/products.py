"""The two matrix products of training, blocked so that their running sums stay in registers.

BLAS spends about as long checking and packing matrices this small as multiplying them. Here each operand
is read where it lies.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from softgauge.models.recurrent.kernels.lanes import (
    FLOAT,
    LANES,
    VECTOR,
    Numbers,
    Rows,
    broadcast,
    emitted,
    kernel,
    multiply_add,
    shuffle,
)

_TALLEST = 6
"""The most outputs that `multiply` works on at once."""
_DOWN, ACROSS = 3, 4
"""The block of a gradient matrix that `correlate` works on at once."""
_HALF = ir.VectorType(FLOAT, LANES // 2)


@kernel
def multiply(
    out: Rows, outputs: int, weights: Numbers, out_step: int, in_step: int, x: Rows, inputs: int, add: bool
) -> None:
    """out[m] = the sum over k of weights[m * out_step + k * in_step] * x[k], plus out[m] if `add`."""
    done = 0
    while done < outputs:
        left = outputs - done
        # A short block would wait on its own sums, so the last two blocks share what is left.
        height = left if left <= _TALLEST else min(_TALLEST, (left + 1) >> 1)
        _multiply_block(out + done, height, weights + done * out_step, out_step, in_step, x, inputs, add)
        done += height


@kernel
def correlate(
    out: Numbers,
    pitch: int,
    x: Rows,
    inputs: int,
    x_span: int,
    d: Rows,
    outputs: int,
    d_span: int,
    steps: int,
) -> None:
    """Add to out[k * pitch + m] the sum over steps t and lanes of x[t * x_span + k] * d[t * d_span + m].

    Up to `ACROSS - 1` rows beyond the outputs are read, and as many numbers of `out` are rewritten unchanged.
    """
    for m in range(0, outputs, ACROSS):
        for k in range(0, inputs, _DOWN):
            height = min(_DOWN, inputs - k)
            _correlate_block(
                out + (k * pitch + m), pitch, x + k, height, x_span, d + m, outputs - m, d_span, steps
            )


def _for_each_height(builder: Any, height: Any, tallest: int, emit: Any) -> None:
    """Emit a block's code once for each height, since registers cannot be counted at run time."""
    for rows in range(1, tallest + 1):
        with builder.if_then(builder.icmp_signed("==", height, height.type(rows))):
            emit(rows)


def _at(builder: Any, pointer: Any, index: Any, step: Any = None) -> Any:
    """Emit pointer + index * step."""
    index = cgutils.intp_t(index) if isinstance(index, int) else index
    return builder.gep(pointer, [index if step is None else builder.mul(index, step)])


@emitted
def _multiply_block(  # type: ignore[no-untyped-def]
    _, out, height, weights, out_step, in_step, x, inputs, add
):
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        out, height, weights, out_step, in_step, x, inputs, add = values

        def block(rows: int) -> None:
            sums = [cgutils.alloca_once_value(builder, VECTOR(None)) for _ in range(rows)]
            with builder.if_then(add):
                for row, total in enumerate(sums):
                    builder.store(builder.load(_at(builder, out, row)), total)
            with cgutils.for_range(builder, inputs) as loop:
                value = builder.load(_at(builder, x, loop.index))
                column = _at(builder, weights, loop.index, in_step)
                for row, total in enumerate(sums):
                    weight = broadcast(builder, builder.load(_at(builder, column, row, out_step)))
                    builder.store(multiply_add(builder, weight, value, builder.load(total)), total)
            for row, total in enumerate(sums):
                builder.store(builder.load(total), _at(builder, out, row))

        _for_each_height(builder, height, _TALLEST, block)

    return types.void(out, height, weights, out_step, in_step, x, inputs, add), generate


@emitted
def _correlate_block(  # type: ignore[no-untyped-def]
    _, out, pitch, x, height, x_span, d, width, d_span, steps
):
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        out, pitch, x, height, x_span, d, width, d_span, steps = values

        def halves(rows: Any, count: int, half: int) -> list[Any]:
            start = builder.bitcast(rows, _HALF.as_pointer())
            return [builder.load(_at(builder, start, 2 * row + half)) for row in range(count)]

        def block(rows: int) -> None:
            sums = [
                [cgutils.alloca_once_value(builder, _HALF(None)) for _ in range(ACROSS)] for _ in range(rows)
            ]
            with cgutils.for_range(builder, steps) as loop:
                x_now = _at(builder, x, loop.index, x_span)
                d_now = _at(builder, d, loop.index, d_span)
                for half in range(2):
                    x_halves = halves(x_now, rows, half)
                    for column, error in enumerate(halves(d_now, ACROSS, half)):
                        for value, totals in zip(x_halves, sums, strict=True):
                            total = totals[column]
                            builder.store(multiply_add(builder, value, error, builder.load(total)), total)
            for row, totals in enumerate(sums):
                four = _sum_lanes(builder, *(builder.load(total) for total in totals))
                _add_first(builder, _at(builder, out, row, pitch), four, width)

        _for_each_height(builder, height, _DOWN, block)

    return types.void(out, pitch, x, height, x_span, d, width, d_span, steps), generate


def _sum_lanes(builder: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Emit the four sums of four vectors' lanes. Shuffles within groups of four are cheap."""
    count = a.type.count

    def fold(first: Any, second: Any, low: list[int], high: list[int]) -> Any:
        picks = ([group + place for group in range(0, count, 4) for place in side] for side in (low, high))
        return builder.fadd(*(shuffle(builder, first, second, places) for places in picks))

    ab, cd = (
        fold(*pair, [0, count, 1, count + 1], [2, count + 2, 3, count + 3]) for pair in ((a, b), (c, d))
    )
    total = fold(ab, cd, [0, 1, count, count + 1], [2, 3, count + 2, count + 3])
    while total.type.count > ACROSS:
        half = total.type.count // 2
        total = builder.fadd(*(shuffle(builder, total, total, [*range(at, at + half)]) for at in (0, half)))
    return total


def _add_first(builder: Any, out: Any, four: Any, count: Any) -> None:
    """Emit the addition of the first `count` of four numbers to those at `out`."""
    count = broadcast(builder, builder.trunc(count, ir.IntType(32)), ACROSS)
    wanted = builder.icmp_signed("<", count.type(list(range(ACROSS))), count)
    place = builder.bitcast(out, four.type.as_pointer())
    addend = builder.select(wanted, four, four.type(None))
    builder.store(builder.fadd(builder.load(place, align=4), addend), place, align=4)
