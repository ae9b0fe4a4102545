"""Vectors of float64 lanes, loaded from and stored to any of the four dtypes.

Spelling the vectors out fixes the order of every sum, which is what makes results repeatable, and
leaves nothing to the auto-vectoriser's mood.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from pcd._kernels.memory import Lowering, Pointer
from pcd._kernels.subroutines import inlined

#: What numba compiles for, in LLVM's words.
CPU_FEATURES: str = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 8 if "+avx512f" in CPU_FEATURES else 4

# numba has no 16-bit floats, so two integer types stand for them.
FLOAT16 = types.int16
BFLOAT16 = types.uint16

Lanes = Any
Four = tuple[Lanes, Lanes, Lanes, Lanes]


def _vector_of(element: Any) -> Any:
    return ir.VectorType(element, LANES)


_DOUBLES, _SINGLES = _vector_of(ir.DoubleType()), _vector_of(ir.FloatType())
_HALVES, _WORDS = _vector_of(ir.HalfType()), _vector_of(ir.IntType(32))
_SHORTS = _vector_of(ir.IntType(16))


class LanesType(types.Type):
    """`LANES` float64 numbers in one register."""

    def __init__(self) -> None:
        super().__init__("Lanes")


_lanes = LanesType()


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        super().__init__(manager, lanes, _DOUBLES)


def _define(operation: Any, instruction: str) -> None:
    infer_global(operation)(type("Rule", (ConcreteTemplate,), {"cases": [_lanes(_lanes, _lanes)]}))
    lower_builtin(operation, LanesType, LanesType)(
        lambda context, builder, signature, operands: getattr(builder, instruction)(*operands)
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


def _words(value: int) -> Any:
    return ir.Constant(_WORDS, [value] * LANES)


def _place(builder: Any, pointer: Any, index: Any) -> Any:
    stored = _vector_of(pointer.type.pointee)
    return builder.bitcast(builder.gep(pointer, [index]), stored.as_pointer())


@intrinsic
def load(_: Any, pointer: Any, index: Any) -> Lowering:
    """Return `pointer[index : index + LANES]` as float64, exactly."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = builder.load(_place(builder, *arguments), align=1)
        if pointer.dtype == FLOAT16:
            value = builder.fpext(builder.bitcast(value, _HALVES), _SINGLES)
        elif pointer.dtype == BFLOAT16:
            value = builder.bitcast(builder.shl(builder.zext(value, _WORDS), _words(16)), _SINGLES)
        return value if pointer.dtype == types.float64 else builder.fpext(value, _DOUBLES)

    return _lanes(pointer, types.int64), build


@intrinsic
def store(_: Any, pointer: Any, index: Any, lanes: Any) -> Lowering:
    """Round finite lanes to the pointer's dtype, and write them from `pointer[index]` on."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = arguments[2]
        if pointer.dtype != types.float64:
            value = builder.fptrunc(value, _SINGLES)
        if pointer.dtype == FLOAT16:
            value = builder.bitcast(builder.fptrunc(value, _HALVES), _SHORTS)
        elif pointer.dtype == BFLOAT16:
            bits = builder.bitcast(value, _WORDS)
            odd = builder.and_(builder.lshr(bits, _words(16)), _words(1))  # Ties go to even.
            bits = builder.add(bits, builder.add(odd, _words(0x7FFF)))
            value = builder.trunc(builder.lshr(bits, _words(16)), _SHORTS)
        builder.store(value, _place(builder, *arguments[:2]), align=1)
        return context.get_dummy_value()

    return types.void(pointer, types.int64, _lanes), build


def _shuffle(builder: Any, vector: Any, order: Any) -> Any:
    indices = ir.Constant(ir.VectorType(ir.IntType(32), len(order)), list(order))
    return builder.shuffle_vector(vector, vector, indices)


@intrinsic
def spread(_: Any, number: Any) -> Lowering:
    """Return a number in every lane."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_DOUBLES(None), arguments[0], ir.IntType(32)(0))
        return _shuffle(builder, first, [0] * LANES)

    return _lanes(types.float64), build


def _fold(join: Any) -> Lowering:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, width = arguments[0], LANES
        while width := width // 2:
            halves = range(width), range(width, 2 * width)
            value = join(builder, *(_shuffle(builder, value, half) for half in halves))
        return builder.extract_element(value, ir.IntType(32)(0))

    return types.float64(_lanes), build


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def total(_: Any, lanes: Any) -> Lowering:
    """Return the sum of the lanes, taken pairwise."""
    return _fold(ir.IRBuilder.fadd)


@intrinsic
def peak(_: Any, lanes: Any) -> Lowering:
    """Return the largest lane."""
    return _fold(_larger)


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Lowering:
    """Return the larger of a and b in each lane."""
    return _lanes(a, b), lambda context, builder, signature, both: _larger(builder, *both)


@intrinsic
def lane(_: Any, lanes: Any, index: Any) -> Lowering:
    """Return one lane."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return types.float64(_lanes, types.int64), build


def _multiply_add(name: str, kind: Any) -> Lowering:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = arguments[0].type
        suffix = f"v{LANES}f64" if kind == _lanes else "f64"
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(value, [value] * 3), f"llvm.{name}.{suffix}"
        )
        return builder.call(function, arguments)

    return kind(kind, kind, kind), build


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Lowering:
    """Return a·b + c for floats or lanes, in the fastest way that the processor has."""
    return _multiply_add("fmuladd", a)


@intrinsic
def fused(_: Any, a: Any, b: Any, c: Any) -> Lowering:
    """Return a·b + c for floats or lanes, rounded once."""
    return _multiply_add("fma", a)


@inlined
def load_four(pointer: Pointer, index: int) -> Four:
    """Return four vectors in a row."""
    return (
        load(pointer, index),
        load(pointer, index + LANES),
        load(pointer, index + 2 * LANES),
        load(pointer, index + 3 * LANES),
    )


@inlined
def add_products(x: Lanes, y: Four, sums: Four) -> Four:
    """Return `sums + x * y`, for four vectors at once."""
    return (
        multiply_add(x, y[0], sums[0]),
        multiply_add(x, y[1], sums[1]),
        multiply_add(x, y[2], sums[2]),
        multiply_add(x, y[3], sums[3]),
    )
