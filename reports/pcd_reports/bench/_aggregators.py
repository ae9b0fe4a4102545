"""Workloads for `PCD` on a Jacobian: short rows, where overhead rules, and long ones."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import psutil
import torch
from torch import Tensor

import pcd

from ._problems import TAU, Referee, jacobian, shape_name
from ._record import OURS, Goal
from ._workload import NotRun, Runner, Settings, Trial, Workload, peer

TOLERANCES = {"float32": 1e-3, "float16": 1e-2, "bfloat16": 5e-2}
"""Wide enough for a Gramian summed in the input's dtype, and far below what a dropped constraint
costs. The error itself is reported beside the time."""

# Rows, columns, dtype, and how many times faster than torchjd ours must be.
Shape = tuple[int, int, str, float | None]
_SHORT: list[Shape] = [
    (2, 10**3, "float32", 12),
    (5, 10**3, "float32", 25),
    (20, 10**3, "float32", None),
    (20, 100, "float32", 60),
]
_LONG: list[Shape] = [
    (3, 10**5, "float32", 3),
    (3, 10**6, "float32", None),
    (3, 10**7, "float32", 1.5),
    (3, 10**8, "float32", None),
    (2, 10**7, "float32", 1.5),
    (20, 10**5, "float32", None),
    (20, 10**6, "float32", 1),
    (3, 10**7, "float16", None),
    (3, 10**7, "bfloat16", None),
]
_TINY_LONG: list[Shape] = [(3, 10**4, "float32", None), (3, 10**5, "float32", 3)]


def short_rows(settings: Settings) -> Iterator[Workload]:
    """Jacobians that fit the first caches."""
    for m, n, dtype, speedup in _SHORT[:2] if settings.tiny else _SHORT:
        runners = partial(_runners, m, n, dtype, settings, count=4 if settings.tiny else 16)
        yield Workload(
            *("short", f"{shape_name((m, n))}, {dtype}", runners, TOLERANCES[dtype]),
            size=m,
            series=f"n = {shape_name([n])}",
            goals=_goals(speedup),
            device=settings.device,
        )


def long_rows(settings: Settings) -> Iterator[Workload]:
    """Jacobians whose time goes into reading them."""
    for m, n, dtype, speedup in _TINY_LONG if settings.tiny else _LONG:
        count = 4 if m * n < 10**7 else 1
        runners = partial(_runners, m, n, dtype, settings, count=count, limit=True)
        yield Workload(
            *("long", f"{shape_name((m, n))}, {dtype}", runners, TOLERANCES[dtype]),
            size=n,
            series=f"m = {m}, {dtype}",
            goals=_goals(speedup),
            device=settings.device,
            memory=True,
        )


def _goals(speedup: float | None) -> tuple[Goal, ...]:
    return (Goal("speedup", speedup, "torchjd"),) if speedup else ()


def _runners(
    m: int, n: int, dtype: str, settings: Settings, *, count: int, limit: bool = False
) -> list[Runner]:
    device = settings.device
    needed = 3 * 4 * m * n * count  # The Jacobians, with room for outputs and a runner's copy.
    cpu = device == "cpu"
    if needed > (psutil.virtual_memory().available if cpu else torch.cuda.mem_get_info(device)[0]):
        raise NotRun(f"it needs {needed / 1e9:.1f} GB of free memory")
    jacobians = [jacobian(m, n, getattr(torch, dtype), device, seed) for seed in range(count)]
    referee = Referee()

    def trial(aggregator: Any) -> Trial:
        return Trial(aggregator(TAU), jacobians, lambda i, got: referee.error(i, jacobians[i], got))

    runners = [
        Runner(OURS, "PCD", lambda: trial(pcd.PCD)),
        Runner("torchjd", "PCD", lambda: trial(peer("torchjd.aggregation").PCD)),
    ]
    if limit:
        runners += [
            Runner("limit", "two sums and a fill", partial(_limit, jacobians, torch.sum)),
            Runner("limit", "two dots and a fill", partial(_limit, jacobians, lambda x: x.dot(x))),
        ]
    return runners


def _limit(jacobians: list[Tensor], read: Callable[[Tensor], Tensor]) -> Trial:
    """Read the bytes twice, as float32 whatever they hold, and write an output that exists."""
    output = torch.empty_like(jacobians[0][0])

    def call(entries: Tensor) -> None:
        read(entries)
        read(entries)
        output.fill_(1.0)

    return Trial(call, [rows.flatten().view(torch.float32) for rows in jacobians])
