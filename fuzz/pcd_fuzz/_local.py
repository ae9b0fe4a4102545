"""Chunks on this machine's processes."""

from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from queue import SimpleQueue

from pcd_testing import Tally, Workers

from ._chunk import Campaign


def run_chunk_in(workers: Workers, campaign: Campaign, span: range) -> Tally:
    """Run a chunk, with nothing held against a target from the worker's earlier chunks."""
    workers.forgive()
    return workers.call(campaign.run, span)


def run_locally(
    campaign: Campaign, spans: Iterable[range], pool: Sequence[Workers]
) -> Generator[tuple[range, Tally], None, None]:
    """Each chunk with its tally, as they finish. Every member of the pool runs one at a time."""
    idle: SimpleQueue[Workers] = SimpleQueue()
    for workers in pool:
        idle.put(workers)

    def run(span: range) -> Tally:
        workers = idle.get()
        try:
            return run_chunk_in(workers, campaign, span)
        finally:
            idle.put(workers)

    waiting, threads = iter(spans), ThreadPoolExecutor(len(pool))
    running: dict[Future[Tally], range] = {}
    try:
        while True:
            # One more than can run, so that no worker waits while a result is being stored.
            for span in islice(waiting, len(pool) + 1 - len(running)):
                running[threads.submit(run, span)] = span
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
