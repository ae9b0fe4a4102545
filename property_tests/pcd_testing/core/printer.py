"""A script as a pytest function that needs only the target, torch and NumPy."""

import inspect
import operator
import os
import re
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from pprint import pformat
from typing import Any

from .folders import locate
from .loading import Loadable, is_path
from .script import Script, Statement, assert_true, assert_within, literal
from .sources import Sources, Unprintable, bare_source
from .target import Target
from .verdict import FATAL, Verdict
from .watchdog import tag

_PATIENCE = 30
"""The seconds that a test gives a target which hung."""
_SYNTAX: dict[Callable[..., Any], str] = {
    literal: "{}",
    assert_true: "assert {}, {}",
    assert_within: "assert {} <= {}, {}",
    operator.getitem: "{}[{}]",
    operator.matmul: "{} @ {}",
    operator.truediv: "{} / {}",
}
"""The functions that Python has syntax for."""


def print_test(verdict: Verdict, target: Target) -> str:
    """The source of a function that makes the calls of a failure's script.

    Where there is no script, or it cannot be printed, the function has the harness judge the case.
    """
    assert verdict.case is not None
    body = _judging_again(verdict, target)
    if verdict.script:
        with suppress(Unprintable):
            body = _print_script(verdict.script, target)
    if verdict.cause in FATAL:
        body = _in_subprocess(body, verdict.cause)
    place, _, short_name = target.name.rpartition(":")
    label = f"{short_name} {verdict.check} {verdict.case.dtype}".lower()
    suffix = f"{verdict.case.fingerprint ^ tag(place):016x}"[-4:]
    name = "_".join(["test", *re.findall(r"[a-z0-9]+", label), suffix])
    summary = re.sub(r'[\\"\s]+', " ", f"{verdict.check}: {verdict.cause}.")
    return f"def {name}():\n" + textwrap.indent(f'"""{summary}"""\n{body}\n', "    ")


def _judging_again(verdict: Verdict, target: Target) -> str:
    assert verdict.case is not None
    names = "device", "strict", "partner", "method", "claim", "arrays"
    options = ", ".join(f"{name}={getattr(target, name)!r}" for name in names)
    judging = f"""assert {verdict.check!r} in CHECKS, "import the module that adds this check"
case = case_from_json({pformat(verdict.case.to_json(), compact=True, sort_dicts=False)})
judged = Target({target.kind!r}, target, {options})
assert not [str(one) for one in judge(case, [judged]).failures if one.check == {verdict.check!r}]"""
    imports = "from pcd_testing import CHECKS, Claim, Target, case_from_json, judge"
    return f"{imports}\n\n{_importing(target, 'target', judging)}"


def _in_subprocess(body: str, cause: str) -> str:
    """Run the body where a hang or a crash is a failed assertion, and not the end of pytest."""
    timer = f"import faulthandler\nfaulthandler.dump_traceback_later({_PATIENCE}, exit=True)"
    program = f"{timer}\n\n{body}\nprint('returned')"
    escaped = program.replace("\\", "\\\\").replace('"""', '\\"\\"\\"')
    return f'''import subprocess
import sys
from textwrap import dedent

script = """\n{textwrap.indent(escaped, "    ")}\n"""
done = subprocess.run([sys.executable, "-c", dedent(script)], capture_output=True)
assert b"returned" in done.stdout, ({cause!r}, done.returncode, done.stderr)'''


def _print_script(script: Script, target: Target) -> str:
    """The imports and definitions that a script needs, and then its calls."""
    sources, targets, names = Sources(), {target.source: "target"}, {}
    loads = [one for one in script if one.function is Loadable.load]
    for one in loads:
        names[one] = targets.setdefault(one.args[0].source, f"other_target_{len(targets)}")
    bindings = {names[one]: one.args[0] for one in loads}

    def source(value: Any) -> str | Statement:
        return value if type(value) is Statement else sources.of(value)

    calls = {
        one: (
            _SYNTAX.get(one.function) or sources.of(one.function),
            list(map(source, one.args)),
            {name: source(value) for name, value in one.kwargs.items()},
        )
        for one in script
        if one not in names
    }
    names |= _variables(tuple(calls), {*sources.bound, *targets.values()})
    lines = []
    for one, (function, args, kwargs) in calls.items():
        texts = [value if isinstance(value, str) else names[value] for value in args]
        texts += [f"{k}={v if isinstance(v, str) else names[v]}" for k, v in kwargs.items()]
        is_syntax = one.function in _SYNTAX
        line = function.format(*texts) if is_syntax else f"{function}({', '.join(texts)})"
        lines.append(f"{names[one]} = {line}" if one in names else line)
    body = "\n\n".join([*sources.definitions, "\n".join(lines)])
    for alias, loaded in reversed(bindings.items()):
        body = _importing(loaded, alias, body)
    return "\n\n".join(filter(None, ["\n".join(sorted(sources.imports)), body]))


