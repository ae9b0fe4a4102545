"""The passes over rows in the CPU's memory, by the compiled kernels."""

import ctypes
import functools
import mmap
import platform
from array import array
from collections.abc import Sequence

import numba
import numpy as np
import torch
from numpy.typing import NDArray

from pcd._arguments import Floats
from pcd._kernels.blocks import BLOCK
from pcd._kernels.combining_pass import combining_worker, twofold_combining_worker
from pcd._kernels.gramian_pass import gramian_worker, twofold_gramian_worker
from pcd._kernels.jit import worker
from pcd._kernels.lanes import BFLOAT16, CPU_FEATURES, FLOAT16
from pcd._kernels.passes import run_pass
from pcd._piece import Piece
from pcd._threads import LAUNCHER, thread_count

#: The dtypes that the kernels read, with the type that stands for each.
ELEMENTS = {torch.float64: numba.float64, torch.float32: numba.float32, torch.bfloat16: BFLOAT16}
# Without instructions for float16, LLVM calls conversion routines that numba does not link.
if "+f16c" in CPU_FEATURES or platform.machine() in ("arm64", "aarch64"):
    ELEMENTS[torch.float16] = FLOAT16

_ZEROS = np.zeros(BLOCK)
_NO_WEIGHTS = np.empty(0)
_HUGE_PAGE = 2**21


@functools.cache
def _address_of(work: object, dtype: torch.dtype) -> int:
    return int(worker(work, ELEMENTS[dtype]).address)


@functools.cache
def machine_for(dtype: torch.dtype) -> NDArray[np.int64]:
    """Return the addresses and sizes that the kernels need for one dtype."""
    workers = [_address_of(work, dtype) for work in (gramian_worker, combining_worker)]
    return np.array([LAUNCHER, _ZEROS.ctypes.data, dtype.itemsize, *workers], np.int64)


@functools.cache
def _madvise() -> "ctypes._NamedFuncPointer":
    function = ctypes.CDLL(None).madvise
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    return function


def ask_for_huge_pages(fresh: torch.Tensor) -> None:
    """Advise Linux to back a large, unwritten CPU tensor with huge pages, as NumPy does.

    Faulting in 4 kB pages takes longer than both passes over the Jacobian.
    """
    start = -(-fresh.data_ptr() // _HUGE_PAGE) * _HUGE_PAGE
    length = (fresh.data_ptr() + fresh.nbytes - start) // _HUGE_PAGE * _HUGE_PAGE
    if length > 0 and hasattr(mmap, "MADV_HUGEPAGE"):
        _madvise()(start, length, mmap.MADV_HUGEPAGE)


class CompiledPasses:
    """The `Passes` over CPU pieces of one dtype."""

    def __init__(self, size: int, pieces: Sequence[Piece]) -> None:
        self._size = size
        self._dtype = pieces[0].output.dtype
        self._pieces = pieces  # The table holds only their addresses.
        words: list[int] = []
        for parts, output, stride in pieces:
            words += (output.numel(), stride, output.data_ptr())
            for part in parts:
                words.append(0 if part is None else part.data_ptr())
        self.table = np.ndarray((len(pieces), 3 + size), np.int64, array("q", words))
        self.machine = machine_for(self._dtype)

    def gramian(self, factors: Floats, twofold: bool) -> Floats:
        work = twofold_gramian_worker if twofold else gramian_worker
        sums = self._run(work, factors, _NO_WEIGHTS, self._size**2)
        return sums.reshape(2, self._size, self._size)

    def combine(self, factors: Floats, weights: Floats, twofold: bool) -> float:
        work = twofold_combining_worker if twofold else combining_worker
        return float(self._run(work, factors, weights, 1)[0, 0])

    def _run(self, work: object, factors: Floats, weights: Floats, count: int) -> Floats:
        sums, function = np.zeros((2, count)), _address_of(work, self._dtype)
        run_pass()(self.table, function, thread_count(), self.machine, factors, weights, sums)
        return sums
