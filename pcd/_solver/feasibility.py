"""From the active-set method to `feasible` or `infeasible`, each under a certificate.

Each `solve` returns OPTIMAL, INFEASIBLE or UNPROVED, and the size of the active set. It leaves the
answer or Farkas multipliers in `work.weights`.
"""

from pcd._native.compiling import inlined, inner
from pcd._native.pointers import Pointer
from pcd._solver import certificates as c
from pcd._solver.double_double import Real, number_like, rounded
from pcd._solver.goldfarb_idnani import Exit, goldfarb_idnani, start
from pcd._solver.precision import Precision
from pcd._solver.status import Status
from pcd._solver.workspace import FREE, Workspace


@inlined
def solve(
    work: Workspace, primary_length: Real, precision: Precision, damped: bool
) -> tuple[Status, int]:
    """Solve, and prove that the problem is feasible, but not that the answer is accurate.

    If it is to be `damped`, the ridge grows until rounding cannot have inflated the multipliers.
    """
    status, count = search(work, primary_length, work.demands, precision, damped, 0.0)
    if status == Status.OPTIMAL and c.proves_feasible(work, c.size_of(work, precision), precision):
        return status, count
    if status == Status.INFEASIBLE or not has_demand(work):
        return status, count
    status, count = _search_margin(work, work.unit_demands, precision)
    if status != Status.OPTIMAL:
        return status, count
    if c.proves_feasible(work, c.size_of(work, precision), precision):
        return search(work, primary_length, work.demands, precision, damped, 0.0)
    infeasible = c.proves_infeasible(work, work.unit_demands, precision)
    return Status.INFEASIBLE if infeasible else Status.UNPROVED, count


@inlined
def solve_gramian(
    work: Workspace, primary_length: Real, precision: Precision
) -> tuple[Status, int]:
    """Solve on a user's Gramian, unless its rounding may have inflated the multipliers."""
    status, count = solve(work, primary_length, precision, False)
    if status == Status.OPTIMAL and not c.proves_uninflated(work, c.size_of(work, precision), 0.0):
        return Status.UNPROVED, count
    return status, count


@inlined
def solve_hard_gramian(
    work: Workspace, primary_length: Real, precision: Precision
) -> tuple[Status, int]:
    """Solve what that left UNPROVED, beginning with the margin of all the secondaries.

    Where some without a demand cancel, rounding can hide whether they take the others with them.
    The margin is then inside the band, where the contract allows `infeasible`.
    """
    if proved_margin(work, precision) > precision.resolution:
        return search(work, primary_length, work.demands, precision, False, 0.0)
    status, count = solve(work, primary_length, precision, True)
    if status == Status.UNPROVED and has_demand(work):
        _search_margin(work, work.ones, precision)
        if c.proves_infeasible(work, work.ones, precision):
            _contradict_a_demand(work, precision)
            return Status.INFEASIBLE, 0
    return status, count


@inlined
def proved_margin(work: Workspace, precision: Precision) -> float:
    """Bound the margin of all the secondaries from below. This spends the weights."""
    for j in range(work.size):
        work.ones[j] = FREE if rounded(work.demands[j]) == FREE else 1.0
    status, _ = _search_margin(work, work.ones, precision)
    if status != Status.OPTIMAL:
        return 0.0
    return c.least_margin(work, c.size_of(work, precision))


@inlined
def has_demand(work: Workspace) -> bool:
    """Say whether any non-zero secondary has τ > 0."""
    found = False
    for j in range(work.size):
        found |= rounded(work.unit_demands[j]) == 1.0
    return found


@inlined
def _search_margin(work: Workspace, demands: Pointer, precision: Precision) -> tuple[Status, int]:
    """Find the shortest d that meets demands of 1 or 0. Its length is 1/margin.

    Its weights give the hull's nearest point, whatever the primary and however faint the demands.
    """
    return search(work, number_like(demands, 0.0, 0.0), demands, precision, False, 0.0)


@inner
def search(
    work: Workspace,
    primary_length: Real,
    demands: Pointer,
    precision: Precision,
    damped: bool,
    ridge: float,
) -> tuple[Status, int]:
    """Run the method. On a user's Gramian, raise the ridge as little as lets it finish.

    Rounding can make those cosines indefinite, and rows that demand nothing can cancel without
    making the problem infeasible. A ridge at the level of the rounding mends both: the answer is
    then exact for cosines that differ from these by that ridge.
    """
    while True:
        start(work, primary_length, demands)
        end, count = goldfarb_idnani(work, 0, demands, ridge, precision)
        size = c.size_of(work, precision)
        if end == Exit.CONVERGED and (not damped or c.proves_uninflated(work, size, ridge)):
            proved = c.proves_converged(work, size, demands, ridge)
            return Status.OPTIMAL if proved else Status.UNPROVED, count
        if end == Exit.CANCELLING and c.proves_infeasible(work, work.unit_demands, precision):
            return Status.INFEASIBLE, count
        ridge = max(precision.ridge, 2.0 * ridge)
        if not 0.0 < ridge < 4.0 * work.size:
            return Status.UNPROVED, count


@inlined
def _contradict_a_demand(work: Workspace, precision: Precision) -> None:
    """If the rows that cancel demand nothing, add a rounding's worth of the one that asks most."""
    row, total, demanded = 0, 0.0, 0.0
    for j in range(work.size):
        row = j if work.demands[row] < work.demands[j] else row
        total += rounded(work.weights[j])
        demanded += rounded(work.weights[j]) * rounded(work.demands[j])
    if demanded == 0.0:
        work.weights[row] += precision.error * total
