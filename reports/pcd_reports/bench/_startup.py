"""Workloads for the first call in a new process."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from pcd_reference import ExactPCD, solve_exact

from ._aggregators import TOLERANCES
from ._problems import TAU, unit_problem
from ._record import OURS, Goal
from ._workload import Runner, Settings, Trial, Workload

_CALLS = {
    "solve_qp": "pcd.solve_qp(rows @ rows.T, {tau}).weights @ rows",
    "PCD": "pcd.PCD({tau})(torch.tensor(rows, dtype=torch.float32))",
}
_SCRIPT = """
import json, time, numpy, torch
rows = numpy.array({rows})
start = time.perf_counter()
import pcd
direction = {call}
print(json.dumps([time.perf_counter() - start, direction.tolist()]))
"""


def startup(settings: Settings) -> Iterator[Workload]:
    """`import pcd` and one call, once torch is imported."""
    for cold in (False, True) if settings.cold else (False,):
        for entry in list(_CALLS)[: 1 if settings.tiny else None]:
            yield Workload(
                "startup",
                f"{entry}, {'nothing cached' if cold else 'a later process'}",
                partial(_runners, entry, cold, count=1 if cold else 2 if settings.tiny else 3),
                TOLERANCES["float32"],
                size=3,
                goals=(Goal("seconds", 15.0 if cold else 1.5),),
            )


def _runners(entry: str, cold: bool, count: int) -> list[Runner]:
    problem = unit_problem(3, 6, 6, 0)
    script = _SCRIPT.format(rows=problem.rows.tolist(), call=_CALLS[entry].format(tau=TAU))
    exact = ExactPCD(TAU).step(problem).output if entry == "PCD" else solve_exact(problem).direction

    def error(_: int, answer: Any) -> float:
        return float(np.linalg.norm(answer[1] - exact) / np.linalg.norm(exact))

    call = partial(_in_new_process, cold=cold)
    trial = Trial(call, [script] * count, error, warms_up=not cold, clock=lambda got: got[0])
    return [Runner(OURS, entry, lambda: trial)]


def _in_new_process(script: str, cold: bool) -> Any:
    with TemporaryDirectory() as empty:
        variables = os.environ | ({"NUMBA_CACHE_DIR": empty} if cold else {})
        done = subprocess.run(
            [sys.executable, "-c", script], cwd=empty, env=variables, capture_output=True, text=True
        )
    if done.returncode:
        raise RuntimeError(done.stderr.strip().rpartition("\n")[2])
    return json.loads(done.stdout)
