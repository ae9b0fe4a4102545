"""Numbers, arrays and imports as Python source."""

import math
import os
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from pcd_reference import round_to
from pcd_testing import Target
from pcd_testing._targets import BUILT_IN

from .._edits import to_digits

Lines = list[str]
_WIDTH = 80


def number(value: float) -> str:
    """A float that reads back as itself."""
    value = float(value)
    return (
        repr(value)
        if math.isfinite(value)
        else repr(value).replace("i", "math.i").replace("nan", "math.nan")
    )


def limit(value: float) -> str:
    """A tolerance, rounded up to three digits."""
    return number(float(to_digits(value * 1.005, 3)))


def literal(values: Any, dtype: str = "float64") -> str:
    """Nested lists, with the fewest digits that give the same numbers in `dtype`."""
    array = np.asarray(values, np.float64)
    short = array
    for digits in range(9, 0, -1) if dtype != "float64" else ():
        rounded = to_digits(array, digits)
        # torch rounds to a half type by way of float32, and NumPy at once.
        ways = round_to(rounded, dtype), round_to(round_to(rounded, "float32"), dtype)
        short = np.where((ways[0] == array) & (ways[1] == array), rounded, short)
    return _nested(short.tolist())


def _nested(value: Any) -> str:
    if not isinstance(value, list):
        return number(value)
    items = list(map(_nested, value))
    line = ", ".join(items)
    if len(line) <= _WIDTH - 25:
        return f"[{line}]"
    rows = items if isinstance(value[0], list) else None
    block = ",\n".join(rows) if rows else textwrap.fill(line, _WIDTH, break_on_hyphens=False)
    return f"[\n{textwrap.indent(block, '    ')},\n]"


def tensor(values: Any, dtype: str, device: str = "cpu") -> str:
    """A tensor of exactly these numbers."""
    array = np.asarray(values)
    options = f"dtype=torch.{dtype}" + ("" if device == "cpu" else f", device={device!r}")
    if not array.size:
        return f"torch.zeros({array.shape}, {options})"
    return f"torch.tensor({literal(array, dtype)}, {options})"


def ndarray(values: Any, dtype: str = "float64") -> str:
    """A NumPy array of exactly these numbers."""
    return f"np.array({literal(values, dtype)}{'' if dtype == 'float64' else f', np.{dtype}'})"


def indented(lines: Lines) -> Lines:
    """The lines, one level deeper."""
    return [textwrap.indent(line, "    ") for line in lines]


def must_raise(lines: Lines, what: str) -> Lines:
    """Statements that fail unless the lines raise."""
    otherwise = f"    raise AssertionError({what + ' is accepted'!r})"
    return ["try:", *indented(lines), "except Exception:", "    pass", "else:", otherwise]


def importing(target: Target) -> Lines:
    """Statements that bind the name `target` to the target's function or class."""
    if isinstance(target.source, str):
        place, _, name = target.source.rpartition(":")
    else:
        place = getattr(target.source, "__module__", "__main__")
        name = getattr(target.source, "__qualname__", target.name)
    lines = []
    if place.endswith(".py") or not all(part.isidentifier() for part in place.split(".")):
        path = Path(place).expanduser().resolve()
        # A test is made to be committed, so a relative path stays one.
        relative = not Path(place).expanduser().is_absolute()
        shown: Callable[[Path], str] = os.path.relpath if relative else os.fspath
        path = path.parent if path.name == "__init__.py" else path
        if path.is_file() and not (path.parent / "__init__.py").is_file():
            return _loading_file(shown(path.parent), shown(path), name)
        folder, place = path.parent, path.stem if path.is_file() else path.name
        while (folder / "__init__.py").is_file():
            folder, place = folder.parent, f"{folder.name}.{place}"
        lines.append(f"sys.path.insert(0, {shown(folder)!r})")
    elif _is_in_this_folder(target, place.partition(".")[0]):
        lines.append("sys.path.append('.')")
    if name.isidentifier() and all(part.isidentifier() for part in place.split(".")):
        return [*lines, f"from {place} import {name} as target"]
    return [*lines, f"target = importlib.import_module({place!r}).{name}"]


def _is_in_this_folder(target: Target, module: str) -> bool:
    built_in = any(target.source == one.source for group in BUILT_IN.values() for one in group)
    return not built_in and (Path(module).is_dir() or Path(f"{module}.py").is_file())


def _loading_file(folder: str, file: str, name: str) -> Lines:
    return [
        f"sys.path.append({folder!r})",
        f"spec = importlib.util.spec_from_file_location('under_test', {file!r})",
        "module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)",
        "spec.loader.exec_module(module)",
        f"target = module.{name}",
    ]
