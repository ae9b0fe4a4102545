"""Repeat the published comparison of Goldfarb–Idnani with enumeration, under an exact referee.

    python scripts/published_experiment.py [--problems 90000] [--sequences 200] [--pairs 500]

Everything is float64. Exits 1 if `pcd` is wrong where the contract leaves it no choice.
"""

import argparse
import importlib.util
import math
import sys
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np
import torch

import pcd
from pcd_reference import ExactPCD, NoAnswer, Problem, margin, solve_by_enumeration, solve_exact
from pcd_testing import margin_limits

TAUS = (0.0, 0.02, 0.1, 0.5, 1.0)
COLUMNS = (2, 3, 5, 10, 50)
AGREED = 1e-9
"""Two answers this close agree. The referee settles every other problem."""
RIGHT = 1e-6
"""An answer this close to the exact one is right."""
STEPS = 50

Direction = np.ndarray | None
"""None stands for infeasible."""


def _error(got: Direction, other: Direction, primary: np.ndarray) -> float:
    if got is None or other is None:
        return 0.0 if got is other else math.inf
    error = float(np.linalg.norm(got - other) / max(map(np.linalg.norm, (other, primary))))
    return error if error < math.inf else math.inf


def _solve_qp(problem: Problem) -> Direction:
    solution = pcd.solve_qp(problem.gramian, problem.tau)
    return solution.weights @ problem.rows if solution.feasible else None


def _enumerate(problem: Problem) -> Direction:
    try:
        answer = solve_by_enumeration(problem)
    except NoAnswer:
        return np.full(problem.rows.shape[1], math.nan)
    return answer.direction if answer.feasible else None


def _exact(problem: Problem) -> Direction:
    answer = solve_exact(problem)
    return answer.direction if answer.feasible else None


def random_problems(rng: np.random.Generator, count: int) -> Counter[str]:
    """Gaussian rows with m = 2–5. Each disagreement is printed with the referee's ruling."""
    counts: Counter[str] = Counter(problems=count)
    for index in range(count):
        rows = rng.standard_normal((2 + index % 4, COLUMNS[rng.integers(len(COLUMNS))]))
        problem = Problem(rows, TAUS[rng.integers(len(TAUS))])
        ours, theirs, exact = _solve_qp(problem), _enumerate(problem), _exact(problem)
        errors = [_error(answer, exact, rows[0]) for answer in (ours, theirs)]
        counts["infeasible"] += exact is None
        counts["pcd wrong"] += errors[0] > RIGHT
        counts["enumeration wrong"] += errors[1] > RIGHT
        if _error(ours, theirs, rows[0]) <= AGREED:
            counts["agree"] += 1
        else:
            counts["disagree"] += 1
            print(
                f"  problem {index}: shape {rows.shape}, margin {margin(problem):.1e}, "
                f"pcd off by {errors[0]:.1e}, enumeration by {errors[1]:.1e}"
            )
    return counts


def sequences(rng: np.random.Generator, count: int) -> dict[str, float]:
    """The largest errors over drifting sequences, with enumeration behind a plain normaliser."""
    worst: dict[str, float] = defaultdict(float)
    for index in range(count):
        m, n, tau = 2 + index % 4, COLUMNS[rng.integers(len(COLUMNS))], float(rng.choice(TAUS[1:]))
        ours, referee, average = pcd.PCD(tau), ExactPCD(tau), np.zeros(m)
        sizes = 10 ** rng.uniform(-2, 2, (m, 1))
        for t in range(1, STEPS + 1):
            sizes = sizes * np.exp(rng.normal(0, 0.1, (m, 1)))
            rows = rng.standard_normal((m, n)) * sizes
            average = 0.999 * average + (1 - 0.999) * (rows**2).sum(axis=1)
            roots = np.sqrt(average / (1 - 0.999**t) + 1e-8)
            d = _enumerate(Problem(rows / roots[:, None], tau))
            answers = {
                "pcd": ours(torch.tensor(rows)).numpy(),
                "enumeration": rows[0] if d is None else d * math.hypot(*rows[0]) / math.hypot(*d),
                "exact": referee.step(rows).output,
            }
            for one, other in (("pcd", "enumeration"), ("pcd", "exact"), ("enumeration", "exact")):
                name = f"{one} against {other}"
                worst[name] = max(worst[name], _error(answers[one], answers[other], rows[0]))
    return worst


