"""What a check does to a target, as data: Python statements and the values that they are given.

An `Interpreter` runs each statement as the check makes it. The same statements, with the check's
own assertion, are what `printer` turns into a test, so the two cannot differ.
"""

import copy
import io
import math
import pickle
import textwrap
from collections.abc import Mapping
from functools import lru_cache
from itertools import count
from string import Template
from types import CodeType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import torch

from . import vectors
from .loading import Loadable
from .vectors import Array
from .watchdog import Interrupted, watchdog

if TYPE_CHECKING:
    from .target import Target

_HELPERS = ("distance", "equal", "norm", "relative_error", "to_array", "to_vector", "unit")
NAMES: dict[str, Any] = {
    **{module.__name__: module for module in (copy, io, math, pickle, torch)},
    "np": np,
    **{name: getattr(vectors, name) for name in _HELPERS},
}
"""What every statement and assertion can use. Statements also have `target`."""
_serials = count()


class TensorLiteral(NamedTuple):
    """A value that stands for a fresh tensor of these numbers, which `dtype` must hold."""

    values: Array
    dtype: str
    device: str = "cpu"


class Statement(NamedTuple):
    """Python source in which `$name` stands for `values[name]`.

    A value is plain data, an array, a `TensorLiteral`, another `Target`, or a function or class
    whose source can be printed.
    """

    code: str
    values: Mapping[str, Any]


Script = tuple[Statement, ...]


class Observed(NamedTuple):
    """A value that came of a target, and the expression that gives it after `stop` statements."""

    value: Any
    source: Statement
    interpreter: "Interpreter"
    stop: int
    label: str = ""
    """What it is, in words for a report."""

    def beside(self, value: Any, code: str, label: str = "", /, **values: Any) -> "Observed":
        """Another value, which `code` gives at the same point of the script."""
        return Observed(value, Statement(code, values), self.interpreter, self.stop, label)

    def map(self, code: str, /, **values: Any) -> "Observed":
        """The value of an expression in which `$it` stands for this one."""
        compiled, _ = _compile(code, "eval")
        names = {f"_{name}": value for name, value in values.items()}
        value = eval(compiled, NAMES | names | {"_it": self.value})
        whole = _with_it(code, self.source.code)
        return self.beside(value, whole, self.label, **self.source.values, **values)


@lru_cache(maxsize=4096)
def _compile(code: str, mode: Literal["exec", "eval"]) -> tuple[CodeType, dict[str, str]]:
    """The code, and the variable that holds each of its values."""
    variables = {name: f"_{name}" for name in Template(code).get_identifiers()}
    return compile(Template(code).substitute(variables), "<script>", mode), variables


@lru_cache(maxsize=4096)
def _with_it(code: str, it: str) -> str:
    return Template(code).safe_substitute(it=f"({it})")


def catching(code: str) -> str:
    """Statements that run the code, and set `refused` to whether it raised."""
    body = textwrap.indent(f"{code}\nrefused = False", "    ")
    return f"try:\n{body}\nexcept Exception:\n    refused = True"


class Interpreter:
    """Runs statements on one target, under the watchdog, and keeps them as a script.

    With no target the statements are the harness's own, and so is any exception.
    """

    def __init__(self, target: "Target | None") -> None:
        self.statements: list[Statement] = []
        self.names: dict[str, Any] = NAMES | ({"target": target.load()} if target else {})
        self.serial = next(_serials)

    def do(self, code: str, /, **values: Any) -> None:
        """Run statements. If the target raises, so does this, with `TargetRaised`."""
        statement = Statement(code, values)
        self._run(exec, "exec", statement)
        self.statements.append(statement)

    def read(self, code: str, /, **values: Any) -> Observed:
        """Evaluate an expression that changes nothing."""
        source = Statement(code, values)
        return Observed(self._run(eval, "eval", source), source, self, len(self.statements))

    def refuses(self, code: str, /, **values: Any) -> Observed:
        """Run statements, and observe whether they raised."""
        self.do(catching(code), **values)
        return self.read("refused")

    def _run(self, run: Any, mode: Literal["exec", "eval"], statement: Statement) -> Any:
        (compiled, variables), names = _compile(statement.code, mode), self.names
        for name, variable in variables.items():
            value = statement.values[name]
            if type(value) is TensorLiteral:
                value = vectors.to_tensor(*value)
            elif mode == "exec" and isinstance(value, (np.ndarray, list)):
                value = value.copy()  # The target may write to it.
            elif isinstance(value, Loadable):
                value = value.load()
            names[variable] = value
        if "target" not in names:
            return run(compiled, names)
        try:
            return watchdog.call(run, compiled, names)
        except Interrupted as error:
            error.script = (*self.statements, statement)
            raise


def evaluate(expression: str, values: Mapping[str, Any]) -> Any:
    """The value of an expression on observed and plain values, which it uses by name."""
    names = NAMES.copy()
    for name, value in values.items():
        names[name] = value.value if type(value) is Observed else value
    return eval(_compile(expression, "eval")[0], names)


def asserting(condition: str, message: str, values: Mapping[str, Any]) -> Script:
    """The script that brings about the values which a condition uses, and then asserts it."""
    used = {k: v for k, v in values.items() if k in _compile(condition, "eval")[0].co_names}
    observed = {name: value for name, value in used.items() if type(value) is Observed}
    script: list[Statement] = []
    done: dict[int, int] = {}
    for name, (_, source, interpreter, stop, _) in sorted(
        observed.items(), key=lambda item: (item[1].interpreter.serial, item[1].stop)
    ):
        script += interpreter.statements[done.get(interpreter.serial, 0) : stop]
        done[interpreter.serial] = stop
        if source.code != name:
            script.append(Statement(f"{name} = {source.code}", source.values))
    script += [
        Statement(f"{k} = $value", {"value": v}) for k, v in used.items() if k not in observed
    ]
    return (*script, Statement(f"assert {condition}, $message", {"message": message}))
