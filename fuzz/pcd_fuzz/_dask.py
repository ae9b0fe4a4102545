"""The executor that runs jobs on a Dask cluster. Only this module needs the `dask` extra."""

import atexit
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from itertools import islice
from typing import Any, Self, TypeVar
from uuid import uuid4

import cloudpickle

from pcd_testing import Workers
from pcd_testing.core import additions

from ._ledger import CampaignError

_Result = TypeVar("_Result")
_CONNECT_SECONDS = 10
_LOSSES = 3
"""A job is handed out again this many times after the scheduler has given up on it."""

_lock = threading.Lock()
_pool: dict[int, tuple[str, int, Workers]] = {}
"""On a Dask worker: by thread, the run and the count of `forgive` last seen, and the process."""


class Cluster:
    """An `Executor` whose workers may come and go. Use it in a `with` statement."""

    def __init__(self, address: str, timeout: float) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise CampaignError(
                "--scheduler needs Dask, which comes with `pip install 'pcd-harness[dask]'`"
            ) from None
        if not address.strip():
            raise CampaignError("--scheduler must be an address such as tcp://HOST:8786; got none")
        try:
            self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise CampaignError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        self._run, self._forgiven, self._timeout = uuid4().hex, 0, timeout

    def call(self, function: Callable[..., _Result], *args: Any) -> _Result:
        """See `Executor`."""
        return next(self.map(function, [args]))[1]

    def forgive(self) -> None:
        """See `Executor`."""
        self._forgiven += 1

    def map(
        self, function: Callable[..., _Result], jobs: Iterable[tuple[Any, ...]]
    ) -> Iterator[tuple[tuple[Any, ...], _Result]]:
        """See `Executor`."""
        from distributed import KilledWorker, as_completed

        client, waiting = self._client, iter(jobs)
        running: dict[Any, tuple[tuple[Any, ...], int]] = {}
        finished = as_completed(loop=client.loop)

        def submit(args: tuple[Any, ...], losses: int) -> None:
            job = self._run, self._forgiven, self._timeout, additions.dumps((function, *args))
            future = client.submit(_supervise, *job, pure=False)
            running[future] = args, losses
            finished.add(future)

        try:
            while True:
                room = 2 * max(sum(client.nthreads().values()), 1) - len(running)
                for args in islice(waiting, max(room, 0)):
                    submit(args, 0)
                if not running:
                    return
                for future in finished.next_batch():
                    args, losses = running.pop(future)
                    try:
                        yield args, cloudpickle.loads(future.result())
                    except KilledWorker:
                        if losses >= _LOSSES:
                            raise
                        submit(args, losses + 1)
        except (CancelledError, OSError, KilledWorker) as error:
            raise CampaignError(
                f"the cluster was lost ({error!r}). The same command resumes the campaign"
            ) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(Exception), self._client:
            if self._client.status == "running":
                self._client.run(_release, self._run)


def _supervise(run: str, forgiven: int, timeout: float, job: bytes) -> bytes:
    """On a Dask worker. The target runs in a process of its own, as it does locally."""
    thread = threading.get_ident()
    with _lock:
        served, seen, workers = _pool.get(thread, ("", 0, None))
        if workers is None or served != run:
            if workers:
                workers.close()
            workers = Workers(1, timeout)
        elif seen != forgiven:
            workers.forgive()
        _pool[thread] = run, forgiven, workers
    return workers.call(_work, job)


def _work(job: bytes) -> bytes:
    """Only here is the job opened, so that a user's additions never stay in a Dask worker."""
    function, *args = additions.loads(job)
    return bytes(cloudpickle.dumps(function(*args)))


@atexit.register
def _release(run: str | None = None) -> None:
    """On a Dask worker: end the processes of one run, or all."""
    with _lock:
        for thread, (served, _, workers) in list(_pool.items()):
            if run in (None, served):
                del _pool[thread]
                workers.close()