def _through(aggregator: Callable[..., Callable[[torch.Tensor], torch.Tensor]]):
    """The direction of a fresh aggregator, whose fallback to g₁ stands for infeasible."""

    def solve(problem: Problem) -> Direction:
        output = aggregator(tau=float(problem.tau[0]), eps=0.0)(torch.tensor(problem.rows)).numpy()
        return None if np.allclose(output, problem.rows[0], rtol=0, atol=1e-12) else output

    return solve


def nearly_opposite(rng: np.random.Generator, count: int) -> int:
    """Print who solves two unit secondaries near opposite, and count the misses of `pcd`.

    Every such problem is feasible. Directions are compared at length 1, as PCD rescales them.
    """
    solvers = {"pcd.PCD": _through(pcd.PCD), "pcd.solve_qp": _solve_qp, "enumeration": _enumerate}
    if importlib.util.find_spec("torchjd"):
        from torchjd.aggregation import PCD

        solvers["torchjd.PCD"] = _through(PCD)
    else:
        print("torchjd is not installed: not run")
    must_solve = {
        "pcd.PCD": margin_limits("float64", False)[1],
        "pcd.solve_qp": margin_limits("float64", True)[1],
    }
    print(f"| Radians from opposite | {' | '.join(solvers)} |\n{'|---' * (len(solvers) + 1)}|")
    misses = 0
    for decade in range(3, 9):
        rulings: dict[str, Counter[str]] = defaultdict(Counter)
        for _ in range(count):
            angle, n = 10 ** -rng.uniform(decade, decade + 1), rng.choice(COLUMNS[1:])
            along, across = np.linalg.qr(rng.standard_normal((n, 2)))[0].T
            primary = rng.standard_normal(n)
            opposite = math.sin(angle) * across - math.cos(angle) * along
            rows = np.array([primary / np.linalg.norm(primary), along, opposite])
            problem = Problem(rows, float(rng.choice(TAUS[1:])))
            exact = _exact(problem)
            assert exact is not None
            for name, solve in solvers.items():
                ruling = "infeasible"
                if (got := solve(problem)) is not None:
                    error = math.dist(got / math.hypot(*got), exact / math.hypot(*exact))
                    ruling = "right" if error <= RIGHT else "wrong"
                rulings[name][ruling] += 1
                misses += ruling != "right" and angle / 2 >= must_solve.get(name, math.inf)
        cells = (
            ", ".join(f"{number} {ruling}" for ruling, number in rulings[name].most_common())
            for name in solvers
        )
        print(f"| 1e-{decade + 1} to 1e-{decade} | {' | '.join(cells)} |")
    return misses


def main() -> int:
    """Run the three parts and print their counts."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--problems", type=int, default=90_000)
    parser.add_argument("--sequences", type=int, default=200)
    parser.add_argument("--pairs", type=int, default=500, help="per decade of the angle")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rngs = np.random.default_rng(options.seed).spawn(3)

    print("Random problems")
    counts = random_problems(rngs[0], options.problems)
    for name in ("problems", "infeasible", "agree", "disagree", "pcd wrong", "enumeration wrong"):
        print(f"  {name}: {counts[name]:,}")
    print(f"\n{options.sequences} sequences of {STEPS} steps, largest relative difference")
    worst = sequences(rngs[1], options.sequences)
    for name, error in worst.items():
        print(f"  {name}: {error:.1e}")
    print("\nNearly opposite secondaries")
    misses = nearly_opposite(rngs[2], options.pairs)
    return int(bool(counts["pcd wrong"] or worst["pcd against exact"] > RIGHT or misses))


if __name__ == "__main__":
    sys.exit(main())
