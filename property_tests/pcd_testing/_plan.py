"""A seeded run: which case comes at each index, and how closely it is looked at."""

import random
from bisect import bisect
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from pcd_reference import DTYPES, float_format

from ._cases import Case
from ._families import FAMILIES, Family
from ._judge import judge
from ._tally import Tally
from ._targets import Target
from ._verdicts import Judgement

_SAMPLED = 211
"""A plan that is not thorough still makes every check on one case in this many."""
_RARER = 8
"""And it draws from the slow families this many times less often."""
_STRIDES = {"pcd.solve_qp": 5, "pcd.PCDWeighting": 11, "pcd.PCD-portable": 31}
"""These share their kernels with pcd.PCD, so beside it such a plan gives them one case in so many."""


@dataclass(frozen=True)
class Plan:
    """Case i, and the verdicts on it, depend on the plan and on i alone.

    No `families` means all that serve a target. A plan that is not `thorough` referees every case
    exactly and makes the core checks, and samples the rest.
    """

    targets: tuple[Target, ...]
    seed: int = 0
    dtypes: tuple[str, ...] = DTYPES
    families: tuple[str, ...] = ()
    thorough: bool = True

    def __post_init__(self) -> None:
        for name in ("targets", "dtypes", "families"):
            object.__setattr__(self, name, tuple(dict.fromkeys(getattr(self, name))))
        names = [target.name for target in self.targets]
        if not names or len(set(names)) < len(names):
            raise ValueError(f"targets must be one or more, with different names; got {names}")
        for dtype in self.dtypes or ("",):
            float_format(dtype)
        for name in self.families:
            if name not in FAMILIES:
                raise ValueError(f"family must be one of {', '.join(FAMILIES)}; got {name!r}")
        for target in self.targets:
            if not any(target.kind in family.kinds for family in self.drawn):
                chosen = ", ".join(self.families)
                raise ValueError(f"none of the families {chosen} has cases for {target.name}")

    @cached_property
    def drawn(self) -> list[Family]:
        """The families that cases come from."""
        kinds = {target.kind for target in self.targets}
        chosen = (FAMILIES[name] for name in FAMILIES if name in (self.families or FAMILIES))
        return [family for family in chosen if kinds.intersection(family.kinds)]

    @cached_property
    def _thresholds(self) -> list[float]:
        rarer = 1 if self.thorough else _RARER
        return list(accumulate(one.weight / (rarer if one.slow else 1) for one in self.drawn))

    @cached_property
    def _strides(self) -> list[tuple[Target, int]]:
        shared = _STRIDES if any(target.name == "pcd.PCD" for target in self.targets) else {}
        return [(target, shared.get(target.name, 1)) for target in self.targets]

    def draw(self, index: int) -> Case:
        """The case at this index."""
        rng = random.Random(f"{self.seed}/{index}")
        family = self.drawn[bisect(self._thresholds, rng.random() * self._thresholds[-1])]
        return family(rng, rng.choice(self.dtypes))

    def judge(self, index: int, case: Case | None = None) -> Judgement:
        """Judge the case at this index, or another in its place."""
        case = self.draw(index) if case is None else case
        try:
            if self.thorough or index % _SAMPLED == 0:
                return judge(case, self.targets)
            due = [target for target, stride in self._strides if index % stride == 0]
            return judge(case, due, thorough=False)
        except Exception as error:
            error.add_note(f"while judging case {index} of seed {self.seed} ({case.family})")
            raise


def run_chunk(plan: Plan, indices: Iterable[int]) -> Tally:
    """Draw and judge the cases at these indices, in this process."""
    tally = Tally()
    for index in indices:
        tally.add(index, plan.judge(index))
    return tally


def run_cases(plan: Plan, cases: Iterable[Case], first_index: int = 0) -> Tally:
    """Make every check on the given cases, in this process."""
    tally = Tally()
    for index, case in enumerate(cases, first_index):
        tally.add(index, judge(case, plan.targets))
    return tally
