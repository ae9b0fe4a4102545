"""The catalogues of checks and of families, which methods and their users add to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from random import Random
from typing import Any, TypeVar

import numpy as np

from .arrays import LIBRARIES
from .case import Case
from .folding import marked
from .rehearsal import rehearse
from .target import METHODS, Target, default_methods
from .trial import Trial, attempt
from .verdict import LOOSE, PASS, Verdict, interrupted, skip
from .watchdog import Skipped, TargetRaised, watchdog

ANY = "any"
"""In place of a kind of target, this stands for all of them."""
UNCLAIMED = "the case is outside the claim"
CLAIMED = "beyond the pass mark, but within the claim"


@dataclass(frozen=True)
class Check:
    """One rule of the contract, under an id that never changes."""

    id: str
    summary: str
    core: bool
    """A core check needs no further call of the target, and `pcd fuzz` makes it of every case."""
    rules: dict[str, Callable[[Any], Verdict | None]]
    """By `Target.role`, a function of the trial that is None where it does not apply."""
    always: bool = False
    """Whether a thorough run makes it of every case, where other checks take turns."""
    answer: bool = False
    """Whether it holds the plain answer to the referee's, so that its errors are the accuracy."""
    arrays: tuple[str, ...] = LIBRARIES
    """The kinds of array on which it can be made."""

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kinds of target that it judges, as in `Target.role`."""
        return (*default_methods(),) if ANY in self.rules else tuple(self.rules)

    def judges(self, target: Target) -> bool:
        """Whether it has a rule for the target."""
        return target.role in self.rules or ANY in self.rules

    def __call__(self, target: Target, case: Case) -> Verdict:
        """Judge a target on a case. Where the check does not apply, the verdict is a skip."""
        with np.errstate(all="ignore"):
            found = (
                examine(target, case, [self])[1]
                if self.judges(target) and target.takes(case)
                else []
            )
        verdict = found[0] if found else skip("the check does not apply to this case")
        return verdict._replace(check=self.id, target=target.name, case=case)

    def examine(self, trial: Trial) -> Verdict | None:
        """Apply the rule. An exception from the target is an `error` verdict."""
        if (library := trial.target.library) and library not in self.arrays:
            return skip(f"it needs {' or '.join(self.arrays)} arrays")
        if not self.core:
            watchdog.enter(self.id)
        rule = self.rules.get(trial.target.role) or self.rules[ANY]
        try:
            return watchdog.run(rule, trial)
        except (TargetRaised, Skipped) as raised:
            return interrupted(raised)
        except Exception as error:
            error.add_note(f"The check {self.id} raised this, and not the target.")
            # A function that was sent to a worker by value may have lost its file's name.
            if file := getattr(rule, "__globals__", {}).get("__file__"):
                error.add_note(f"It is in {file}.")
            raise


def examine(target: Target, case: Case, checks: list[Check]) -> tuple[Trial | None, list[Verdict]]:
    """Run a target on a case and make the checks. There is no trial if it did not get through."""

    def run(target: Target, case: Case) -> tuple[Trial, list[tuple[str, Verdict]]]:
        if watchdog.supervised and case.large:
            rehearse(target, case)
        trial = target.trial(target, case)
        return trial, [(one.id, verdict) for one in checks if (verdict := one.examine(trial))]

    result = attempt(target, case, run) if target.claim.covers(case) else skip(UNCLAIMED)
    trial, found = (None, [("completes", result)]) if isinstance(result, Verdict) else result
    name, rtol, verdicts = target.name, target.claim.rtol, []
    for check, verdict in found:
        if rtol and verdict.failed and verdict.error <= rtol:
            limit = verdict.residual * rtol / verdict.error if verdict.error else 0.0
            verdict = verdict._replace(outcome="pass", tolerance=limit, cause=CLAIMED)
            if rtol >= 1:
                verdict = verdict._replace(outcome="undecidable", tolerance=0.0, cause=LOOSE)
        verdicts.append(tuple.__new__(Verdict, (*verdict[:7], check, name, case, *verdict[10:])))
    further = [k for k, one in enumerate(verdicts) if one.failed and not is_on_answer(one.check)]
    if trial and further:
        wrong = [one for one in trial.outputs().values() if one.verdict.failed]
        for k in further:
            verdicts[k] = marked(verdicts[k], wrong)
    return trial, verdicts


def is_on_answer(check: str) -> bool:
    """See `Check.answer`."""
    return check in CHECKS and CHECKS[check].answer


@dataclass(frozen=True)
class Family:
    """A kind of case. Call it with a `random.Random` and a dtype."""

    name: str
    summary: str
    weight: float
    """Its share of a run, relative to the others."""
    kinds: tuple[str, ...]
    """The kinds of target that it is drawn for, as in `Target.role`."""
    band: bool
    """Whether it aims at the band in which either status is right."""
    slow: bool
    draw: Callable[..., Case]
    variants: int = 0
    """Cases that take too long to be drawn at random come in so many variants, and a plan keeps a
    place for each. `draw` then takes the variant's number too."""

    def __call__(self, rng: Random, dtype: str = "float64", variant: int | None = None) -> Case:
        """One case, of any variant unless one is named."""
        if self.variants and variant is None:
            variant = rng.randint(0, self.variants - 1)
        case = self.draw(rng, dtype, variant) if self.variants else self.draw(rng, dtype)
        object.__setattr__(case, "family", self.name)  # Nobody else holds the new case yet.
        return case

    def serves(self, target: Target) -> bool:
        """Whether it is drawn for the target, or for another method with the same cases."""
        shared = METHODS[target.method].case is default_methods()[target.kind].case
        return target.role in self.kinds or (shared and target.kind in self.kinds)


