"""A record as sentences and tables of plain text, which every format shows alike."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from pcd_reports.render import Section
from pcd_reports.render._text import counted

from ._record import OURS, BenchRecord, Goal, Measurement, Result, ratio

MET, MISSED, NOT_RUN = "met", "MISSED", "not run"
FLOORS = ("limit", "autograd.grad", "forward")
"""Runners that do only a part of the work, so that being slower than they are is no loss."""

_BUSY = 0.25

Row = tuple[str, ...]


class Group(NamedTuple):
    """How a group of workloads is introduced, and what its charts have along the bottom."""

    title: str
    summary: str
    axis: str = ""


_GROUPS = {
    "solve": Group(
        "One QP",
        "One problem of m unit rows for each call, in float64 on one thread. The peers' matrices "
        "are made beforehand.",
        "objectives, m",
    ),
    "batch": Group(
        "A batch of QPs",
        "One call of ours against a loop over the peer's. Times are for the whole batch, which "
        "counts as one answer, right only if all of it is.",
        "objectives, m",
    ),
    "contrast": Group(
        "Twenty rows against enumeration",
        "The published contrast, on rows of several ranks. The enumeration tries working sets by "
        "size, so its time grows with the number of active constraints.",
        "rank",
    ),
    "short": Group("PCD on short rows", "The aggregator on a Jacobian of m × n.", "objectives, m"),
    "long": Group(
        "PCD on long rows",
        "The limit is two plain reads of the Jacobian and one write to an output that exists "
        "already. Memory is the peak of a call, output included.",
        "columns, n",
    ),
    "cosmos": Group("COSMOS", "Forward and backward, in float32.", "values"),
    "training": Group(
        "A training step",
        "An MLP with a group lasso as the secondary, from a batch of 128 to the gradients. Every "
        "step includes the forward pass, which is also timed alone.",
    ),
    "startup": Group(
        "The first call", "Importing pcd and calling it once, in a process that has imported torch."
    ),
}


def groups(record: BenchRecord) -> Iterator[tuple[Group, list[Measurement]]]:
    """The workloads of each group that was run."""
    for name in dict.fromkeys(one.group for one in record.workloads):
        members = [one for one in record.workloads if one.group == name]
        yield _GROUPS.get(name, Group(name, "")), members


def verdict(record: BenchRecord) -> tuple[str, str, list[str]]:
    """The tone (good, warn or bad), a headline, and what qualifies it."""
    outcomes = [one.met(goal) for one in record.workloads for goal in one.goals]
    wrong = [label(one) for one in record.workloads if one.result(OURS).wrong]
    headline = f"{outcomes.count(True)} of {counted(len(outcomes), 'goal')} met"
    for outcome, word in ((False, "missed"), (None, NOT_RUN)):
        headline += f", {outcomes.count(outcome)} {word}" if outcome in outcomes else ""
    if wrong:
        headline = f"Ours answered wrongly in {counted(len(wrong), 'workload')}. {headline}"
    remarks = [f"Wrong answers of ours in {name}." for name in wrong]
    if record.tiny:
        remarks.append("This was a tiny run, which shows that the benchmark works and no more.")
    if record.busy > _BUSY:
        remarks.append(f"The machine was {record.busy:.0%} busy, so these times are unreliable.")
    lost = len(losses(record).rows)
    remarks.append(
        f"A peer was faster than ours in {counted(lost, 'comparison')}."
        if lost
        else "No peer that ran was faster than ours."
    )
    if absent := [name for name in _GROUPS if all(one.group != name for one in record.workloads)]:
        remarks.append(f"Groups not run: {', '.join(absent)}.")
    entered = [result for one in record.workloads for result in one.results]
    ran = {one.runner for one in entered if one.checked or one.median is not None}
    if idle := sorted({one.runner for one in entered} - ran):
        remarks.append(f"Runners not run: {', '.join(idle)}.")
    if all(one.device == "cpu" for one in record.workloads):
        remarks.append("Nothing was run on a GPU.")
    sound = all(outcomes) and not record.tiny and record.busy <= _BUSY
    tone = "bad" if wrong else "good" if sound else "warn"
    return tone, f"{headline}.", remarks


def goals(record: BenchRecord) -> Section:
    """Each required figure beside the one that was reached."""
    rows: list[Row] = []
    for one in record.workloads:
        for goal in one.goals:
            reached = one.reached(goal)
            figure = time_text(reached) if goal.kind == "seconds" else factor_text(reached)
            outcome = {True: MET, False: MISSED, None: NOT_RUN}[one.met(goal)]
            rows.append((label(one), figure, outcome, _goal_text(goal)))
    return Section("Goals", ("Workload", "Reached", "Outcome", "Goal"), rows)


def _goal_text(goal: Goal) -> str:
    if goal.kind == "seconds":
        return f"≤ {time_text(goal.bound)}"
    if goal.kind == "speedup":
        return f"≥ {goal.bound:g}× as fast as {goal.against}"
    return f"≤ {goal.bound:g}× the {goal.kind} of {goal.against}"


def losses(record: BenchRecord) -> Section:
    """Where a peer gave right answers in less time than ours."""
    rows: list[Row] = []
    for one in record.workloads:
        ours = one.result(OURS).median
        for other in one.results:
            times = ratio(ours, other.median) or 0
            if times > 1 and other.runner not in FLOORS and not other.cut_short:
                shown = time_text(ours), time_text(other.median), factor_text(times)
                rows.append((label(one), other.runner, *shown))
    return Section("Where ours is slower", ("Workload", "Peer", "Ours", "Theirs", "Factor"), rows)


def results(title: str, members: list[Measurement]) -> Section:
    """A row for each runner on each workload, less the columns that are empty throughout."""
    header = ("Workload", "Runner", "Median", "Spread", "Over ours", "Right", "Error", "Memory")
    rows = [
        (one.name if not place else "", *_cells(result, one.result(OURS)))
        for one in members
        for place, result in enumerate(one.results)
    ]
    columns = [pair for pair in zip((*header, "Call"), *rows, strict=True) if any(pair[1:])]
    names, *body = zip(*columns, strict=True) if columns else [()]
    return Section(title, names, body)


def _cells(result: Result, ours: Result) -> Row:
    least = "≥ " if result.cut_short else ""
    missing = "failed check" if result.checked else NOT_RUN
    times = None if result is ours else ratio(result.median, ours.median)
    return (
        result.runner,
        missing if result.median is None else least + time_text(result.median),
        spread_text(result),
        "" if times is None else least + factor_text(times),
        f"{result.correct}/{result.checked}" if result.checked else "",
        "" if result.error is None else _error_text(result.error),
        memory_text(result.memory),
        "; ".join(filter(None, [result.variant, result.note])),
    )


def _error_text(error: float) -> str:
    return f"{error:.0e}".replace("e-0", "e-") if error else "0"


def growth(record: BenchRecord) -> Section:
    """Time and memory wherever a series holds a workload and one of ten times its size."""
    rows: list[Row] = []
    for small, large in product(record.workloads, repeat=2):
        related = small.series and (small.group, small.series) == (large.group, large.series)
        if not related or large.size != 10 * small.size or small.group not in ("solve", "long"):
            continue
        for runner in (OURS, "daqp" if small.group == "solve" else "torchjd"):
            before, after = small.result(runner), large.result(runner)
            if times := ratio(after.median, before.median):
                memory = f"{memory_text(before.memory)} to {memory_text(after.memory)}"
                shown = factor_text(times), "" if after.memory is None else memory
                rows.append((label(small), large.name, runner, *shown))
    return Section("At ten times the size", ("From", "To", "Runner", "Time", "Memory"), rows)


def label(measurement: Measurement) -> str:
    """The workload's name with its group's, as `--only` takes it."""
    return f"{measurement.group}: {measurement.name}"


def time_text(seconds: float | None) -> str:
    """Three digits, in the unit that suits."""
    if seconds is None:
        return ""
    units = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"))
    scale, unit = next((pair for pair in units if seconds >= 0.9995 * pair[0]), (1e-9, "ns"))
    return f"{seconds / scale:.3g} {unit}"


def factor_text(factor: float | None) -> str:
    """Such as "1.52×" or "12,400×"."""
    if factor is None:
        return ""
    return f"{factor:.3g}×" if factor < 999 else f"{float(f'{factor:.3g}'):,.0f}×"


def spread_text(result: Result) -> str:
    """Half the distance between the quartiles, as a share of the median."""
    low, high = result.lower_quartile, result.upper_quartile
    if low is None or high is None or result.samples < 2 or not result.median:
        return ""
    return f"±{(high - low) / 2 / result.median:.0%}"


def memory_text(size: int | None) -> str:
    """In millions of bytes."""
    return "" if size is None else f"{size / 1e6:,.1f} MB"
