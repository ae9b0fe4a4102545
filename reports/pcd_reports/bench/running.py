"""The catalogue of workloads, and a run through it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from time import perf_counter

import psutil
import torch

from pcd_testing import environment

from . import _aggregators, _scalarizers, _solvers, _startup, _training
from ._record import OURS, BenchRecord, Measurement
from ._timing import measure
from ._workload import Settings, Workload

__all__ = ["GROUPS", "Settings", "run", "workloads"]

GROUPS: dict[str, Callable[[Settings], Iterator[Workload]]] = {
    "solve": _solvers.single,
    "batch": _solvers.batches,
    "contrast": _solvers.contrast,
    "short": _aggregators.short_rows,
    "long": _aggregators.long_rows,
    "cosmos": _scalarizers.cosmos,
    "training": _training.training,
    "startup": _startup.startup,
}
_SLOWEST = 0.25
"""A solver that takes longer than this many seconds on a problem is given no larger one."""


def workloads(settings: Settings, only: Iterable[str] = ()) -> list[Workload]:
    """Those of the named groups, or of all. An unknown group or device raises ValueError."""
    wanted = list(only) or list(GROUPS)
    if unknown := [name for name in wanted if name not in GROUPS]:
        raise ValueError(f"--only must be one of {', '.join(GROUPS)}; got {unknown[0]!r}")
    if settings.cold and "startup" not in wanted:
        raise ValueError("--cold belongs to the group startup; add --only startup")
    _check_device(settings.device)
    return [one for name, group in GROUPS.items() if name in wanted for one in group(settings)]


def _check_device(device: str) -> None:
    if device == "cpu":
        return
    kind, colon, index = device.partition(":")
    if kind != "cuda" or (colon and not index.isdecimal()):
        raise ValueError(f"--device must be cpu, cuda or cuda:N; got {device!r}")
    if not torch.backends.cuda.is_built():
        raise ValueError(f"--device is {device}, but torch {torch.__version__} has no CUDA support")
    if int(index or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(f"--device is {device}, but torch finds {count} CUDA devices")


def run(
    chosen: Sequence[Workload],
    settings: Settings,
    command: str,
    starting: Callable[[int, str], None] = lambda index, name: None,
) -> BenchRecord:
    """Measure the workloads in order, calling `starting` before each."""
    created, start = datetime.now(UTC).isoformat(timespec="seconds"), perf_counter()
    busy = psutil.cpu_percent(interval=0.3) / 100
    measurements: list[Measurement] = []
    excused: dict[str, str] = {}
    for index, workload in enumerate(chosen):
        starting(index, f"{workload.group}: {workload.name}")
        ladder = workload.group == "solve"
        measurements.append(measure(workload, settings, excused if ladder else {}))
        for result in measurements[-1].results if ladder else ():
            if result.runner != OURS and (result.cut_short or (result.median or 0) > _SLOWEST):
                excused[result.runner] = f"it was over the time budget at {workload.name}"
    hardware = environment() | {"threads": str(torch.get_num_threads())}
    if settings.device != "cpu":
        hardware["gpu"] = torch.cuda.get_device_name(settings.device)
    seconds = perf_counter() - start
    return BenchRecord(command, created, seconds, settings.tiny, busy, hardware, measurements)
