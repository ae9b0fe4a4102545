"""A script as a pytest function that needs only the target, torch and NumPy."""

import ast
import inspect
import math
import os
import re
import textwrap
from collections.abc import Iterable
from pathlib import Path
from pprint import pformat
from string import Template
from types import ModuleType
from typing import Any

import numpy as np

from pcd_reference import Problem, round_to

from .edits import to_digits
from .loading import Loadable, is_path
from .script import NAMES, Script, Statement, TensorLiteral
from .target import Target
from .vectors import Array
from .verdict import FATAL, Verdict

_WIDTH, _SHOWN = 80, 8
_PATIENCE = 30
"""The seconds that a test gives a target which hung."""


def print_test(verdict: Verdict, target: Target) -> str:
    """The source of a function that runs a failure's script.

    Where it has none, the function has the harness judge the case again.
    """
    assert verdict.case is not None
    script = verdict.script or _judging_again(verdict, target)
    if verdict.cause in FATAL:
        body = _in_subprocess(script, target, verdict.cause)
    else:
        body = print_script(script, target)
    label = f"{target.name.rpartition(':')[2]} {verdict.check} {verdict.case.dtype}".lower()
    name = "_".join(
        ["test", *re.findall(r"[a-z0-9]+", label), f"{verdict.case.fingerprint:016x}"[-4:]]
    )
    summary = re.sub(r'[\\"\s]+', " ", f"{verdict.check}: {verdict.cause}.")
    return f"def {name}():\n" + textwrap.indent(f'"""{summary}"""\n{body}\n', "    ")


def _judging_again(verdict: Verdict, target: Target) -> Script:
    assert verdict.case is not None
    code = """from pcd_testing import Claim, Target, case_from_json, judge
case = case_from_json($case)
judged = Target($kind, target, **$options, claim=Claim(**$claim))
assert not [str(one) for one in judge(case, [judged]).failures if one.check == $check]"""
    options = {name: getattr(target, name) for name in ("device", "strict", "partner", "method")}
    values = {"kind": target.kind, "options": options, "claim": vars(target.claim)}
    return (Statement(code, {"case": verdict.case.to_json(), "check": verdict.check, **values}),)


def _in_subprocess(script: Script, target: Target, cause: str) -> str:
    """Run the script where a hang or a crash is a failed assertion, and not the end of pytest."""
    timer = f"import faulthandler\nfaulthandler.dump_traceback_later({_PATIENCE}, exit=True)"
    program = print_script(
        (Statement(timer, {}), *script, Statement("print('returned')", {})), target
    )
    escaped = program.replace("\\", "\\\\").replace('"""', '\\"\\"\\"')
    return f'''import subprocess
import sys
from textwrap import dedent

script = """\n{textwrap.indent(escaped, "    ")}\n"""
done = subprocess.run([sys.executable, "-c", dedent(script)], capture_output=True)
assert b"returned" in done.stdout, ({cause!r}, done.returncode, done.stderr)'''


def print_script(script: Script, target: Target) -> str:
    """The imports and definitions that a script needs, and then its statements."""
    printer = _Printer()
    printer.targets.append(_importing(target, "target"))
    lines = [printer.statement(one) for one in script]
    printer.define(re.findall(r"(?<![\w.])\w+(?=[.(])", "\n".join(lines)), NAMES)
    parts = ["\n".join(sorted(printer.imports)), *printer.targets, *printer.definitions.values()]
    return "\n\n".join(filter(None, [*parts, "\n".join(lines)]))


class _Printer:
    """Turns values into source, and collects what that source needs."""

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.targets: list[str] = []
        self.definitions: dict[str, str] = {}

    def statement(self, statement: Statement) -> str:
        def fill(line: str) -> str:
            template, indent = Template(line), "\n" + " " * (len(line) - len(line.lstrip()))
            values = {k: self.value(k, statement.values[k]) for k in template.get_identifiers()}
            return template.substitute({k: v.replace("\n", indent) for k, v in values.items()})

        return "\n".join(map(fill, statement.code.splitlines()))

    def value(self, name: str, value: Any) -> str:
        if isinstance(value, TensorLiteral):
            options = f"dtype=torch.{value.dtype}"
            options += "" if value.device == "cpu" else f", device={value.device!r}"
            if not value.values.size:
                return f"torch.zeros({value.values.shape}, {options})"
            return (
                f"torch.tensor({_nested(shortest(value.values, value.dtype).tolist())}, {options})"
            )
        if isinstance(value, np.ndarray):
            if not value.size:
                return f"np.zeros({value.shape}, {value.dtype.name!r})"
            if value.dtype == np.float32:
                return f"np.array({_nested(shortest(value, 'float32').tolist())}, np.float32)"
            return f"np.array({_nested(value.tolist())})"
        if isinstance(value, Problem):
            self.imports.add("from types import SimpleNamespace")
            rows, tau = self.value("", value.rows), self.value("", value.tau)
            return f"SimpleNamespace(rows={rows}, tau={tau})"
        if isinstance(value, Loadable):
            if (lines := _importing(value, name)) not in self.targets:
                self.targets.append(lines)
            return name
        if inspect.isfunction(value) or inspect.isclass(value):
            self.define([value.__name__], {value.__name__: value})
            return str(value.__name__)
        if isinstance(value, dict):
            return pformat(value, compact=True, sort_dicts=False)
        return _nested(value.item() if isinstance(value, np.generic) else value)

    def define(self, names: Iterable[str], scope: dict[str, Any]) -> None:
        """Import or define those of the names that are in the scope, and all that they use."""
        for name in names:
            if name not in scope or name in self.definitions:
                continue
            value = scope[name]
            home = getattr(value, "__module__", None) or ""
            if isinstance(value, ModuleType):
                alias = "" if value.__name__ == name else f" as {name}"
                self.imports.add(f"import {value.__name__}{alias}")
            elif not callable(value):
                self.definitions[name] = f"{name} = {self.value(name, value)}"
            elif home.partition(".")[0] in ("dataclasses", "functools", "numpy", "torch", "typing"):
                self.imports.add(f"from {home} import {name}")
            else:
                tree = _Bare().visit(ast.parse(textwrap.dedent(inspect.getsource(value))))
                used = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]
                self.definitions[name] = ""
                self.define(
                    used, getattr(value, "__globals__", None) or vars(inspect.getmodule(value))
                )
                del self.definitions[name]  # It comes after what it uses.
                self.definitions[name] = ast.unparse(tree)


