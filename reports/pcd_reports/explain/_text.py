"""An explanation as plain text."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from rich.cells import cell_len

Json = dict[str, Any]

_SOURCES = {
    "jacobian": "Jacobian",
    "gramian": "Gramian",
    "training": "recorded training step",
}
_SHOWN_ENTRIES = 6
_WIDEST_MATRIX = 8


def as_text(found: Json) -> str:
    """Return what `pcd explain` prints for the result of `explain`."""
    sections = [_cosmos] if found["input"]["kind"] == "cosmos" else _SECTIONS
    parts = ["\n".join(section(found)) for section in sections]
    return "\n\n".join([found["summary"], *filter(None, parts)])


def number(value: float | None, digits: int = 6) -> str:
    """Return a number in few digits, or a dash where there is none."""
    return "-" if value is None else f"{value + 0.0:.{digits}g}"


def vector(values: Sequence[float] | None, digits: int = 6) -> str:
    """Return a vector, with the middle of a long one left out."""
    if values is None:
        return "-"
    if len(values) <= _SHOWN_ENTRIES:
        return f"[{', '.join(number(value, digits) for value in values)}]"
    return f"{vector(values[:3], digits)[:-1]}, ..., {number(values[-1], digits)}]"


def _table(rows: Sequence[Sequence[str]], right: range = range(0)) -> Iterator[str]:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [gaps[i] + cell if i in right else cell + gaps[i] for i, cell in enumerate(row)]
        yield "  ".join(cells).rstrip()


def _overview(found: Json) -> Iterator[str]:
    given, settings = found["input"], found["settings"]
    m, n = given["shape"]
    size = "" if given["kind"] == "training" else f" of {m} x {n:,}"
    which = f", step {given['step']} of {given['steps']}" if given["steps"] > 1 else ""
    how = f"beta {settings['beta']:g}, eps {settings['eps']:g}, {settings['state']} state"
    rows = [
        ("Input", f"{given['dtype']} {_SOURCES[given['kind']]}{size}{which}"),
        ("Settings", "the bare QP, with no normalisation" if settings["qp"] else how),
        ("Status", found["status"] + (" (undecidable)" if found["undecidable"] else "")),
    ]
    if found["direction"] is not None:
        basis = " in the recording's compacted columns" if given["kind"] == "training" else ""
        rows.append(("Direction", vector(found["direction"]) + basis))
    if found["weights"] is not None:
        rows.append(("Weights", f"{vector(found['weights'])} on the raw gradients"))
    if (margin := found["margin"]) is not None:
        low, high = found["margin_limits"]
        band = f"infeasible up to {low:.2g}, undecidable up to {high:.2g}"
        rows.append(("Margin", f"{number(margin)} ({band})"))
    for title, key in (("KKT residuals", "kkt"), ("Certificate", "farkas")):
        if found[key] is not None:
            rows.append((title, ", ".join(f"{k} {number(v, 2)}" for k, v in found[key].items())))
    if len(found["statuses"]) > 1:
        rows.append(("Steps so far", _history(found["statuses"])))
    return _table(rows)


def _history(statuses: list[str]) -> str:
    parts = []
    for status, count in Counter(statuses).most_common():
        steps = [str(i + 1) for i, other in enumerate(statuses) if other == status]
        which = f" (--step {', '.join(steps[:5])}{', ...' if count > 5 else ''})"
        parts.append(f"{count:,} {status}{'' if status == 'optimal' else which}")
    return ", ".join(parts)


def _objectives(found: Json) -> Iterator[str]:
    keys = ("norm", "scale", "cosine", "tau", "progress", "multiplier")
    rows = [("Objective", *(key.capitalize() for key in keys), "Constraint")]
    for row in found["objectives"]:
        rows.append((row["name"], *(number(row[key], 4) for key in keys), row["constraint"]))
    return _table(rows, right=range(1, len(keys) + 1))


def _cosines(found: Json) -> Iterator[str]:
    names, cosines = [row["name"] for row in found["objectives"]], found["cosines"]
    if len(names) < 3 or found["status"] == "non_finite":
        return iter(())
    if len(names) <= _WIDEST_MATRIX:
        rows = [[name, *map(_cosine, row)] for name, row in zip(names, cosines, strict=True)]
        return _table([["Cosines", *names], *rows], right=range(1, len(names) + 1))
    pairs = [(x, i, j) for j, row in enumerate(cosines) for i, x in enumerate(row[:j])]
    lowest = sorted(pair for pair in pairs if not math.isnan(pair[0]))[:5]
    rows = [[f"{names[i]} and {names[j]}", _cosine(value)] for value, i, j in lowest]
    return _table([["Most opposed", "Cosine"], *rows], right=range(1, 2))


def _cosine(value: float) -> str:
    return "-" if math.isnan(value) else f"{round(value, 4) + 0.0:.4f}"


def _solvers(found: Json) -> Iterator[str]:
    rows = [("Solver", "Status", "Error", "Direction", "")]
    for row in found["solvers"]:
        answer = (row["status"] or "-", number(row["error"], 2), vector(row["direction"]))
        note = ", ".join(filter(None, ["WRONG STATUS" * row["differs"], row["note"]]))
        rows.append((row["name"], *answer, note))
    if found["direction"] is None:
        rows = [(*row[:3], row[4]) for row in rows]  # type: ignore[misc]
    return _table(rows, right=range(2, 3))


def _cosmos(found: Json) -> Iterator[str]:
    rows = [("Solver", "Value", "Gradient", "")]
    for row in found["solvers"]:
        rows.append((row["name"], number(row["value"], 10), vector(row["direction"]), row["note"]))
    return _table(rows)


_SECTIONS = [_overview, _objectives, _cosines, _solvers]
