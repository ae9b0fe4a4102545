"""How kernels are compiled: lazily, once, and cached on disk wherever there is a writable place."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import numba


def entry(signature: Any) -> Callable[[Callable[..., Any]], Callable[[], Any]]:
    """Turn a function into a getter of its compiled form, for Python to call without the GIL.

    That form checks its arguments' types. Its `unchecked` attribute trusts them, and is quicker.
    """

    def decorate(function: Callable[..., Any]) -> Callable[[], Any]:
        @functools.cache
        def compiled() -> Any:
            kernel = _compile(numba.njit, function, signature, nogil=True)
            kernel.unchecked = kernel.get_overload(signature)
            return kernel

        return compiled

    return decorate


@functools.cache
def worker(function: Callable[..., None], element: Any) -> Any:
    """Compile a thread's work as a C function, whose `.address` takes a pointer to a job.

    The pointer is typed as one to `element`, which tells the worker the dtype of the data.
    """
    return _compile(numba.cfunc, function, numba.void(numba.types.CPointer(element)))


def _compile(compiler: Any, function: Any, signature: Any, **options: Any) -> Any:
    # numba's cache watches only the file that holds the function, and would outlive a change to
    # a step in another file. It names its files after the function, so the name carries a digest.
    named = FunctionType(function.__code__, function.__globals__)
    named.__qualname__ = f"{function.__name__}_{_source_digest()}"
    options.update(error_model="numpy", _nrt=False)  # Nothing here counts references.
    try:
        return compiler(signature, cache=True, **options)(named)
    except (RuntimeError, OSError):  # No place to cache in: neither the install nor the home.
        return compiler(signature, **options)(named)


@functools.cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
