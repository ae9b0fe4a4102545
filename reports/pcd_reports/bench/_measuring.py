"""Check each entrant's answers, then time the right ones in interleaved rounds."""

import gc
import math
import statistics
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch

from pcd_testing import TargetError, Workers

from ._memory import peak_memory
from ._record import OURS, Measurement, Timing
from ._rehearsal import LONGEST, Rehearsal, rehearse
from ._workload import Entrant, NotRun, OverBudget, Workload


class Pace(NamedTuple):
    """How much time an entrant gets on a workload."""

    rounds: int
    sample: float
    """Calls are repeated to make a sample last this many seconds."""
    budget: float
    """Seconds for checking its answers, and as many again for timing."""


FULL, TINY = Pace(21, 0.008, 0.6), Pace(3, 0.0005, 0.02)
_FEWEST_ROUNDS = 3


def _timed(work: Callable[[], Any], device: str) -> tuple[float, Any]:
    """Return the seconds that the work took, by events on a GPU's stream, and its answer."""
    if not device.startswith("cuda"):
        start, answer = perf_counter(), work()
        return perf_counter() - start, answer
    begin, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda.synchronize(device)
    begin.record(torch.cuda.current_stream(device))
    answer = work()
    end.record(torch.cuda.current_stream(device))
    torch.cuda.synchronize(device)
    return begin.elapsed_time(end) / 1000, answer


class Sampler:
    """An entrant whose answers have been checked, and the times of those that were right."""

    def __init__(
        self,
        entrant: Entrant,
        problems: Any,
        workload: Workload,
        pace: Pace,
        workers: Workers | None = None,
    ) -> None:
        self.entrant, self._device = entrant, workload.device
        self.right: list[Any] = []
        self.errors: list[float] = []
        self.samples: list[float] = []
        self.note, self.cut_short = "", False
        self.rounds, self._calls = 0, 1
        try:
            with entrant.target.running():
                self._start(problems, workload, pace, workers)
        except (NotRun, TargetError) as reason:
            self.note = str(reason)
        except (Exception, SystemExit) as error:
            self.fail(error)

    def _start(
        self, problems: Any, workload: Workload, pace: Pace, workers: Workers | None
    ) -> None:
        entrant = self.entrant
        self.timed = entrant.prepare(entrant.target.load(), problems)
        budget = math.inf if entrant.target.name == OURS else pace.budget
        rehearsal = Rehearsal(len(self.timed.inputs))
        if workers and entrant.guarded:
            label = f"{entrant.target.name} {entrant.variant} {workload.group} {workload.name}"
            workers.forgive()
            rehearsal = workers.call(rehearse, label, entrant, problems, budget)
        self._check(rehearsal.answered, workload.tolerance, budget)
        if rehearsal.crashed:
            raise RuntimeError(f"it {rehearsal.stopped}")
        if rehearsal.stopped:
            self._cut(LONGEST, f"stopped: it {rehearsal.stopped}")
        self._inputs = cycle(self.right)
        if self.right and not self.cut_short:
            self._plan(pace)

    def _cut(self, seconds: float, reason: str) -> None:
        """The calls that finished count too, or one hard problem would stand for them all."""
        self.samples.append(seconds)
        self.note, self.cut_short = reason, True

    def _check(self, count: int, tolerance: float, budget: float) -> None:
        """Judge up to `count` answers, until the calls have used up the budget."""
        call, inputs, error_of, warms_up, clock = self.timed
        for index, given in enumerate(inputs[:count]):
            start = perf_counter()
            try:
                seconds, answer = _timed(partial(call, given), self._device)
                self.errors += [float(error_of(index, answer))] if error_of else []
            except OverBudget as reason:
                self._cut(perf_counter() - start, str(reason))
                return
            except Exception as error:
                self._note_error(error)
                continue
            counts = index > 0 or not warms_up
            if not error_of or self.errors[-1] <= tolerance:
                self.right.append(given)
                self.samples += [clock(answer) if clock else seconds] * counts
            del answer
            if (budget := budget - seconds * counts) < 0:
                return

    def _plan(self, pace: Pace) -> None:
        """Fit the samples to the pace. Calls that are too slow for that keep the check's times."""
        self.samples = self.samples or [self.sample()]
        each = statistics.fmean(self.samples)
        if self.timed.clock or each > pace.budget:
            return
        for _ in range(2):  # These samples warm it up, too.
            if each < pace.sample:
                calls, count = pace.sample / each, len(self.right)
                self._calls = round(calls / count) * count or math.ceil(calls)  # In whole cycles.
                each = self.sample()
        self.samples = []
        self.rounds = min(pace.rounds, max(_FEWEST_ROUNDS, int(pace.budget / each / self._calls)))

    def _note_error(self, error: BaseException) -> None:
        self.note = f"raised {type(error).__name__}: {error}".splitlines()[0][:200]
        self.errors.append(math.inf)

    def fail(self, error: BaseException) -> None:
        """Count an error outside the check as a wrong answer, and time it no further."""
        self._note_error(error)
        self.samples, self.rounds = [], 0

    def sample(self) -> float:
        """Return the seconds for one call, averaged over the next few inputs."""
        call, inputs = self.timed.call, list(islice(self._inputs, self._calls))
        if self.timed.clock:
            return self.timed.clock(call(inputs[0]))
        # A deque of no length drops each answer at once, as a training loop would.
        with self.entrant.target.running():
            return _timed(lambda: deque(map(call, inputs), 0), self._device)[0] / len(inputs)

    def timing(self) -> Timing:
        """Return its figures so far."""
        errors, samples = self.errors, self.samples
        quartiles = np.quantile(samples, [0.25, 0.5, 0.75]).tolist() if samples else [None] * 3
        low, median, high = (None, quartiles[1], None) if self.cut_short else quartiles
        return Timing(
            *(self.entrant.target.name, self.entrant.variant, self.note),
            checked=len(errors),
            correct=min(len(self.right), len(errors)),
            error=max(errors) if errors and all(map(math.isfinite, errors)) else None,
            samples=len(samples),
            median=median,
            lower_quartile=low,
            upper_quartile=high,
            cut_short=self.cut_short,
        )

    def memory(self) -> int | None:
        """Return the least of a few peaks, since the allocator's luck only ever adds to one."""
        call = self.timed.call
        with self.entrant.target.running():
            peaks = [peak_memory(lambda: call(next(self._inputs)), self._device) for _ in range(3)]
        return min((peak for peak in peaks if peak is not None), default=None)


