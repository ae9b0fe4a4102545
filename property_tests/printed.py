"""Running the tests that the harness prints."""

import ast
import re
import sys

import pytest

from pcd_fuzz import standalone_test
from pcd_testing.core.watchdog import describe


def run_printed(source, replacements=(), **namespace):
    """Execute a printed test, after replacing parts of its source."""
    for old, new in replacements:
        assert old in source
        source = source.replace(old, new)
    exec(source, namespace)
    (function,) = (value for name, value in namespace.items() if name.startswith("test_"))
    path = list(sys.path)
    try:
        function()
    finally:
        sys.path[:] = path


def assert_shows(verdict, target, *sound):
    """The printed test stands alone, fails for the verdict's reason, and passes on the others."""
    source = standalone_test(verdict, target)
    imported = {
        name.partition(".")[0]
        for node in ast.walk(ast.parse(source))
        if isinstance(node, (ast.Import, ast.ImportFrom))
        for name in ([node.module] if hasattr(node, "module") else [a.name for a in node.names])
    }
    assert imported - sys.stdlib_module_names <= {"numpy", "torch", "planted", "pcd"}, source
    with pytest.raises(Exception) as raised:
        run_printed(source)
    assert describe(raised.value) in (f"AssertionError: {verdict.cause}", str(verdict.got)), source
    binding = re.search(r"target = .*|from \S+ import \S+ as target", source).group()
    for one in sound:
        run_printed(source, [(binding, "target = correct")], correct=one.load())
