"""The same chunks on a Dask cluster. Only this module needs the `dask` extra."""

import atexit
import threading
from collections.abc import Generator, Iterable
from contextlib import suppress
from itertools import islice
from typing import Any
from uuid import uuid4

from pcd_testing import Tally, Workers

from ._chunk import Campaign
from ._identity import code
from ._ledger import CampaignError
from ._local import run_chunk_in

_CONNECT_SECONDS = 10
_LOSSES = 3
"""A chunk is handed out again this many times after the scheduler has given up on it."""

_lock = threading.Lock()
_pool: dict[int, tuple[str, Workers]] = {}
"""On a Dask worker: for each of its threads, the run that it last served and its process."""


def connect(address: str) -> Any:
    """A client of the scheduler, for a `with` statement."""
    try:
        from distributed import Client
    except ImportError:
        raise CampaignError(
            "--scheduler needs Dask, which comes with `pip install 'pcd-harness[dask]'`"
        ) from None
    if not address.strip():
        raise CampaignError("--scheduler must be an address such as tcp://HOST:8786; got none")
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise CampaignError(f"cannot reach a Dask scheduler at {address}: {error}") from None


def run_on_cluster(
    campaign: Campaign, spans: Iterable[range], client: Any, digests: dict[str, str], timeout: float
) -> Generator[tuple[range, Tally], None, None]:
    """Each chunk with its tally, as they finish. Workers may come and go meanwhile."""
    from concurrent.futures import CancelledError

    from distributed import KilledWorker, as_completed

    run, waiting = uuid4().hex, iter(spans)
    running: dict[Any, tuple[range, int]] = {}
    finished = as_completed(loop=client.loop)

    def submit(span: range, losses: int) -> None:
        job = run, campaign, span, digests, timeout
        future = client.submit(_run_chunk, *job, pure=False)
        running[future] = span, losses
        finished.add(future)

    try:
        while True:
            room = 2 * max(sum(client.nthreads().values()), 1) - len(running)
            for span in islice(waiting, max(room, 0)):
                submit(span, 0)
            if not running:
                return
            for future in finished.next_batch():
                span, losses = running.pop(future)
                try:
                    tally = future.result()
                except KilledWorker:
                    if losses >= _LOSSES:
                        raise
                    submit(span, losses + 1)
                else:
                    yield span, tally
    except (CancelledError, OSError, KilledWorker) as error:
        raise CampaignError(
            f"the cluster was lost ({error!r}). The same command resumes the campaign"
        ) from None
    finally:
        with suppress(Exception):
            if client.status == "running":
                client.cancel(list(running))
                client.run(_release, run)


def _run_chunk(
    run: str, campaign: Campaign, span: range, digests: dict[str, str], timeout: float
) -> Tally:
    """On a Dask worker. The target runs in a process of its own, as it does locally."""
    thread = threading.get_ident()
    with _lock:
        served, workers = _pool.get(thread, ("", None))
        if workers is None or served != run:
            if workers:
                workers.close()
            workers = Workers(1, timeout)
            _pool[thread] = run, workers
    for name, digest in workers.call(code, campaign.plan.targets).items():
        if digest != digests[name]:
            raise CampaignError(f"the code of {name} on a Dask worker differs from the code here")
    return run_chunk_in(workers, campaign, span)


@atexit.register
def _release(run: str | None = None) -> None:
    """On a Dask worker: end the processes of one run, or all."""
    with _lock:
        for thread, (served, workers) in list(_pool.items()):
            if run in (None, served):
                del _pool[thread]
                workers.close()
