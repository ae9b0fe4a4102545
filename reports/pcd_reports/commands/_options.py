"""The options that several commands share, and the plan that comes of them."""

import functools
import inspect
import os
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from pcd_reports.cli import refuse

if TYPE_CHECKING:
    from pcd_testing import ExpectedFailure, Plan, Tally, Target, Workers


def _option(flag: str, metavar: str, panel: str, text: str, **more: Any) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel=panel, **more)


def _source(flag: str, text: str) -> Any:
    return _option(flag, "S", "Targets", f"{text} S is module:name or path:name.")


Names = Annotated[
    list[str] | None,
    _option(
        "--target",
        "NAME",
        "Targets",
        "pcd, pcd-triton, torchjd, daqp, quadprog, or one part such as pcd.PCD. Each target option "
        "can be repeated; with none, the target is pcd.",
    ),
]
Solvers = Annotated[list[str] | None, _source("--solver", "Called as name(gramian, tau).")]
Aggregators = Annotated[
    list[str] | None, _source("--aggregator", "Built with tau, beta and eps; takes a Jacobian.")
]
Weightings = Annotated[
    list[str] | None, _source("--weighting", "Built with tau, beta and eps; takes a Gramian.")
]
Scalarizers = Annotated[
    list[str] | None, _source("--scalarizer", "Built with lambda_ and weights; takes losses.")
]
Trainers = Annotated[
    list[str] | None,
    _source("--trainer", "Built with params, tau, beta and eps; its backward takes losses."),
]
MethodName = Annotated[
    str,
    _option(
        "--method",
        "NAME",
        "Targets",
        "What the targets implement: pcd, dualproj, upgrad, mgda, or a method of a --plugin.",
    ),
]
Plugins = Annotated[
    list[str] | None,
    _option(
        "--plugin",
        "MODULE",
        "Targets",
        "A module or file that registers checks, families or methods.",
    ),
]
Rtol = Annotated[
    float,
    _option(
        "--rtol", "X", "Claim", "An answer this near the right one passes every numeric check."
    ),
]
Scope = Annotated[
    str,
    _option("--scope", "all|ordinary", "Claim", "ordinary is only such input as training brings."),
]
MaxObjectives = Annotated[
    int | None, _option("--max-objectives", "M", "Claim", "Nothing larger is drawn.")
]
Device = Annotated[str, _option("--device", "DEVICE", "Targets", "Where the tensors live.")]
ExpectedFailures = Annotated[
    Path | None,
    _option("--expected-failures", "FILE", "Targets", "A TOML file of accepted failures."),
]
Seed = Annotated[int, _option("--seed", "N", "Problems", "The same seed gives the same verdicts.")]
Dtypes = Annotated[
    list[str] | None,
    _option("--dtype", "D", "Problems", "float64, float32, float16 or bfloat16. Can be repeated."),
]
Families = Annotated[
    list[str] | None,
    _option("--family", "NAME", "Problems", "Draw from this family only. Can be repeated."),
]
WorkerCount = Annotated[
    int | None,
    _option("--workers", "N", "Running", "Processes. Default: one per core, up to 8.", min=1),
]
Timeout = Annotated[
    float, _option("--timeout", "SECONDS", "Running", "How long one call of a target may take.")
]
Out = Annotated[Path, _option("--out", "DIR", "Running", "Where the reports go.")]


class Chosen(NamedTuple):
    """What the target options come to."""

    targets: tuple["Target", ...]
    named: bool
    """Whether the user named any, where otherwise they are our own."""
    device: str


def _choose(
    target: Names = None,
    solver: Solvers = None,
    aggregator: Aggregators = None,
    weighting: Weightings = None,
    scalarizer: Scalarizers = None,
    trainer: Trainers = None,
    method: MethodName = "pcd",
    plugin: Plugins = None,
    device: Device = "cpu",
    rtol: Rtol = 0.0,
    scope: Scope = "all",
    max_objectives: MaxObjectives = None,
) -> Chosen:
    from dataclasses import replace

    from pcd_testing import Claim, Target, built_in

    _check_device(device)
    load_plugins(plugin)
    kinds = {"solver": solver, "aggregator": aggregator, "weighting": weighting}
    kinds |= {"scalarizer": scalarizer, "trainer": trainer}
    other = "" if method == "pcd" else method  # Each kind then has its default method.
    try:
        claim = Claim(rtol, scope, max_objectives)
        own = [
            Target(kind, source, device=device, method=other)
            for kind, sources in kinds.items()
            for source in sources or ()
        ]
        names = target or ([] if own else ["pcd"])
        found = [one for name in names for one in built_in(name, device, method=other)]
    except ValueError as error:
        refuse(error)
    return Chosen(
        tuple(replace(one, claim=claim) for one in (*found, *own)), bool(target or own), device
    )


