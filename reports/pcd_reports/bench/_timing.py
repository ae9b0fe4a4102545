"""Check each runner's answers, then time the right ones in interleaved rounds."""

import gc
import math
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from ._memory import peak_memory
from ._record import OURS, Measurement, Result
from ._workload import NotRun, OverBudget, Runner, Settings, Trial, Workload


class Pace(NamedTuple):
    """How much time a runner gets on a workload."""

    rounds: int
    sample: float
    """Calls are repeated to make a sample last this many seconds."""
    budget: float
    """Seconds for checking its answers, and as many again for timing."""


FULL, TINY = Pace(21, 0.008, 0.6), Pace(3, 0.0005, 0.02)
_FEWEST_ROUNDS = 3


@dataclass
class Check:
    """What feeding a fresh trial its inputs in order showed."""

    right: list[Any] = field(default_factory=list)
    """The inputs that were answered correctly."""
    seconds: list[float] = field(default_factory=list)
    """What those took, less a first call that warmed up."""
    errors: list[float] = field(default_factory=list)
    note: str = ""
    cut_at: float | None = None


def check(trial: Trial, tolerance: float, settings: Settings, budget: float = math.inf) -> Check:
    """Judge one answer after another, until the calls have used up the budget."""
    found, spent = Check(), 0.0
    for index, given in enumerate(trial.inputs):
        start = perf_counter()
        try:
            answer = trial.call(given)
            settings.synchronize()
        except OverBudget as error:
            found.note, found.cut_at = str(error), perf_counter() - start
            break
        except Exception as error:
            found.note = f"raised {type(error).__name__}: {error}".splitlines()[0][:200]
            found.errors.append(math.inf)
            continue
        seconds = trial.clock(answer) if trial.clock else perf_counter() - start
        counts = bool(index) or not trial.warms_up
        if trial.error:
            found.errors.append(float(trial.error(index, answer)))
        if not trial.error or found.errors[-1] <= tolerance:
            found.right.append(given)
            if counts:
                found.seconds.append(seconds)
        del answer
        if (spent := spent + seconds * counts) > budget:
            break
    return found


class _Entrant:
    """A runner that has been checked, and its samples."""

    def __init__(self, runner: Runner, workload: Workload, settings: Settings, pace: Pace) -> None:
        self.runner, self.trial, self.settings = runner, runner.prepare(), settings
        budget = math.inf if runner.name == OURS else pace.budget
        self.check = check(self.trial, workload.tolerance, settings, budget)
        self.samples: list[float] = []
        self.rounds, self.calls = 0, 1
        self._inputs: Iterator[Any] = cycle(self.check.right)
        if self.check.right and self.check.cut_at is None:
            self._plan(pace)

    def _plan(self, pace: Pace) -> None:
        known = self.check.seconds or [self.sample()]
        each = statistics.fmean(known)
        if self.trial.clock or each > pace.budget:
            self.samples = known
            return
        for _ in range(2):  # These samples warm it up, too.
            if each < pace.sample:
                self._fit(pace.sample / each)
                each = self.sample()
        self.rounds = min(pace.rounds, max(_FEWEST_ROUNDS, int(pace.budget / each / self.calls)))

    def _fit(self, calls: float) -> None:
        """Make samples of about so many calls, in whole cycles of the problems if one fits."""
        count = len(self.check.right)
        self.calls = round(calls / count) * count or math.ceil(calls)

    def sample(self) -> float:
        """Seconds for one call, averaged over the next few inputs."""
        call, inputs = self.trial.call, list(islice(self._inputs, self.calls))
        if self.trial.clock:
            return self.trial.clock(call(inputs[0]))
        self.settings.synchronize()
        start = perf_counter()
        for given in inputs:
            call(given)
        self.settings.synchronize()
        return (perf_counter() - start) / len(inputs)

    def result(self) -> Result:
        """Its figures so far."""
        found, errors = self.check, self.check.errors
        result = Result(
            self.runner.name,
            self.runner.variant,
            found.note,
            checked=len(errors),
            correct=len(found.right) if errors else 0,
            error=max(errors) if errors and all(map(math.isfinite, errors)) else None,
        )
        if found.cut_at is not None:
            # Those that finished count, or one hard problem would stand for them all.
            least = statistics.median([*found.seconds, found.cut_at])
            return replace(result, median=least, samples=len(found.seconds) + 1, cut_short=True)
        if not self.samples:
            return result
        low, median, high = np.quantile(self.samples, [0.25, 0.5, 0.75]).tolist()
        result = replace(result, samples=len(self.samples), median=median)
        return replace(result, lower_quartile=low, upper_quartile=high)

    def memory(self, device: str) -> int | None:
        """The least of a few peaks: the allocator's luck only ever adds to one."""
        peaks = [peak_memory(lambda: self.trial.call(next(self._inputs)), device) for _ in range(3)]
        return min((peak for peak in peaks if peak is not None), default=None)


def measure(workload: Workload, settings: Settings, excused: Mapping[str, str]) -> Measurement:
    """Run a workload, without the runners for which `excused` holds a reason."""
    pace = TINY if settings.tiny else FULL
    pace = pace._replace(budget=pace.budget * workload.patience)
    with workload.threading() as threads:
        try:
            results = _race(workload, settings, pace, excused)
        except NotRun as reason:
            results = [Result(OURS, note=str(reason))]
    return Measurement(
        *(workload.group, workload.name, workload.series, workload.size, workload.device),
        *(threads, workload.tolerance, list(workload.goals), results),
    )


def _race(
    workload: Workload, settings: Settings, pace: Pace, excused: Mapping[str, str]
) -> list[Result]:
    runners, entrants, absent = workload.runners(), [], dict(excused)
    for runner in runners:
        try:
            if runner.name not in excused:
                entrants.append(_Entrant(runner, workload, settings, pace))
        except NotRun as reason:
            absent[runner.name] = str(reason)
    _interleave(entrants, pace.rounds)

    results = []
    for name in dict.fromkeys(runner.name for runner in runners):
        variants = [one for one in entrants if one.runner.name == name]
        if not variants:
            results.append(Result(name, note=absent[name]))
            continue
        best = min(variants, key=lambda one: _rank(one.result()))
        memory = best.memory(workload.device) if workload.memory and best.samples else None
        results.append(replace(best.result(), memory=memory))
    return results


def _interleave(entrants: list[_Entrant], rounds: int) -> None:
    """Each round starts with another runner. One with fewer turns has them evenly spaced."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        for turn in range(rounds):
            first = turn % max(1, len(entrants))
            for one in entrants[first:] + entrants[:first]:
                if (turn + 1) * one.rounds // rounds > turn * one.rounds // rounds:
                    one.samples.append(one.sample())
    finally:
        if collecting:
            gc.enable()


def _rank(result: Result) -> tuple[float, float]:
    """The most often right comes first, and then the fastest."""
    return 1 - result.correct / max(1, result.checked), result.median or math.inf