class _Bare(ast.NodeTransformer):
    """Drops annotations and docstrings, which name things that a test does not have."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value is None:
            return ast.AnnAssign(node.target, ast.Name("object"), None, 1)
        return ast.Assign([node.target], node.value, lineno=0)

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node


def shortest(values: Any, dtype: str) -> Array:
    """The numbers with the fewest digits that give the same ones in `dtype`."""
    array = short = np.asarray(values, np.float64)
    for digits in range(9, 0, -1) if dtype != "float64" else ():
        rounded = to_digits(array, digits)
        # torch rounds to a half type by way of float32, and NumPy at once.
        ways = round_to(rounded, dtype), round_to(round_to(rounded, "float32"), dtype)
        short = np.where((ways[0] == array) & (ways[1] == array), rounded, short)
    return short


def abridged(entries: Any, dtype: str = "float64") -> str:
    """The first few numbers of an array, or texts of a list, and how many more there are."""
    flat = entries.ravel() if isinstance(entries, np.ndarray) else entries
    shown = flat[:_SHOWN]
    if isinstance(shown, np.ndarray):
        shown = [repr(value).removesuffix(".0") for value in shortest(shown, dtype).tolist()]
    more = f", … {len(flat) - _SHOWN:,} more" if len(flat) > _SHOWN else ""
    return f"[{', '.join(shown)}{more}]"


def row_name(index: int) -> str:
    """g₁ for row 0, and so on."""
    return "g" + str(index + 1).translate(str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉"))


def _nested(value: Any) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", "math.inf").replace("nan", "math.nan")
    if not isinstance(value, list):
        return repr(value)
    items = list(map(_nested, value))
    line = ", ".join(items)
    if len(line) <= _WIDTH - 25:
        return f"[{line}]"
    nested = isinstance(value[0], (list, str))
    block = ",\n".join(items) if nested else textwrap.fill(line, _WIDTH, break_on_hyphens=False)
    return f"[\n{textwrap.indent(block, '    ')},\n]"


def _importing(target: Loadable, alias: str) -> str:
    """Statements that bind the alias to the target's function or class."""
    if isinstance(target.source, str):
        place, _, name = target.source.rpartition(":")
    else:
        place = getattr(target.source, "__module__", "__main__")
        name = getattr(target.source, "__qualname__", type(target.source).__qualname__)
    lines = []
    if is_path(place):
        path = Path(place).expanduser().resolve()
        # A test is made to be committed, so a relative path stays one.
        shown = str if Path(place).expanduser().is_absolute() else os.path.relpath
        path = path.parent if path.name == "__init__.py" else path
        if path.is_file() and not (path.parent / "__init__.py").is_file():
            return f"""import importlib.util
import sys
sys.path.append({shown(path.parent)!r})
spec = importlib.util.spec_from_file_location('under_test', {shown(path)!r})
module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
{alias} = module.{name}"""
        folder, place = path.parent, path.stem if path.is_file() else path.name
        while (folder / "__init__.py").is_file():
            folder, place = folder.parent, f"{folder.name}.{place}"
        lines += ["import sys", f"sys.path.insert(0, {shown(folder)!r})"]
    elif any(Path(place.partition(".")[0] + end).exists() for end in ("", ".py")):
        lines += ["import sys", "sys.path.append('.')"]
    if name.isidentifier() and not is_path(place):
        return "\n".join([*lines, f"from {place} import {name} as {alias}"])
    return "\n".join(
        [*lines, "import importlib", f"{alias} = importlib.import_module({place!r}).{name}"]
    )