def with_targets(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the target options in place of its parameter `chosen`."""
    own, shared = (inspect.signature(one).parameters for one in (command, _choose))

    @functools.wraps(command)
    def choosing(**given: Any) -> None:
        command(chosen=_choose(**{name: given.pop(name) for name in shared}), **given)

    merged = [
        new for old in own.values() for new in (shared.values() if old.name == "chosen" else [old])
    ]
    choosing.__signature__ = inspect.Signature(merged)  # type: ignore[attr-defined]
    choosing.__annotations__ = {one.name: one.annotation for one in merged}
    return choosing


def load_plugins(places: Iterable[str] | None) -> None:
    """Import the modules that add to the harness. One that fails exits 2."""
    from pcd_testing.core.loading import import_module
    from pcd_testing.core.watchdog import describe

    for place in places or ():
        try:
            import_module(place)
        except Exception as error:
            refuse(f"cannot load the plugin {place}: {describe(error)}")


def _check_device(device: str) -> None:
    import torch

    try:
        torch.zeros(1, device=device).tolist()
    except (RuntimeError, AssertionError, ImportError) as error:
        refuse(
            f"device must be one that torch can use here; got {device!r}: {error}".splitlines()[0]
        )


def make_plan(
    targets: Iterable["Target"],
    seed: int,
    dtypes: Iterable[str] | None,
    families: Iterable[str] | None,
    *,
    thorough: bool = True,
) -> "Plan":
    """The plan, in all four dtypes unless some are given. A wrong option exits 2."""
    from pcd_reference import DTYPES
    from pcd_testing import Plan

    try:
        return Plan(tuple(targets), seed, tuple(dtypes or DTYPES), tuple(families or ()), thorough)
    except ValueError as error:
        refuse(error)


def read_expected(path: Path | None) -> tuple["ExpectedFailure", ...]:
    """The entries of an expected-failure file, if there is one. A bad file exits 2."""
    from pcd_testing import read_expected_failures

    try:
        return read_expected_failures(path) if path else ()
    except ValueError as error:
        refuse(error)


def make_folder(out: Path) -> None:
    """Create the folder for the reports before any work is done, or exit 2."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        refuse(f"--out must be a folder that can be written; got {out}: {error.strerror}")
    if not os.access(out, os.W_OK | os.X_OK):
        refuse(f"--out must be a folder that can be written; got {out}")


def default_workers() -> int:
    """One for each core that this process may use, up to 8."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, 8)


def start_workers(
    targets: Iterable["Target"], count: int | None, problems: int, timeout: float
) -> "Workers":
    """Workers that have been seen to load every target. One that cannot be loaded exits 2."""
    from pcd_testing import Workers, load_targets

    try:
        workers = Workers(min(count or default_workers(), -(-problems // 50)), timeout)
    except ValueError as error:
        refuse(error)
    try:
        workers.call(load_targets, tuple(targets))
    except BaseException as error:
        workers.close()
        if isinstance(error, ValueError):
            refuse(error)
        raise
    return workers


def repeat_command(context: typer.Context, **settled: object) -> str:
    """The command line that repeats this call. `settled` gives the values that defaults came to."""
    words = ["pcd", str(context.info_name)]
    for parameter in context.command.params:
        name = str(parameter.name)
        value = settled.get(name, context.params.get(name))
        if value is None or (name not in settled and str(value) == str(parameter.default)):
            continue
        flag = parameter.opts[0] if parameter.opts[0].startswith("-") else None
        if isinstance(value, bool):
            words += parameter.opts[:1] if value else parameter.secondary_opts[:1]
            continue
        for one in value if isinstance(value, (list, tuple)) else [value]:
            words += [flag, str(one)] if flag else [str(one)]
    return shlex.join(words)


def not_run(plan: "Plan") -> list[str]:
    """What a run of this plan leaves out, one sentence each."""
    from pcd_reference import DTYPES

    sentences = []
    if not any(target.device.startswith("cuda") for target in plan.targets):
        sentences.append("CUDA was not run.")
    if left_out := [dtype for dtype in DTYPES if dtype not in plan.dtypes]:
        sentences.append(f"No problems were drawn in {_listed(left_out, 'or')}.")
    if plan.families:
        sentences.append(f"No family was run other than {_listed(plan.families, 'and')}.")
    return sentences


def not_drawn(plan: "Plan", tally: "Tally") -> list[str]:
    """What the plan would have drawn in a longer run."""
    seen = {name for _, family, dtype, _ in tally.outcomes for name in (family, dtype)}
    sentences = []
    if dtypes := [name for name in plan.dtypes if name not in seen]:
        sentences.append(f"No problem came up in {_listed(dtypes, 'or')}.")
    if families := [one.name for one in plan.drawn if one.name not in seen]:
        sentences.append(f"No problem came up of {_listed(families, 'or')}.")
    return sentences


def _listed(names: Iterable[str], conjunction: str) -> str:
    *most, last = names
    return f"{', '.join(most)} {conjunction} {last}" if most else last
