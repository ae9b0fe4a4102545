"""Running a worker on several threads.

A job is a row of integers that starts with the words below. Its work is cut into chunks by its size
alone, and threads claim chunks until none is left, so no result depends on how many threads ran.
"""

from pcd._kernels.memory import Pointer, address, call
from pcd._kernels.subroutines import inlined

NEXT_CHUNK, NEXT_THREAD, CHUNKS, TEAM_WORDS = range(4)


@inlined
def run_job(job: Pointer, work: int, chunks: int, launcher: int, threads: int) -> None:
    """Run the worker at the address `work`. `launcher` has the signature of `GOMP_parallel`."""
    job[NEXT_CHUNK] = job[NEXT_THREAD] = 0
    job[CHUNKS] = chunks
    if min(threads, chunks) > 1:
        # A team of another size than torch's would make OpenMP stop and start its threads.
        call(launcher, (work, address(job), threads, 0))
    else:
        call(work, (address(job),))
