"""How kernels are compiled: lazily, once, and cached on disk wherever there is a writable place."""

import contextlib
import functools
import hashlib
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import numba
from llvmlite import binding

from pcd._compat import PUBLIC_ONLY
from pcd._compat.compiler import define, kernel_options, unchecked

Function = TypeVar("Function", bound=Callable[..., Any])

#: What numba compiles for, in LLVM's words.
CPU_FEATURES: str = numba.config.CPU_FEATURES
if CPU_FEATURES is None:
    CPU_FEATURES = binding.get_host_cpu_features().flatten()
_SOURCES = ("_backends/cpu/*", "_compat/compiler", "_native/*", "_solver/*", "_step/*")


def inner(function: Function) -> Function:
    """Let kernels call a function. It is compiled for the types that they pass."""
    define(function, lambda *_: function, inline=False)
    return function


def inlined(function: Function) -> Function:
    """Like `inner`, for a function whose arguments or results must stay in registers."""
    define(function, lambda *_: function, inline=True)
    return function


def entry(signature: Any) -> Callable[[Callable[..., Any]], Callable[[], Any]]:
    """Turn a function into a getter of its compiled form, for Python to call without the GIL.

    That form trusts its caller for the arguments' types.
    """

    def decorate(function: Callable[..., Any]) -> Callable[[], Any]:
        @functools.cache
        @functools.wraps(function)
        def compiled() -> Any:
            kernel = build(functools.partial(numba.njit, nogil=True), function, signature)
            return unchecked(kernel, signature)

        return compiled

    return decorate


def given(dimensions: int, element: Any = numba.float64) -> Any:
    """Return the type of a contiguous array that a kernel only reads."""
    return numba.types.Array(element, dimensions, "C", readonly=True)


def build(compiler: Any, function: Any, signature: Any, **callees: Any) -> Any:
    """Compile a function, with `callees` in place of its globals of those names, or load it.

    numba's cache watches only the function's own file, and processes that race can cross the
    entries of one name. So each source, signature and processor gets a name to itself. numba also
    runs whatever the files hold, so they are dropped unless they match a checksum.
    """
    named = FunctionType(function.__code__, function.__globals__ | callees)
    variant = _environment(), str(signature), [callee.__name__ for callee in callees.values()]
    name = named.__qualname__ = f"{function.__name__}_{_digest([repr(variant).encode()])}"

    def checksum() -> str:
        return _digest(path.read_bytes() for path in sorted(folder.glob(f"*{name}*.nb[ic]")))

    try:
        folder = Path(numba.njit(cache=True)(named).stats.cache_path)
        seal, sealed = folder / f"{name}.sha256", None
        with contextlib.suppress(FileNotFoundError):
            sealed = seal.read_bytes() == checksum().encode()
        for path in () if sealed else folder.glob(f"*{name}*.nb[ic]"):
            path.unlink(missing_ok=True)
        compiled = compiler(signature, cache=True, **kernel_options())(named)
    except (RuntimeError, OSError):  # No place to cache in: neither the install nor the home.
        return compiler(signature, **kernel_options())(named)
    with contextlib.suppress(OSError):
        if not sealed or seal.read_text() != checksum():
            seal.write_text(checksum())
    return compiled


def _digest(contents: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]


@functools.cache
def _environment() -> tuple[object, ...]:
    package = Path(__file__).parents[1]
    paths = (path for pattern in _SOURCES for path in sorted(package.glob(f"{pattern}.py")))
    processor = numba.config.CPU_NAME or binding.get_host_cpu_name(), CPU_FEATURES
    versions = sys.version, numba.__version__, PUBLIC_ONLY
    return _digest(path.read_bytes() for path in paths), processor, versions
