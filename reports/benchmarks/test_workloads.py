"""The workloads of `pcd bench` under pytest-benchmark. A time is for one call."""

import math
from functools import lru_cache
from itertools import cycle

import pytest

from pcd_reports.bench._record import OURS
from pcd_reports.bench._timing import FULL, check
from pcd_reports.bench._workload import NotRun
from pcd_reports.bench.running import Settings, workloads


def pytest_generate_tests(metafunc):
    # With --benchmark-disable nothing is timed, so the tiny workloads serve.
    settings = Settings(tiny=metafunc.config.getoption("benchmark_disable"))
    # Every workload of a group has the same runners, and the tiny ones are quick to ask.
    tiny = {one.group: one for one in workloads(Settings(tiny=True))}
    names = {group: dict.fromkeys(r.name for r in one.runners()) for group, one in tiny.items()}
    cases = [
        pytest.param(settings, workload, name, id=f"{workload.group}: {workload.name}: {name}")
        for workload in workloads(settings)
        for name in names[workload.group]
        if workload.group != "startup"  # Its calls time themselves, in other processes.
    ]
    metafunc.parametrize(("settings", "workload", "name"), cases)


@lru_cache(maxsize=1)
def runners_of(workload):
    return workload.runners()


def best_variant(settings, workload, name):
    """The fastest of the runner's variants whose answers are all right, and its check."""
    budget = math.inf if name == OURS else FULL.budget
    candidates = []
    for runner in runners_of(workload):
        if runner.name == name:
            trial = runner.prepare()
            found = check(trial, workload.tolerance, settings, budget)
            if found.cut_at is not None or min(found.seconds, default=0) > 2 * FULL.budget:
                raise NotRun("it is over the time budget")
            if len(found.right) >= max(1, len(found.errors)):
                candidates.append((min(found.seconds, default=0), runner, trial, found))
    if not candidates and name != OURS:
        pytest.xfail(f"{name} answers wrongly")
    assert candidates, f"a wrong answer: errors {found.errors}. {found.note}"
    return min(candidates, key=lambda candidate: candidate[0])[1:]


def test_workload(benchmark, settings, workload, name):
    with workload.threading():
        try:
            runner, trial, found = best_variant(settings, workload, name)
        except NotRun as reason:
            pytest.skip(f"not run: {reason}")
        inputs, call = cycle(found.right), trial.call
        benchmark.group = f"{workload.group}: {workload.name}"
        benchmark.extra_info.update(variant=runner.variant, problems=len(found.right))
        benchmark(lambda: call(next(inputs)))
