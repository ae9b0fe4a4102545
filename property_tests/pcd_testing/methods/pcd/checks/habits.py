"""The ways in which a program calls a module: for hours, from one buffer, and beside others."""

import math

import numpy as np
import torch

from ....core.registry import check
from ....core.vectors import distance, relative_error
from ....core.verdict import PASS, Verdict, require, worst
from ..aggregator import KINDS, AggregatorTrial, unclaimable
from ..cases import PCDCase
from ..driver import BUILD, CALL, settings_of
from ..expectation import OPTIMAL
from ..referee import referee

_FORGOTTEN = 0.05
"""A history that moves the answer by this much shows in any implementation that keeps one."""


@check("long-run", *KINDS, core=True, answer=True)
def long_run(trial: AggregatorTrial) -> Verdict | None:
    """In a run of thousands of calls, every one is within the pass mark of the exact answer. The
    pass mark's spread is worked out for the call that is furthest off between two listed ones."""
    verdicts = []
    for step, outputs in trial.driver.unlisted.items():
        weighting, end = trial.target.kind == "weighting", trial.case.places[step]
        every = referee(trial.case.unrolled).expectations(weighting)[end - len(outputs.value) : end]
        errors = [
            relative_error(got @ one.problem.rows if weighting else got, one.exact, one.scale)
            for got, one in zip(outputs.value, every, strict=True)
        ]
        furthest_first = np.argsort(errors)[::-1].tolist()  # A nan sorts as the largest.
        k = next((k for k in furthest_first if every[k].allowed == (every[k].status,)), None)
        if k is not None:
            expected, got = every[k], outputs.map(f"$it[{k}]")
            label = f"the output of call {end - len(every) + k + 1:,}"
            terms = expected.terms_of(got.value) if weighting else 0.0
            got = got.map("$it @ $rows", rows=expected.problem.rows) if weighting else got
            got = got._replace(label=label)
            verdicts.append(expected.within(got, expected.exact, "wrong direction", step, terms))
    return worst(verdicts)


@check("remembers", *KINDS)
def remembers(trial: AggregatorTrial) -> Verdict | None:
    """Where earlier calls clearly move the exact answer, the target's is not that of a fresh one.
    No `--rtol` excuses a lost state."""
    i = len(trial.calls) - 1
    if not i or trial.stopped or trial.rulings[i][0] != "moving-average" or trial.case.layers:
        return None
    if trial.rulings[i][1].residual < _FORGOTTEN:
        return PASS
    alone, expected = trial.calls[i]._replace(before=""), trial.expected[i]
    (fresh,) = referee(PCDCase((alone,))).expectations(expected.gramian)
    moved = distance(fresh.exact, expected.exact) > _FORGOTTEN * expected.scale
    if not (moved and trial.rulings[i][1].failed and fresh.allowed == (OPTIMAL,)):
        return PASS
    return worst(
        require(
            "not equal(got, expected)",
            "the state is lost",
            i,
            got=trial.seen[i].got,
            expected=seen.got,
        )
        for seen in trial.rerun([alone])
    )


def _is_repeatable(trial: AggregatorTrial) -> bool:
    """Whether the case is a short sequence, with rows of any length."""
    return trial.has_history or (bool(trial.driver.layers) and 1 < len(trial.seen) <= 3)


def refill(buffers: dict[object, torch.Tensor], given: torch.Tensor) -> torch.Tensor:
    """The one tensor of this shape, refilled as a kernel would, which no version counter sees."""
    buffer = buffers.setdefault((given.shape, given.dtype), given)
    buffer.data.copy_(given)
    return buffer


