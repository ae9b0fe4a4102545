"""Pointers and matrices for kernels: `vector[i]` and `matrix[i][j]`, with no checks."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_jitable,
    register_model,
    type_callable,
)

from pcd._native.compiling import inlined

Pointer = Any
Matrix = Any
Lowering = tuple[Any, Any]

_WORD = ir.IntType(64)
_malloc = types.ExternalFunction("PyMem_RawMalloc", types.CPointer(types.float64)(types.int64))
release = types.ExternalFunction("PyMem_RawFree", types.void(types.CPointer(types.float64)))


def emit(signature: Any, instructions: Callable[..., Any]) -> Lowering:
    """Return what an intrinsic does, given a function of LLVM's builder and the operands."""

    def lower(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        result = instructions(builder, *operands)
        return context.get_dummy_value() if signature.return_type == types.void else result

    return signature, lower


def pair(builder: Any, first: Any, second: Any) -> Any:
    """Emit a structure of two values."""
    empty = ir.LiteralStructType([first.type, second.type])(None)
    return builder.insert_value(builder.insert_value(empty, first, 0), second, 1)


def call_llvm(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    """Emit a call of one of LLVM's intrinsic functions."""
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(builder.module.declare_intrinsic(name, fnty=kind), operands)


class MatrixType(types.Type):
    """Rows of `dtype`, a stride apart."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Matrix({dtype})")


@register_model(MatrixType)
class _MatrixModel(models.StructModel):
    def __init__(self, manager: Any, matrix: MatrixType) -> None:
        fields = [("data", types.CPointer(matrix.dtype)), ("stride", types.int64)]
        super().__init__(manager, matrix, fields)


@type_callable(operator.getitem)
def _type_row(_: Any) -> Any:
    return lambda matrix, index: (
        types.CPointer(matrix.dtype)(matrix, types.int64) if type(matrix) is MatrixType else None
    )


@lower_builtin(operator.getitem, MatrixType, types.int64)
def _row(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
    start, stride = (builder.extract_value(operands[0], field) for field in (0, 1))
    return builder.gep(start, [builder.mul(operands[1], stride)])


@intrinsic
def as_matrix(_: Any, start: Any, stride: Any) -> Lowering:
    """View memory as rows that are `stride` elements apart."""
    return emit(MatrixType(start.dtype)(start, types.int64), pair)


@intrinsic
def offset(_: Any, pointer: Any, count: Any) -> Lowering:
    """Return the pointer `count` elements further on."""
    return emit(pointer(pointer, types.int64), lambda builder, start, n: builder.gep(start, [n]))


@intrinsic
def address(_: Any, pointer: Any) -> Lowering:
    """Return a pointer as an integer."""
    return emit(types.int64(pointer), lambda builder, value: builder.ptrtoint(value, _WORD))


@intrinsic
def pointer_to(_: Any, element: Any, location: Any) -> Lowering:
    """Return a typed pointer at an address. `element` is a NumPy type, a pointer or an array."""
    result = types.CPointer(element.dtype)

    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.inttoptr(operands[1], context.get_value_type(result))

    return result(element, types.int64), lower


@inlined
def data(array: Any) -> Pointer:
    """Return a pointer to the first element of an array."""
    return pointer_to(array, array.ctypes.data)


@register_jitable
def allocate(count: int) -> Pointer:
    """Return room for `count` floats, to be given to `release`."""
    memory = _malloc(8 * count)
    if address(memory) == 0:
        raise MemoryError("no room for the solver")
    return memory


@intrinsic
def on_stack(_: Any, words: Any) -> Lowering:
    """Return the address of a copy of a tuple of integers, which lasts until the caller returns."""

    def instructions(builder: Any, value: Any) -> Any:
        with builder.goto_entry_block():
            place = builder.alloca(value.type)
        builder.store(value, place)
        return builder.ptrtoint(place, _WORD)

    return emit(types.int64(types.UniTuple(types.int64, len(words))), instructions)


@intrinsic
def read_tuple(_: Any, kind: Any, location: Any) -> Lowering:
    """Return the named tuple of integers, of the class `kind`, that `on_stack` put somewhere."""
    count = len(kind.instance_class._fields)
    pointer = ir.ArrayType(_WORD, count).as_pointer()
    signature = types.NamedUniTuple(types.int64, count, kind.instance_class)(kind, types.int64)
    return emit(signature, lambda builder, _, start: builder.load(builder.inttoptr(start, pointer)))


@intrinsic
def prefetch(_: Any, pointer: Any, index: Any) -> Lowering:
    """Ask for `pointer[index]` in the second-level cache. It need not be a valid address."""

    def instructions(builder: Any, start: Any, count: Any) -> None:
        place = builder.bitcast(builder.gep(start, [count]), ir.IntType(8).as_pointer())
        hints = map(ir.IntType(32), (0, 2, 1))
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), place, *hints)

    return emit(types.void(pointer, types.int64), instructions)
