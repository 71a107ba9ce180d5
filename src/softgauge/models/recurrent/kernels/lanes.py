"""A vector type for Numba: one value for each of the `LANES` windows that are worked on together.

Arithmetic on it becomes generic LLVM vector code, which LLVM turns into AVX2, AVX-512 or NEON. So the
kernels read as scalar equations, and their speed does not depend on a loop vectoriser's guesses.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_jitable, register_model, type_callable

Lanes = Any
"""In a kernel: a vector of `LANES` single-precision numbers."""
Rows = Any
"""In a kernel: a pointer to consecutive `Lanes`. It is indexed and offset as in C, with no bounds check."""
Numbers = Any
"""In a kernel: a pointer to consecutive single-precision numbers."""


def _has_avx512() -> bool:
    features = config.CPU_FEATURES  # type: ignore[attr-defined]
    if features is None:
        try:
            features = binding.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot list the features of every CPU.
            return False
    return "+avx512f" in features


LANES = 32 if _has_avx512() else 16
"""Two vector registers (four on NEON), so that six running sums and their operands fit in the registers."""

FLOAT = ir.FloatType()
VECTOR = ir.VectorType(FLOAT, LANES)
_INT = ir.IntType(32)

# Unless it is stated, a function inherits `forceinline` from its first caller.
kernel = register_jitable(error_model="numpy", forceinline=False)
inlined = register_jitable(error_model="numpy", forceinline=True)
emitted: Any = intrinsic
"""Marks a function that emits LLVM code. Kernels call it without its first argument."""


class _LanesType(types.Type):
    """`Lanes`, as Numba knows it."""

    def __init__(self) -> None:
        super().__init__("Lanes")


class _PointerType(types.CPointer):
    """Numba's pointer, under a type of our own so that giving it `+` affects nobody else."""


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    """Tells Numba that `Lanes` are one LLVM vector."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, VECTOR)


register_model(_PointerType)(models.PointerModel)
_LANES = _LanesType()


def shuffle(builder: Any, first: Any, second: Any, places: list[int]) -> Any:
    """Emit a vector of the elements at `places` in two vectors laid end to end."""
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, len(places)), places))


def broadcast(builder: Any, value: Any, count: int = LANES) -> Any:
    """Emit a vector of `count` copies of a value."""
    blank = ir.Constant(ir.VectorType(value.type, count), ir.Undefined)
    return shuffle(builder, builder.insert_element(blank, value, _INT(0)), blank, [0] * count)


def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Emit a * b + c, as one instruction where the CPU has it."""
    return _call_llvm(builder, "fmuladd", a, b, c)


