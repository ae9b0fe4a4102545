"""The tests that hold the certificates and the exact solve to the referee, as trials.

A wrong bound seldom gives a wrong answer, so the harness's checks alone would let it pass.
"""

import importlib.util
import itertools
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
FILES = (
    "property_tests/test_bounds.py",
    "tests/core/test_precisions.py",
    "tests/core/test_gramians.py",
    "tests/core/test_shortcuts.py",
)
#: As plain Python these take longer than a mutant is given, or they run only compiled code.
LEFT_OUT = (
    "test_a_batch_solves_its_hard_problems_as_single_calls_do",
    "test_a_hundred_degenerate_rows_are_solved_exactly",
    "test_rounding_errors_that_all_agree_stay_within_the_stated_bound",
)


class Property(NamedTuple):
    """One test with one choice of its parameters, and the lines that it runs."""

    name: str
    test: Callable[[], None]
    lines: frozenset[tuple[str, int]] = frozenset()
    seconds: float = 0.0

    def failure(self) -> str:
        """Return the test's name and why it fails, or nothing."""
        try:
            self.test()
        except (Exception, pytest.fail.Exception) as error:
            return f"a test of the proofs: {self.name}: {error!r}"
        return ""


def modules() -> Iterator[ModuleType]:
    """Import the test files."""
    for name in FILES:
        spec = importlib.util.spec_from_file_location(Path(name).stem, ROOT / name)
        assert spec is not None and spec.loader is not None
        # numba's cache finds a test's kernel by the name of its module.
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        yield module


def properties(module: ModuleType) -> Iterator[Property]:
    """Expand a module's tests, which take no fixtures, by their `parametrize` marks."""
    for name, test in vars(module).items():
        if name.startswith("test_") and name not in LEFT_OUT:
            choices = [list(_choices(*mark.args)) for mark in getattr(test, "pytestmark", ())]
            for chosen in itertools.product(*choices):
                yield Property(name, partial(test, **dict(itertools.chain(*chosen))))


def _choices(names: Any, values: Any) -> Iterator[list[tuple[str, Any]]]:
    for value in values:
        yield [(names, value)] if isinstance(names, str) else list(zip(names, value, strict=True))
