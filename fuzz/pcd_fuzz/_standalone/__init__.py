"""A pytest function for a failure, which needs only the target, torch and NumPy.

For each kind of target, `bodies` lists tests that any correct implementation passes, with literal
input and expected values. They are run in turn, and the first that the target fails is the one.
"""

import re
import textwrap
from itertools import islice
from pprint import pformat
from typing import Any

from pcd_testing import Target, Verdict
from pcd_testing._watch import TargetRaised, watch

from .._fatal import is_fatal
from . import _aggregator, _scalarizer, _solver
from ._source import Lines, importing, indented

_WRITERS: dict[str, Any] = {
    "solver": _solver,
    "aggregator": _aggregator,
    "weighting": _aggregator,
    "scalarizer": _scalarizer,
}
_STANDARD = ("copy", "faulthandler", "importlib", "io", "math", "pickle", "subprocess", "sys")
_IMPORTS = {name: f"import {name}" for name in (*_STANDARD, "np", "torch")} | {
    "importlib": "import importlib.util",
    "np": "import numpy as np",
}
_MOST_BODIES = 200
_PATIENCE = 30
"""The seconds that a test gives a target which hung."""


def standalone_test(verdict: Verdict, target: Target) -> str:
    """The source of a pytest function that fails as long as the target has this fault.

    This calls the target in this process, except for a hang or a crash. Where no test of its own
    shows the failure, the function calls the check in `pcd_testing`.
    """
    writer = _WRITERS[target.kind]
    if is_fatal(verdict):
        calls = [*importing(target), *writer.plain_calls(target, verdict)]
        return _function(verdict, target, _in_subprocess(calls))
    try:
        for body in islice(writer.bodies(target, verdict), _MOST_BODIES):
            if _fails(body, target, verdict):
                return _function(verdict, target, [*importing(target), "", *body])
    except TargetRaised:  # The target did not behave as it did a moment ago.
        pass
    return harness_test(verdict, target)


def harness_test(verdict: Verdict, target: Target) -> str:
    """The source of a pytest function that has the harness judge the verdict's case again."""
    assert verdict.case is not None
    options = f"device={target.device!r}, strict={target.strict}, partner={target.partner!r}"
    lines = [
        "from pcd_testing import Target, case_from_json, judge",
        *importing(target),
        "",
        f"case = case_from_json({pformat(verdict.case.to_json(), compact=True, sort_dicts=False)})",
        f"failures = judge(case, [Target({target.kind!r}, target, {options})]).failures",
        f"assert not [str(one) for one in failures if one.check == {verdict.check!r}]",
    ]
    return _function(verdict, target, _in_subprocess(lines) if is_fatal(verdict) else lines)


def _fails(body: Lines, target: Target, verdict: Verdict) -> bool:
    """Whether the body fails in the way that the verdict describes."""
    code = compile("\n".join(_with_imports(body)), "<test>", "exec")
    try:
        watch.call(exec, code, {"target": target.load()})
    except TargetRaised as raised:
        if verdict.outcome == "error":
            return raised.verdict().cause == verdict.cause
        if isinstance(raised.__cause__, AssertionError):
            return True
        return bool(isinstance(verdict.got, str) and raised.verdict().got == verdict.got)
    return False


def _with_imports(lines: Lines) -> Lines:
    text = "\n".join(lines)
    used = [line for name, line in _IMPORTS.items() if re.search(rf"(?<![\w./]){name}\.\w", text)]
    return [*used, *[""] * bool(used), *lines]


def _in_subprocess(lines: Lines) -> Lines:
    """Run the lines where a hang or a crash is a failed assertion, and not the end of pytest."""
    timer = f"faulthandler.dump_traceback_later({_PATIENCE}, exit=True)"
    script = "\n".join(_with_imports([timer, *lines, "print('returned')"]))
    escaped = script.replace("\\", "\\\\").replace('"""', '\\"\\"\\"')
    return [
        "from textwrap import dedent",
        "",
        f'script = """\n{textwrap.indent(escaped, "    ")}\n"""',
        "done = subprocess.run([sys.executable, '-c', dedent(script)], capture_output=True)",
        "assert b'returned' in done.stdout, (done.returncode, done.stderr)",
    ]


def _function(verdict: Verdict, target: Target, body: Lines) -> str:
    assert verdict.case is not None
    label = target.name.rpartition(":")[2]
    words = re.findall(r"[a-z0-9]+", f"{label} {verdict.check} {verdict.case.dtype}".lower())
    name = "_".join(["test", *words, f"{verdict.case.fingerprint % 16**4:04x}"])
    imports = _with_imports(body)[: -len(body)]
    if any(line.startswith("script = ") for line in body):
        imports = ["import subprocess", "import sys"]
    summary = '"""{}"""'.format(re.sub(r'[\\"\s]+', " ", f"{verdict.check}: {verdict.cause}."))
    return "\n".join([f"def {name}():", *indented([summary, *imports, *body]), ""])