def measure(
    workload: Workload, pace: Pace, skipped: Mapping[str, str], workers: Workers | None = None
) -> Measurement:
    """Run a workload, without the targets for which `skipped` holds a reason."""
    pace = pace._replace(budget=pace.budget * workload.patience)
    with workload.threading() as threads:
        try:
            results = _race(workload, pace, skipped, workers)
        except NotRun as reason:
            results = [Timing(workload.entrants[0].target.name, note=str(reason))]
    return Measurement(
        *(workload.group, workload.name, workload.series, workload.size, workload.device),
        *(threads, workload.tolerance, list(workload.goals), results),
    )


def _race(
    workload: Workload, pace: Pace, skipped: Mapping[str, str], workers: Workers | None
) -> list[Timing]:
    problems = workload.problems()
    entered = [one for one in workload.entrants if one.target.name not in skipped]
    samplers = [Sampler(one, problems, workload, pace, workers) for one in entered]
    _interleave(samplers, pace.rounds)
    results = []
    for name in dict.fromkeys(one.target.name for one in workload.entrants):
        if name in skipped:
            results.append(Timing(name, note=skipped[name]))
            continue
        best = min((one for one in samplers if one.entrant.target.name == name), key=rank)
        memory = best.memory() if workload.memory and best.samples else None
        results.append(replace(best.timing(), memory=memory))
    return results


def _interleave(samplers: list[Sampler], rounds: int) -> None:
    """Each round starts with another entrant. One with fewer turns has them evenly spaced."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        for turn in range(rounds):
            first = turn % max(1, len(samplers))
            for one in samplers[first:] + samplers[:first]:
                try:
                    if (turn + 1) * one.rounds // rounds > turn * one.rounds // rounds:
                        one.samples.append(one.sample())
                except Exception as error:
                    one.fail(error)
    finally:
        if collecting:
            gc.enable()


def rank(sampler: Sampler) -> tuple[float, float]:
    """Put the most often right first, and then the fastest."""
    timing = sampler.timing()
    return 1 - timing.correct / max(1, timing.checked), timing.median or math.inf
