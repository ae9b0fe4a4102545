"""The step's and the solver's kernels, run as plain Python, since compiling a mutant takes seconds.

Their source stays as it is. What only numba provides, pointers and double-double numbers, is
replaced in their modules. The passes over the rows stay compiled.
"""

import ctypes
import ctypes.util
import math
from collections.abc import Callable
from functools import wraps
from inspect import unwrap
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from pcd import _solve
from pcd._solver import (
    certificates,
    cosines,
    factor,
    feasibility,
    goldfarb_idnani,
    hidden_zero,
    precision,
    qp,
    shortcuts,
    vectors,
)
from pcd._solver import double_double as dd
from pcd._solver.status import Status
from pcd._solver.workspace import Workspace, workspace_length
from pcd._step import average, kernels, run

_fma = ctypes.CDLL(ctypes.util.find_library("m")).fma
_fma.argtypes, _fma.restype = [ctypes.c_double] * 3, ctypes.c_double
_NAN = np.float64("nan")


class _High(float):
    def fma(self, b: float, c: float) -> float:
        return _fma(self, b, c)


def _operator(formula: str, reflected: bool = False) -> Callable[[Any, Any], "DoubleDouble"]:
    def operate(a: Any, b: Any) -> "DoubleDouble":
        a, b = a.parts, b.parts if type(b) is DoubleDouble else (_High(b), 0.0)
        try:
            return DoubleDouble(*(function(b, a) if reflected else function(a, b)))
        except ZeroDivisionError:
            return DoubleDouble(math.nan, math.nan)

    function = getattr(dd, formula)
    return operate


class DoubleDouble:
    """The kernels' type, on the same formulas."""

    __slots__ = ("parts",)
    __array_ufunc__ = None

    def __init__(self, high: float, low: float) -> None:
        self.parts = _High(high), float(low)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)

    def __lt__(self, other: Any) -> bool:
        return (self - other).parts[0] < 0.0

    def __gt__(self, other: Any) -> bool:
        return (other - self).parts[0] < 0.0

    def __ge__(self, other: Any) -> bool:
        return (self - other).parts[0] >= 0.0

    def __le__(self, other: Any) -> bool:
        return (other - self).parts[0] >= 0.0


class _DoubleDoubles(list[DoubleDouble]):
    def __setitem__(self, index: Any, number: Any) -> None:
        wide = number if type(number) is DoubleDouble else DoubleDouble(number, 0.0)
        list.__setitem__(self, index, wide)


def _lay_out(memory: Any, size: int, primary: int) -> Workspace:
    """Return a workspace with a nan wherever the real one is not cleared."""

    def vector(value: float) -> Any:
        if type(memory) is _DoubleDoubles:
            return _DoubleDoubles([DoubleDouble(value, 0.0)] * size)
        return np.full(size, value)

    assert len(memory) >= workspace_length(size)
    matrices = ([vector(value) for _ in range(size)] for value in (0.0, _NAN, _NAN, _NAN))
    used = memoryview(np.full(size + 1, primary))
    rest = (vector(0.0) for _ in range(10))
    return Workspace(size, primary, *matrices, used, used[1:], [size] * size, vector(0.0), *rest)


def _sqrt(number: float) -> float:
    return np.float64(math.sqrt(number)) if number >= 0.0 else _NAN


def _ldexp(number: float, exponent: int) -> float:
    try:
        return np.float64(math.ldexp(number, int(exponent)))
    except OverflowError:
        return np.float64(number * math.inf)


class _Objectives(list[SimpleNamespace]):
    def view(self, _: Any) -> "_Objectives":
        return self


def _on_plain_objectives(kernel: Any) -> Callable[[], Any]:
    """Hand a kernel its objectives as plain objects, whose fields are quicker than a record's."""

    def call(*arguments: Any) -> int:
        records = arguments[7].view(kernels.OBJECTIVE)
        rows = (SimpleNamespace(**dict(zip(kernels.FIELDS, x, strict=True))) for x in records)
        status = kernel(*arguments[:7], objectives := _Objectives(rows), *arguments[8:])
        records[:] = [tuple(vars(row).values()) for row in objectives]
        return status

    return wraps(kernel)(lambda: call)


_STAND_INS = {
    # As in a kernel, nothing raises: a division by zero or an overflow gives an inf or a nan.
    "math": SimpleNamespace(**vars(math) | {"sqrt": _sqrt, "ldexp": _ldexp}),
    "allocate": lambda count: np.full(count, _NAN),
    "release": lambda memory: None,
    "offset": lambda memory, count: memory[count:],
    "data": lambda array: np.lib.stride_tricks.as_strided(array, [array.size], [array.itemsize]),
    "as_matrix": lambda x, stride: list(x.reshape(-1, stride)) if stride else [x] * len(x),
    "as_double_doubles": lambda memory: _DoubleDoubles([None] * (len(memory) // 2)),
    "lay_out": _lay_out,
    "where": lambda condition, a, b: a if condition else b,
    "failing_lanes": lambda condition: not condition,
    "double_double": DoubleDouble,
    "number_like": lambda x, a, b: DoubleDouble(a, b) if type(x) is _DoubleDoubles else a,
    "rounded": lambda x: np.float64(x.parts[0] if type(x) is DoubleDouble else x),
    "remainder": lambda x: x.parts[1] if type(x) is DoubleDouble else 0.0,
}


def install(*tests: ModuleType) -> None:
    """Make `pcd` and these tests run kernels in Python. Nothing can be compiled afterwards."""
    solver = (
        certificates,
        cosines,
        dd,
        factor,
        feasibility,
        goldfarb_idnani,
        hidden_zero,
        precision,
        qp,
        vectors,
    )
    for module in (*solver, shortcuts, average, kernels):
        vars(module).update(_STAND_INS)
    cosines.square_root = lambda x: dd.square_root(x) if type(x) is DoubleDouble else _sqrt(x)
    for name, kernel in list(vars(kernels).items()):
        if name.startswith("weigh_") and hasattr(kernel, "cache_clear"):
            setattr(kernels, name, _on_plain_objectives(unwrap(kernel)))
    run.fused_step = lambda: lambda *_: Status.DECLINED
    for name in ("solve_single", "solve_in_double_double"):
        setattr(_solve, name, _uncompiled(getattr(qp, name)))
    for module in tests:
        if hasattr(module, "evaluate"):
            vars(module).update(_STAND_INS, math=math, evaluate=_uncompiled(module.evaluate))


def _uncompiled(kernel: Any) -> Callable[[], Any]:
    return lambda: unwrap(kernel)