@check("refilled-buffer", *KINDS)
def refilled_buffer(trial: AggregatorTrial) -> Verdict | None:
    """One tensor may be refilled for every call, and overwritten once the call has returned. That
    changes no result, whether it is still to come or was returned before."""
    if not _is_repeatable(trial):
        return None
    code = f"given = $refill(buffers, given)\n{CALL}\nkept.append((output, to_array(output)))"
    code += "\ngiven.data.fill_(math.nan)"
    seen = trial.rerun(build=f"{BUILD}\nbuffers, kept = {{}}, []", call=code, refill=refill)
    read = seen[-1].got.interpreter.read
    if trial.case.layers and trial.case.columns < 2**19:  # A pool of outputs comes round again.
        seen[-1].got.interpreter.do("given.data.fill_(1.0)\nfor _ in range(8): instance(given)")
    for i in range(len(seen)):
        same = read("kept[$i][1] is None or equal(to_array(kept[$i][0]), kept[$i][1])", i=i)
        if not same.value:
            got, expected = read(f"to_array(kept[{i}][0])[:64]"), read(f"kept[{i}][1][:64]")
            cause = "a result changes with the buffer or with a later call"
            return require("same", cause, i, got=got, expected=expected, same=same)
    return unclaimable(trial.repeats(seen, "the result depends on what the buffer held before"))


def inside(given: torch.Tensor, padding: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Memory full of nan, and the rows in it: at an odd address, and this far apart."""
    m, n = given.shape
    memory = given.new_full((m * (n + padding) + 256,), math.nan)
    return memory, memory.as_strided((m, n), (n + padding, 1), 65).copy_(given)


@check("input-views", *KINDS)
def input_views(trial: AggregatorTrial) -> Verdict | None:
    """Rows that are a view into larger memory, unaligned and with or without room between them,
    give the same result. What lies around them is neither used nor changed."""
    if not _is_repeatable(trial):
        return None
    code = "memory, given = $inside(given, {})\nnans = int(memory.isnan().sum())\n" + CALL
    # The last call has padding, and the one before has none.
    seen = trial.rerun(call=lambda i: code.format((len(trial.calls) - i) % 2 * 3), inside=inside)
    got, expected = map(seen[-1].got.interpreter.read, ("int(memory.isnan().sum())", "nans"))
    cause, what = "memory beside the input is changed", "the number of nans in the memory"
    untouched = require(
        "got == expected", cause, len(seen) - 1, got=got, expected=expected, what=what
    )
    return worst([untouched, trial.repeats(seen, "the result depends on the layout")])


def part_of(given: torch.Tensor, is_gramian: bool) -> torch.Tensor:
    """Another problem: the first two rows, swapped and halved."""
    return given[:2, :2].flip(0, 1) / 4 if is_gramian else given[:2].flip(0) / 2


_BESIDE = f"""elder = target(tau=0.7, beta=0.5, eps=0.001)
{BUILD}
younger = target(tau=0.1, beta=0.9, eps=1.0)"""
_IN_TURN = f"elder($part(given, $is_gramian))\n{CALL}\nyounger(given / 2)"


@check("interleaved-instances", *KINDS)
def interleaved_instances(trial: AggregatorTrial) -> Verdict | None:
    """Instances with other settings, which take other problems between the calls, change neither
    the run nor a result that it has returned."""
    if not _is_repeatable(trial):
        return None
    is_gramian = trial.target.kind == "weighting"
    seen = trial.rerun(build=_BESIDE, call=_IN_TURN, part=part_of, is_gramian=is_gramian)
    return unclaimable(trial.repeats(seen, "instances share state"))


def larger(given: torch.Tensor) -> torch.Tensor:
    """A plain problem with one more row, and more columns."""
    m, n = given.shape
    rows = given.new_full((m + 1, m + n + 8), 1 / math.sqrt(m + n + 8))
    rows.diagonal().fill_(-2.0)
    return rows


@check("used-instance", "aggregator")
def used_instance(trial: AggregatorTrial) -> Verdict | None:
    """An instance that has served more and longer rows answers as a fresh one does."""
    if not _is_repeatable(trial) or not trial.target.claim.takes(trial.case.objectives + 1):
        return None
    first = trial.calls[0]
    if trial.expected[0].status == "non_finite" or type(settings_of(first)["tau"]) is not float:
        return None
    code = f"instance($larger(given))\n{CALL}"
    seen = trial.rerun(call=lambda i: CALL if i else code, larger=larger)
    return unclaimable(trial.repeats(seen, "state outlives a change of m"))
