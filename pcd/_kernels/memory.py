"""Pointers and matrices of pointers for kernels: `vector[i]` and `matrix[i][j]`, with no checks."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, make_attribute_wrapper, models, register_model

Pointer = Any
Matrix = Any
#: A float, or a `Twofold` where the same kernel runs at twice the precision.
Real = Any
Lowering = tuple[Any, Any]


class MatrixType(types.Type):
    """Rows of `dtype`, `stride` elements apart."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Matrix({dtype})")


@register_model(MatrixType)
class _MatrixModel(models.StructModel):
    def __init__(self, manager: Any, matrix: MatrixType) -> None:
        members = [("data", types.CPointer(matrix.dtype)), ("stride", types.int64)]
        super().__init__(manager, matrix, members)


make_attribute_wrapper(MatrixType, "data", "data")


@intrinsic
def as_matrix(_: Any, data: Any, stride: Any) -> Lowering:
    """View memory as rows that are `stride` elements apart."""
    result = MatrixType(data.dtype)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.make_anonymous_struct(builder, arguments)

    return result(data, types.int64), build


@infer_global(operator.getitem)
class _RowOfMatrix(AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        matrix = arguments[0]
        if isinstance(matrix, MatrixType):
            return types.CPointer(matrix.dtype)(matrix, types.int64)
        return None


@lower_builtin(operator.getitem, MatrixType, types.int64)
def _row(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data, stride = cgutils.unpack_tuple(builder, arguments[0], 2)
    return builder.gep(data, [builder.mul(arguments[1], stride)])


@intrinsic
def offset(_: Any, pointer: Any, count: Any) -> Lowering:
    """Return the pointer `count` elements further on."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(arguments[0], [arguments[1]])

    return pointer(pointer, types.int64), build


@intrinsic
def address(_: Any, source: Any) -> Lowering:
    """Return the address of a pointer, or of an array's first element."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (value,) = arguments
        if isinstance(source, types.Array):
            value = context.make_array(source)(context, builder, value).data
        return builder.ptrtoint(value, cgutils.intp_t)

    return types.int64(source), build


@intrinsic
def pointer_to(_: Any, element: Any, location: Any) -> Lowering:
    """Return a typed pointer at an address. `element` is a NumPy type, or a pointer to imitate."""
    result = element if isinstance(element, types.CPointer) else types.CPointer(element.dtype)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[1], context.get_value_type(result))

    return result(element, types.int64), build


@intrinsic
def floats(_: Any, array: Any) -> Lowering:
    """Return a pointer to the first element of an array."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), build


@intrinsic
def allocate(_: Any, count: Any) -> Lowering:
    """Return room for `count` floats, to be given to `release`. Only an entry may call this."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(cgutils.voidptr_t, [cgutils.intp_t])
        malloc = cgutils.get_or_insert_function(builder.module, kind, "PyMem_RawMalloc")
        memory = builder.call(malloc, [builder.mul(arguments[0], cgutils.intp_t(8))])
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, memory)):
            context.call_conv.return_user_exc(builder, MemoryError, ("no room for the solver",))
        return builder.bitcast(memory, ir.DoubleType().as_pointer())

    return types.CPointer(types.float64)(types.int64), build


@intrinsic
def release(_: Any, memory: Any) -> Lowering:
    """Give back what `allocate` returned."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
        free = cgutils.get_or_insert_function(builder.module, kind, "PyMem_RawFree")
        builder.call(free, [builder.bitcast(arguments[0], cgutils.voidptr_t)])
        return context.get_dummy_value()

    return types.void(memory), build


@intrinsic
def prefetch(_: Any, pointer: Any, index: Any) -> Lowering:
    """Ask for `pointer[index]` in the second-level cache. It need not be a valid address."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        place = builder.bitcast(builder.gep(arguments[0], [arguments[1]]), cgutils.voidptr_t)
        builder.call(function, [place, word(0), word(2), word(1)])
        return context.get_dummy_value()

    return types.void(pointer, types.int64), build


@intrinsic
def claim(_: Any, counter: Any) -> Lowering:
    """Add one to a counter that threads share, and return what it held."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", arguments[0], cgutils.intp_t(1), "monotonic")

    return types.int64(counter), build


@intrinsic
def call(_: Any, function: Any, words: Any) -> Lowering:
    """Call the C function at an address with a tuple of integers. It returns nothing."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = cgutils.unpack_tuple(builder, arguments[1])
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), values)
        return context.get_dummy_value()

    return types.void(types.int64, types.UniTuple(types.int64, len(words))), build