def _call_llvm(builder: Any, name: str, *vectors: Any) -> Any:
    vector = vectors[0].type
    signature = ir.FunctionType(vector, [vector] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{vector.count}f32")
    return builder.call(function, vectors)


def _lanewise(function: Any, arguments: int, emit: Callable[..., Any]) -> None:
    """Teach Numba a function of `Lanes`. Plain numbers among its arguments are copied to every lane."""

    def result(*kinds: Any) -> Any:
        known = all(kind == _LANES or isinstance(kind, types.Number) for kind in kinds)
        return _LANES if known and (_LANES in kinds or function is spread) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = (
            value if kind == _LANES else broadcast(builder, context.cast(builder, value, kind, types.float32))
            for value, kind in zip(values, signature.args, strict=True)
        )
        return emit(builder, *vectors)

    typer = (lambda a: result(a)) if arguments == 1 else (lambda a, b: result(a, b))
    type_callable(function)(lambda _: typer)
    one = [(_LanesType,), (types.Number,)]
    two = [(_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)]
    for kinds in one if arguments == 1 else two:
        lower_builtin(function, *kinds)(lower)


def _primitive(emit: Callable[..., Any]) -> Any:
    """Turn an emitter of LLVM code, `emit(builder, *vectors)`, into a function that kernels can call."""
    _lanewise(emit, emit.__code__.co_argcount - 1, emit)
    return emit


@_primitive
def spread(builder: Any, x: Any) -> Any:
    """A number in every lane."""
    return x


@_primitive
def sqrt(builder: Any, x: Any) -> Any:
    """Each lane's square root."""
    return _call_llvm(builder, "sqrt", x)


@_primitive
def at_most(builder: Any, x: Any, limit: Any) -> Any:
    """min(x, limit). A NaN in x is kept, so that divergence shows in the output."""
    return builder.select(builder.fcmp_ordered("<", limit, x), limit, x)


@_primitive
def at_least(builder: Any, x: Any, limit: Any) -> Any:
    """max(x, limit). A NaN in x is kept."""
    return builder.select(builder.fcmp_ordered(">", limit, x), limit, x)


@_primitive
def where_positive(builder: Any, test: Any, x: Any) -> Any:
    """x where `test` is positive, otherwise zero."""
    return builder.select(builder.fcmp_ordered(">", test, VECTOR(None)), x, VECTOR(None))


@_primitive
def flush(builder: Any, x: Any, floor: Any) -> Any:
    """Zero where |x| is below `floor`. Fading values would end as denormals, which are very slow."""
    return builder.select(builder.fcmp_ordered("<", _call_llvm(builder, "fabs", x), floor), VECTOR(None), x)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    # "contract" allows fused multiply-add and nothing else of fast-math: NaN and infinity stay meaningful.
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",))


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _lanewise(getattr(operator, _name), 2, _arithmetic(_instruction))
    _lanewise(getattr(operator, f"i{_name}"), 2, _arithmetic(_instruction))


@type_callable(operator.add)
def _type_offset(_: Any) -> Any:
    return lambda a, b: a if isinstance(a, _PointerType) and isinstance(b, types.Integer) else None


@lower_builtin(operator.add, _PointerType, types.Integer)
def _offset(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [values[1]])


def _pointer_to(element: Any) -> Any:
    @emitted
    def point(_: Any, source: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            address = values[0]
            if isinstance(source, types.Array):
                address = context.make_array(source)(context, builder, address).data
            return builder.bitcast(address, context.get_value_type(signature.return_type))

        return _PointerType(element)(source), emit

    return point


as_rows = _pointer_to(_LANES)
"""The start of an array, which must be aligned to a whole vector, as `Rows`."""
as_numbers = _pointer_to(types.float32)
"""The start of an array, or the same place as some `Rows`, as `Numbers`."""


@emitted
def total(_: Any, x: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return reduce(builder.fadd, (builder.extract_element(values[0], _INT(lane)) for lane in range(LANES)))

    return types.float32(_LANES), emit


@emitted
def uniform(_: Any, counter: Any) -> Any:
    """Random numbers in [0, 1) that depend only on `counter`, so a dropout mask need not be stored."""
    integers = ir.VectorType(_INT, LANES)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.mul(builder.trunc(values[0], _INT), _INT(LANES))
        bits = builder.add(broadcast(builder, first), integers(list(range(LANES))))
        for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35):  # MurmurHash3's mixing constants.
            bits = builder.xor(bits, builder.lshr(bits, integers([shift] * LANES)))
            bits = builder.mul(bits, integers([factor] * LANES))
        top = builder.sitofp(builder.lshr(bits, integers([8] * LANES)), VECTOR)
        return builder.fmul(top, VECTOR([2.0**-24] * LANES))

    return _LANES(types.int64), emit


# A minimax fit of tanh(x) / x in powers of x * x, for |x| up to the limit. The numerator's last factor is 1.
_LIMIT = 7.0
_A0, _A1, _A2 = 250396.007, 30853.0195, 574.073122
_B0, _B1, _B2, _B3 = 250396.007, 114316.674, 5295.82932, 36.0407908


@inlined
def tanh(x: Lanes) -> Lanes:
    """A ratio of polynomials, which vectorises where the C library's tanh does not. Within 1.5e-6."""
    return _scaled_tanh(x, 1.0)


@inlined
def sigmoid(x: Lanes) -> Lanes:
    """1 / (1 + exp(-x)), as (1 + tanh(x / 2)) / 2."""
    return 0.5 + _scaled_tanh(x, 2.0)


@inlined
def _scaled_tanh(x: Lanes, scale: float) -> Lanes:
    """tanh(x / scale) / scale. The scale costs nothing, since the compiler folds it into the constants."""
    x = at_least(at_most(x, _LIMIT * scale), -_LIMIT * scale)
    s = x * x
    k = scale * scale
    above = ((s + _A2 * k) * s + _A1 * k * k) * s + _A0 * k * k * k
    below = ((_B3 * k * s + _B2 * k * k) * s + _B1 * k * k * k) * s + _B0 * k * k * k * k
    return x * (above / below)
