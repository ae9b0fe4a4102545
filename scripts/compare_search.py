"""How soon a campaign finds each planted fault, with its search and by blind draws alone.

    python scripts/compare_search.py [--seeds 5] [--problems 2000] [FAULT ...]

Both sides have the same seeds, families, checks and budget, and are counted in problems judged.
"""

import argparse
import math
import sys
from pathlib import Path
from statistics import median

from pcd_fuzz import Campaign
from pcd_testing import Plan, Target, Workers

_CLEARLY = 1.5
"""One side is sooner when the other's median is at least this many times its own."""


def problems_to_find(target: Target, seed: int, search: bool, budget: int, pool: Workers) -> float:
    """How many problems are judged up to the first failure, or inf if the budget finds none."""
    pool.forgive()
    index = pool.call(Campaign(Plan((target,), seed, thorough=False), search).first_failure, budget)
    return math.inf if index is None else index + 1


def _cell(counts: list[float]) -> str:
    shown = ["–" if count == math.inf else f"{count:.0f}" for count in (median(counts), *counts)]
    return f"{shown[0]} ({' '.join(shown[1:])})"


def main() -> None:
    """Print a Markdown table of the faults on which the two differ, and the totals."""
    sys.path.append(str(Path(__file__).parents[1] / "property_tests"))
    from planted.catalogue import FAULTS, NARROW

    faults = FAULTS | NARROW
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("faults", nargs="*", metavar="FAULT", help="default: all")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--problems", type=int, default=2000)
    options = parser.parse_args()
    if unknown := [name for name in options.faults if name not in faults]:
        parser.error(f"there is no planted fault {unknown[0]}")

    groups: dict[str, list[str]] = {}
    print("| Fault | With search: median (each seed) | Blind | Sooner |\n|---|---|---|---|")
    with Workers() as pool:
        for name in options.faults or faults:
            searched, blind = (
                [
                    problems_to_find(faults[name], seed, search, options.problems, pool)
                    for seed in range(options.seeds)
                ]
                for search in (True, False)
            )
            # A miss counts as the budget, which understates the other side's lead.
            ours, theirs = (min(median(counts), options.problems) for counts in (searched, blind))
            if searched == blind:
                group = "missed by both" if min(blind) == math.inf else "the same on every seed"
            elif max(ours, theirs) < _CLEARLY * min(ours, theirs):
                group = "neither"
            else:
                group = "search" if ours < theirs else "blind"
            groups.setdefault(group, []).append(name)
            if searched != blind:
                print(f"| `{name}` | {_cell(searched)} | {_cell(blind)} | {group} |", flush=True)
    for group, names in sorted(groups.items()):
        print(f"\n{group} ({len(names)}): {', '.join(names)}")


if __name__ == "__main__":
    main()
