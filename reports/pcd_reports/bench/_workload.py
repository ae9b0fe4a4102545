"""What a benchmark is made of: workloads, the runners that compete on them, and their goals."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch

from ._record import Goal


class NotRun(Exception):
    """A runner or a whole workload cannot run here. The message says why."""


class OverBudget(Exception):
    """A call was given up, so the time that it took is a lower bound."""


@dataclass(frozen=True)
class Settings:
    """What a run is asked for."""

    device: str = "cpu"
    tiny: bool = False
    cold: bool = False

    def synchronize(self) -> None:
        """Wait for the work that is queued on the device."""
        if self.device != "cpu":
            torch.cuda.synchronize(self.device)


@dataclass(frozen=True)
class Trial:
    """A call that is ready to be timed, with one ready-made input for each problem."""

    call: Callable[[Any], Any]
    inputs: Sequence[Any]
    error: Callable[[int, Any], float] | None = None
    """The error of the answer to input i, when a fresh trial is fed its inputs in order. A floor,
    which computes no answer, has none."""
    warms_up: bool = True
    """The first call may compile or load something, so its time must not count."""
    clock: Callable[[Any], float] | None = None
    """Reads the seconds from the answer of a call that times itself."""


@dataclass(frozen=True)
class Runner:
    """One way of doing the work. Of those that share a name, the best is reported."""

    name: str
    variant: str
    prepare: Callable[[], Trial]


@dataclass(frozen=True)
class Workload:
    """Problems of one shape. Nothing is allocated until `runners` is called."""

    group: str
    name: str
    runners: Callable[[], list[Runner]]
    tolerance: float
    """The largest error of an answer that counts as right."""
    size: int
    series: str = ""
    """The workloads of a series differ only in `size`, which grows."""
    goals: tuple[Goal, ...] = ()
    threads: int | None = None
    """For torch and our kernels. None leaves torch's default."""
    device: str = "cpu"
    memory: bool = False
    """Whether to measure the peak memory of a call."""
    patience: float = 1.0
    """A factor on the time that each runner is given."""

    @contextmanager
    def threading(self) -> Iterator[int]:
        """Run with this workload's number of threads."""
        before = torch.get_num_threads()
        torch.set_num_threads(self.threads or before)
        try:
            yield self.threads or before
        finally:
            torch.set_num_threads(before)


def peer(module: str) -> ModuleType:
    """Import a peer, or raise `NotRun`."""
    try:
        return importlib.import_module(module)
    except ImportError:
        name = module.partition(".")[0]
        raise NotRun(f"{name} is not installed; it comes with pcd-harness[peers]") from None
