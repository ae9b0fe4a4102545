"""A seeded run: which case comes at each index, and how closely it is looked at."""

import random
from bisect import bisect
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import accumulate

from pcd_reference import DTYPES, float_format

from ._cases import Case
from ._checks import Check
from ._families import FAMILIES, Family
from ._judge import apply_checks, checks_for, judge
from ._tally import Tally
from ._targets import Target
from ._verdicts import Judgement

_Work = tuple[Target, list[Check]]

IN_FULL = 1000
"""A thorough plan makes every check on its first cases, so that a short run misses nothing."""
TURNS = 8
"""On later cases, the checks that call a target again take turns, each on one case in this many."""
ALWAYS = ("agrees-with-enumeration", "agrees-with-cvxpy", "scale-problem", "scale-secondaries")
"""These take no turns."""
SAMPLED = 997
"""A plan that is not thorough still makes every check on one case in this many."""
_RARER = {True: 4, False: 20}
"""After those first cases the slow families come this many times less often, by `thorough`."""
_DTYPE_WEIGHTS = {"float64": 4, "float32": 3, "float16": 2, "bfloat16": 2}
"""A fine dtype shows small errors that a coarse one hides."""
_STRIDES = {"pcd.solve_qp": 7, "pcd.PCDWeighting": 17, "pcd.PCD-portable": 61}
"""These share kernels with pcd.PCD, so beside it a plan that is not thorough gives them one case
in so many."""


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
    def _thresholds(self) -> list[list[float]]:
        return [
            list(accumulate(one.weight / (rarer if one.slow else 1) for one in self.drawn))
            for rarer in (1, _RARER[self.thorough])
        ]

    @cached_property
    def _dtype_lots(self) -> list[str]:
        return [name for name in DTYPES if name in self.dtypes for _ in range(_DTYPE_WEIGHTS[name])]

    @cached_property
    def _strides(self) -> list[tuple[_Work, int]]:
        shared = _STRIDES if self._has_own_aggregator else {}
        return [
            ((target, checks_for(target.kind, core=True)), shared.get(target.name, 1))
            for target in self.targets
        ]

    @cached_property
    def _turns(self) -> list[list[list[_Work]]]:
        """The work on early cases and on later ones, for each turn."""

        def due(target: Target, late: bool, turn: int) -> list[Check]:
            # The portable path is slow, and differs from pcd.PCD only in two passes over the rows.
            thinned = late or (target.name == "pcd.PCD-portable" and self._has_own_aggregator)
            return [
                one
                for k, one in enumerate(checks_for(target.kind))
                if not thinned or one.core or one.id in ALWAYS or k % TURNS == turn
            ]

        return [
            [[(one, due(one, late, turn)) for one in self.targets] for turn in range(TURNS)]
            for late in (False, True)
        ]

    @property
    def _has_own_aggregator(self) -> bool:
        return any(target.name == "pcd.PCD" for target in self.targets)

    def __getstate__(self) -> dict[str, object]:
        return {column.name: getattr(self, column.name) for column in fields(self)}

    def draw(self, index: int) -> Case:
        """The case at this index."""
        rng = random.Random(f"{self.seed}/{index}")
        thresholds = self._thresholds[index >= IN_FULL]
        family = self.drawn[bisect(thresholds, rng.random() * thresholds[-1])]
        return family(rng, rng.choice(self._dtype_lots))

    def judge(self, index: int, case: Case | None = None) -> Judgement:
        """Judge the case at this index, or another in its place."""
        case = self.draw(index) if case is None else case
        try:
            if self.thorough:
                work = self._turns[index >= IN_FULL][index % TURNS]
                return apply_checks(case, work, references=True)
            if index % SAMPLED == 0:
                return judge(case, self.targets)
            due = [work for work, stride in self._strides if index % stride == 0]
            return apply_checks(case, due, references=False)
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
