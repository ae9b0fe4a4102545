"""torch's own OpenMP threads. Without them, kernels run on the calling thread, to the same bits.

Those threads spin for a while after each torch operation, so a second pool would compete with them
for the cores.
"""

import ctypes

import torch

from pcd._compat import PUBLIC_ONLY


def find_parallel() -> int:
    """Return the address of `GOMP_parallel` in the library that torch links, or 0."""
    try:
        function = None if PUBLIC_ONLY else ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (AttributeError, OSError):
        function = None
    return ctypes.cast(function or 0, ctypes.c_void_p).value or 0
