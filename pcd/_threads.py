"""The threads that kernels run on: torch's own, where it uses OpenMP.

Those threads spin for a while after each torch operation, so a second pool would compete with them
for the cores.
"""

import ctypes
import os
import threading
from typing import Any

import torch

_WORKER = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@ctypes.CFUNCTYPE(None, _WORKER, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)  # type: ignore[untyped-decorator]
def launch_python_threads(work: "ctypes._CFunctionType", job: int, count: int, _flags: int) -> None:
    """Stand in for `GOMP_parallel`. The caller's own share finishes whatever the others leave."""
    started = []
    try:
        for _ in range(count - 1):
            thread = threading.Thread(target=work, args=(job,))
            thread.start()
            started.append(thread)
    finally:
        work(job)
        for thread in started:
            _join(thread)


def _join(thread: threading.Thread) -> None:
    # The job's memory is freed on return, so not even Ctrl-C may end the wait.
    try:
        thread.join()
    except KeyboardInterrupt:
        _join(thread)


def _find_launcher() -> int:
    function: Any
    try:
        function = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (AttributeError, OSError):
        function = launch_python_threads
    return int(ctypes.cast(function, ctypes.c_void_p).value or 0)


LAUNCHER = _find_launcher()
_forked = False


def thread_count() -> int:
    """Return how many threads a kernel may use. OpenMP's threads do not survive a fork."""
    return 1 if _forked else torch.get_num_threads()


def _note_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
