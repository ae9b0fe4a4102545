"""The run that `pcd verify --baseline` makes."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import typer

from pcd_testing import Plan
from pcd_testing.core.baseline import Baseline, file_in

from ._refusing import refuse, refusing

_DRAWING = ("seed", "problems", "dtype", "family", "scope", "max_objectives")
"""The options that decide which problems are drawn."""
_Value = TypeVar("_Value")


def repeated(
    context: typer.Context,
    folder: Path,
    held: Baseline,
    plan: Plan,
    count: int,
    files: int,
    out: Path,
) -> Plan:
    """The plan that repeats the baseline's run.

    `plan` and `count` are what the options come to, and `files` counts the cases of `--input`.
    """
    with refusing(ValueError):
        again = held.plan_for(plan.targets)
    if file_in(folder).resolve() == (out / "report.json").resolve():
        refuse(f"this run's reports would replace the baseline in {folder}; choose another --out")
    asked, stored = _drawing(plan, count), _drawing(again, held.problems)
    for name in (name for name in _given(context) if asked[name] != stored[name]):
        refuse(
            f"--{name.replace('_', '-')} differs from the baseline's, whose problems are repeated; "
            "leave it out, or make a new baseline with --update-baseline"
        )
    if files != (kept := len(held.answers) - held.problems):
        refuse(f"the baseline has {kept:,} cases from --input, and this run has {files:,}")
    return again


def _given(context: typer.Context) -> list[str]:
    sources = {name: context.get_parameter_source(name) for name in _DRAWING}
    return [name for name, source in sources.items() if source and source.name != "DEFAULT"]


def _drawing(plan: Plan, count: int) -> dict[str, object]:
    claim = plan.targets[0].claim
    values = plan.seed, count, {*plan.dtypes}, {*plan.families}, claim.scope, claim.max_objectives
    return dict(zip(_DRAWING, values, strict=True))


def renewed(context: typer.Context, folder: Path, plan: Plan, count: int) -> tuple[Plan, int]:
    """A renewed baseline draws as the old one did, except for what the options say."""
    if folder.exists() and not folder.is_dir():
        refuse(f"--baseline must be a folder for --update-baseline; got the file {folder}")
    with suppress(ValueError):
        return _as_before(Baseline.load(folder), plan, count, _given(context))
    return plan, count


def _as_before(held: Baseline, plan: Plan, count: int, given: list[str]) -> tuple[Plan, int]:
    def choose(option: str, asked: _Value, stored: _Value) -> _Value:
        return asked if option in given else stored

    claim, entry = plan.targets[0].claim, held.targets[0]
    scope = choose("scope", claim.scope, entry.scope)
    most = choose("max_objectives", claim.max_objectives, entry.max_objectives)
    claim = replace(claim, scope=scope, max_objectives=most)
    again = Plan(
        tuple(replace(target, claim=claim) for target in plan.targets),
        choose("seed", plan.seed, held.seed),
        choose("dtype", plan.dtypes, held.dtypes),
        choose("family", plan.families, held.families),
    )
    return again, choose("problems", count, held.problems)
