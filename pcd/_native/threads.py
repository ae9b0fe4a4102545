"""Running a job on several threads.

A job is cut into chunks by its size alone, and threads claim chunks until none is left, so no
result depends on how many threads ran.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from pcd._compat.openmp import find_parallel
from pcd._native.compiling import build, inlined
from pcd._native.pointers import Lowering, Pointer, address, emit, offset, on_stack, pointer_to

_NEXT_CHUNK, _NEXT_THREAD, _CHUNKS, _JOB, _MODE = range(5)
_FENV_T = (0,) * 8  # Room for C's floating-point environment on any system.
_fegetenv = types.ExternalFunction("fegetenv", types.int32(types.int64))
_fesetenv = types.ExternalFunction("fesetenv", types.int32(types.int64))
_parallel = types.ExternalFunction("pcd_parallel", types.void(*[types.int64] * 4))
_PARALLEL = find_parallel()
binding.add_symbol("pcd_parallel", _PARALLEL or 1)  # The linker wants one even if it goes unused.
_threaded = bool(_PARALLEL)


def thread_count() -> int:
    """Return how many threads a kernel may use."""
    return torch.get_num_threads() if _threaded else 1


def _note_fork() -> None:
    global _threaded
    _threaded = False  # OpenMP's threads do not survive a fork.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


@intrinsic
def _claim(_: Any, counter: Any) -> Lowering:
    """Add one to a counter that threads share, and return what it held."""
    one = ir.IntType(64)(1)
    return emit(types.int64(counter), lambda b, at: b.atomic_rmw("add", at, one, "monotonic"))


@intrinsic
def _call(_: Any, function: Any, word: Any) -> Lowering:
    """Call the C function at an address with one integer."""
    kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64)]).as_pointer()
    signature = types.void(types.int64, types.int64)
    return emit(signature, lambda b, at, value: b.call(b.inttoptr(at, kind), [value]))


@inlined
def run_job(work: int, job: Any, chunks: int, threads: int) -> None:
    """Run the `worker` at the address `work` on a job, which is a named tuple of integers."""
    if min(threads, chunks) > 1:
        mode = on_stack(_FENV_T)
        _fegetenv(mode)
        # A team of another size than torch's would make OpenMP stop and start its threads.
        _parallel(work, on_stack((0, 0, chunks, on_stack(job), mode)), threads, 0)
    else:
        _call(work, on_stack((0, 0, chunks, on_stack(job), 0)))


@functools.cache
def worker(work: Callable[[int, Pointer, int, int], None], element: Any) -> Any:
    """Compile `work(job's address, element, thread, chunk)` for `run_job`, at `.address`.

    `element` reaches it as a pointer of that type, which tells it the dtype of the data.
    """
    return build(numba.cfunc, _take_chunks, types.void(types.CPointer(element)), _work=work)


_work: Any = None


def _take_chunks(element: Pointer) -> None:
    team, own_mode = pointer_to(np.int64, address(element)), on_stack(_FENV_T)
    if team[_MODE]:  # A pool's thread may flush subnormals, though the caller does not.
        _fegetenv(own_mode)
        _fesetenv(team[_MODE])
    thread, chunk = _claim(offset(team, _NEXT_THREAD)), _claim(offset(team, _NEXT_CHUNK))
    while chunk < team[_CHUNKS]:
        _work(team[_JOB], element, thread, chunk)
        chunk = _claim(offset(team, _NEXT_CHUNK))
    if team[_MODE]:
        _fesetenv(own_mode)
