"""An explanation as plain text."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from pcd_reports.text import counted, listed, one_line
from pcd_testing.core.files import Json

_KINDS = {"jacobian": "Jacobian", "gramian": "Gramian", "training": "recorded training steps"}
_SHOWN_ENTRIES = 6
_WIDEST_MATRIX = 8


def as_text(found: Json) -> str:
    """Return what `pcd explain` prints for the result of `explain`."""
    sections = [_overview, _objectives, _cosines] if found["method"] == "pcd" else [_overview]
    parts = ["\n".join(section(found)) for section in (*sections, _solvers)]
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


def _reading(found: Json) -> Iterator[tuple[str, str]]:
    """Say how the file was read."""
    given = found["input"]
    if "steps" not in given:
        yield "Input", f"{given['kind']} case: shape {given['shape']}, {given['dtype']}"
        return
    settings, names = found["settings"], [row["name"] for row in found["objectives"]]
    (m, n), origins = given["shape"], given["origins"]
    columns = counted(n, "compacted column" if given["kind"] == "training" else "column")
    steps = f"step {given['step']:,} of {given['steps']:,}" if given["steps"] > 1 else "1 step"
    size = f"{counted(m, 'objective')} ({listed(names)}), {columns}, {steps}"
    yield "Input", f"{_KINDS[given['kind']]}: {size}, {given['dtype']} ({origins['dtype']})"
    taus = settings["tau"]
    shown = {
        "tau": number(taus[0]) if len(set(taus)) == 1 else vector(taus),
        "primary": "".join(names[settings["primary"] :][:1]),
    }
    if not settings["qp"]:
        shown |= {name: number(settings[name]) for name in ("beta", "eps")}
    how = [f"{name} {value} ({origins[name]})" for name, value in shown.items()]
    state = f"{settings['state']} state" + f" ({origins['state']})" * (settings["state"] == "saved")
    if found["method"] == "pcd":
        how.append("the bare QP, not normalised" if settings["qp"] else state)
    else:
        how = [f"{x} if {found['method']} takes it" for x in how if not x.endswith("(default)")]
    yield "Settings", ", ".join(how) or "none given"


def _overview(found: Json) -> Iterator[str]:
    status = found["status"] + " (undecidable)" * found["undecidable"]
    rows = [*_reading(found), ("Status", status)]
    if found["direction"] is not None:
        title = "Gradient" if found["method"] == "cosmos" else "Direction"
        rows.append((title, vector(found["direction"])))
    if found.get("weights") is not None:
        rows.append(("Weights", f"{vector(found['weights'])} on the raw gradients"))
    if (margin := found.get("margin")) is not None:
        low, high = found["margin_limits"]
        band = f"infeasible up to {low:.2g}, undecidable up to {high:.2g}"
        rows.append(("Margin", f"{number(margin)} ({band})"))
    for title, key in (("KKT residuals", "kkt"), ("Certificate", "farkas")):
        if found.get(key) is not None:
            rows.append((title, ", ".join(f"{k} {number(v, 2)}" for k, v in found[key].items())))
    if len(found.get("statuses", ())) > 1:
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
    rows = [("Solver", "Status", "Error", "Value", "Direction", "")]
    for row in found["solvers"]:
        answer = number(row["error"], 2), number(row["value"], 10), vector(row["direction"])
        note = ", ".join(
            filter(None, ["WRONG STATUS" * row["differs"], one_line(row["note"], 100)])
        )
        rows.append((row["name"], row["status"] or "-", *answer, note))
    filled = [column for column in zip(*rows, strict=True) if set(column[1:]) != {"-"}]
    return _table(list(zip(*filled, strict=True)))