def _variables(script: Script, reserved: set[str]) -> dict[Statement, str]:
    """Name each result after the parameter that first takes it, and reuse names that are free."""
    wishes: dict[Statement, str] = {}
    last_use: dict[Statement, int] = {}
    for one in script:
        for parameter, value in [
            *zip(_parameters(one), one.args, strict=False),
            *one.kwargs.items(),
        ]:
            if type(value) is Statement:
                wishes.setdefault(value, parameter)
        last_use |= dict.fromkeys(one.inputs(), one.serial)
    names, taken_until = {}, dict.fromkeys(reserved, script[-1].serial)
    for one in filter(last_use.__contains__, script):
        wish = one.name or wishes.get(one, "value")
        options = (wish, *(f"{wish}_{k}" for k in range(2, len(script) + 2)))
        names[one] = next(name for name in options if taken_until.get(name, 0) <= one.serial)
        taken_until[names[one]] = last_use[one]
    return names


def _parameters(statement: Statement) -> list[str]:
    if not inspect.isfunction(statement.function):
        return []
    code = statement.function.__code__
    return [name.strip("_") or "value" for name in code.co_varnames[: code.co_argcount]]


def _importing(target: Loadable, alias: str, then: str) -> str:
    """Statements that bind the alias to the target's function or class, and go on with `then`."""
    if isinstance(target.source, str):
        place, _, name = target.source.rpartition(":")
    else:
        place = getattr(target.source, "__module__", "__main__")
        name = getattr(target.source, "__qualname__", type(target.source).__qualname__)
    if not is_path(place):
        return f"{_importing_module(place, name, alias)}\n\n{then}"
    root, inner = locate(place)
    # A test is made to be committed, so a relative path stays one.
    shown = str if Path(place).expanduser().is_absolute() else os.path.relpath
    body = textwrap.indent(f"{alias} = module.{name}\n\n{then}", "    ")
    return f"""from contextlib import contextmanager

@contextmanager
{bare_source(imported)}

with imported({shown(root.path)!r}, {root.name + inner!r}) as module:
{body}"""


def _importing_module(place: str, name: str, alias: str) -> str:
    is_here = any(Path(place.partition(".")[0] + end).exists() for end in ("", ".py"))
    lines = ["import sys", "sys.path.append('.')"] * is_here
    if name.isidentifier():
        return "\n".join([*lines, f"from {place} import {name} as {alias}"])
    return "\n".join(
        [*lines, "import importlib", f"{alias} = importlib.import_module({place!r}).{name}"]
    )


def imported(root: str, module: str) -> Iterator[Any]:
    """Yield a module of a file or a package, and leave nothing of its folder to a later test."""
    import importlib.util
    import sys
    from pathlib import Path

    path, top = Path(root).resolve(), module.partition(".")[0]
    namesakes = {x: sys.modules.pop(x) for x in list(sys.modules) if x.split(".")[0] == top}
    before, search_path = set(sys.modules), list(sys.path)
    file = path / "__init__.py" if path.is_dir() else path
    spec: Any = importlib.util.spec_from_file_location(top, file)
    sys.modules[top] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    try:
        spec.loader.exec_module(sys.modules[top])
        yield importlib.import_module(module)
    finally:
        sys.path[:] = search_path
        for name in set(sys.modules) - before:
            start, origin = name.split(".")[0], getattr(sys.modules[name], "__file__", None)
            if start == top or str(origin).startswith(str(path.parent / start)):
                del sys.modules[name]
        sys.modules.update(namesakes)