CHECKS: dict[str, Check] = {}
FAMILIES: dict[str, Family] = {}
_Rule = TypeVar("_Rule", bound=Callable[[Any], Verdict | None])
_Draw = TypeVar("_Draw", bound=Callable[..., Case])


def check(
    id: str,
    *kinds: str,
    core: bool = False,
    always: bool = False,
    answer: bool = False,
    summary: str = "",
    arrays: tuple[str, ...] = LIBRARIES,
) -> Callable[[_Rule], _Rule]:
    """Enter a rule for these kinds of target. The summary of a new id is the rule's docstring."""
    if not kinds:
        raise ValueError(f"the check {id!r} must name the kinds of target that it judges")

    def enter(rule: _Rule) -> _Rule:
        entry = CHECKS.setdefault(
            id, Check(id, summary or _summary(rule), core, {}, always, answer, arrays)
        )
        entry.rules.update(dict.fromkeys(kinds, rule))
        return rule

    return enter


def family(
    *kinds: str, weight: float = 3, band: bool = False, slow: bool = False, variants: int = 0
) -> Callable[[_Draw], _Draw]:
    """Enter a function for these kinds of target, under its name and with its docstring."""
    if not kinds or not all(isinstance(kind, str) for kind in kinds):
        raise ValueError(f"a family must name the kinds of target that it is for; got {kinds}")

    def enter(draw: _Draw) -> _Draw:
        name = draw.__name__.replace("_", "-")
        share = 0 if variants else weight
        FAMILIES[name] = Family(name, _summary(draw), share, kinds, band, slow, draw, variants)
        return draw

    return enter


def _summary(function: object) -> str:
    return " ".join((function.__doc__ or "").split())


@check("completes", ANY, core=True)
def completes(trial: Trial) -> Verdict:
    """The target gets through the case without raising, hanging or ending its process."""
    return skip(trial.stopped) if trial.stopped else PASS


def case_from_json(data: Mapping[str, Any]) -> Case:
    """The inverse of a case's `to_json`. Anything else raises ValueError."""
    if not isinstance(data, Mapping) or "version" not in data:
        raise ValueError("this is not a case: it has no `version` field")
    types = {method.case.kind: method.case for method in METHODS.values()}
    try:
        if data["kind"] not in types:
            raise ValueError(f"a case's kind must be {' or '.join(types)}; got {data['kind']!r}")
        return types[data["kind"]].from_json(data)
    except KeyError as error:
        raise ValueError(f"a case needs the field {error}") from None
    except (TypeError, OverflowError) as error:
        raise ValueError(f"a field of the case has the wrong type: {error}") from None
