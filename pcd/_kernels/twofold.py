"""`Twofold`: a number held as the sum of two floats, which carries about 32 digits.

It has the arithmetic operators, so one solver serves at both precisions.
"""

import math
import operator
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_cast,
    make_attribute_wrapper,
    models,
    register_model,
)

from pcd._kernels.lanes import fused
from pcd._kernels.memory import Lowering, Pointer, Real
from pcd._kernels.subroutines import define, inlined, lowering


class TwofoldType(types.Type):
    """The number `high + low`, where `high` is that sum rounded to a float."""

    def __init__(self) -> None:
        super().__init__("Twofold")

    def can_convert_from(self, _: Any, other: Any) -> Any:
        return Conversion.safe if other == types.float64 else None


_twofold = TwofoldType()


@register_model(TwofoldType)
class _TwofoldModel(models.StructModel):
    def __init__(self, manager: Any, twofold: TwofoldType) -> None:
        super().__init__(manager, twofold, [("high", types.float64), ("low", types.float64)])


make_attribute_wrapper(TwofoldType, "high", "high")
make_attribute_wrapper(TwofoldType, "low", "low")


@lower_cast(types.Float, TwofoldType)
def _widen(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return cgutils.make_anonymous_struct(builder, [value, value.type(0.0)])


@intrinsic
def twofold(_: Any, high: Any, low: Any) -> Lowering:
    """Return `high + low`, where `low` is within a few roundings of `high`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.make_anonymous_struct(builder, arguments)

    return _twofold(types.float64, types.float64), build


@intrinsic
def as_twofolds(_: Any, pointer: Any) -> Lowering:
    """View memory as `Twofold` numbers."""
    result = types.CPointer(_twofold)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(pointer), build


@intrinsic
def number_like(_: Any, pointer: Pointer, high: Any, low: Any) -> Lowering:
    """Return `high + low` in the precision of the numbers that `pointer` points to."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if pointer.dtype == _twofold:
            return cgutils.make_anonymous_struct(builder, arguments[1:])
        return arguments[1]

    return pointer.dtype(pointer, types.float64, types.float64), build


def _part(number: Any, index: int) -> Lowering:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if number == _twofold:
            return builder.extract_value(arguments[0], index)
        return arguments[0].type(0.0) if index else arguments[0]

    return types.float64(number), build


@intrinsic
def rounded(_: Any, number: Any) -> Lowering:
    """Return the float nearest to a float or a `Twofold`."""
    return _part(number, 0)


@intrinsic
def remainder(_: Any, number: Any) -> Lowering:
    """Return what `rounded` leaves out."""
    return _part(number, 1)


@inlined
def exact_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """Return a + b and its rounding error (Knuth), for floats, lanes, arrays or tensors."""
    result = a + b
    part = result - a
    return result, (a - (result - part)) + (b - part)


@inlined
def exact_product(a: Any, b: Any) -> tuple[Any, Any]:
    """Return a·b and its rounding error, for floats or lanes."""
    result = a * b
    return result, fused(a, b, (result - result) - result)


@inlined
def _normalised(high: float, low: float) -> Real:
    result = high + low
    return twofold(result, low - (result - high))


def _add(a: Real, b: Real) -> Real:
    high, error = exact_sum(a.high, b.high)
    high, low = exact_sum(high, error + (a.low + b.low))
    return twofold(high, low)


def _subtract(a: Real, b: Real) -> Real:
    return a + twofold(-b.high, -b.low)


def _multiply(a: Real, b: Real) -> Real:
    high, error = exact_product(a.high, b.high)
    return _normalised(high, error + (a.high * b.low + a.low * b.high))


def _divide(a: Real, b: Real) -> Real:
    first = a.high / b.high
    return _normalised(first, (a - b * first).high / b.high)


def _less(a: Real, b: Real) -> Any:
    return a.high < b.high or (a.high == b.high and a.low < b.low)


def _square_root(number: Real) -> Real:
    first = math.sqrt(number.high)
    square, error = exact_product(first, first)
    return _normalised(first, (number - twofold(square, error)).high / (2.0 * first))


def _define(operation: Any, implementation: Any) -> None:
    def operands_are_twofold(self: Any, operands: Any, keywords: Any) -> Any:
        result = types.boolean if operation is operator.lt else _twofold
        return result(_twofold, _twofold) if _twofold in operands else None

    infer_global(operation)(type("Rule", (AbstractTemplate,), {"generic": operands_are_twofold}))
    lower_builtin(operation, TwofoldType, TwofoldType)(lowering(lambda *_: implementation))


for _operation, _implementation in [
    (operator.add, _add),
    (operator.iadd, _add),
    (operator.sub, _subtract),
    (operator.isub, _subtract),
    (operator.mul, _multiply),
    (operator.truediv, _divide),
    (operator.lt, _less),
]:
    _define(_operation, _implementation)


def square_root(number: Real) -> Real:
    """Return the root of a float or a `Twofold`."""
    return math.sqrt(number)


define(square_root, lambda number: _square_root if number == _twofold else square_root)
