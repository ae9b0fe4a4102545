"""Saved records of every kind: read one that may be damaged, render it, compare two."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pcd_reports.render import Changes, compare_runs, one_line, write_reports
from pcd_testing import Record

_KINDS = ("verify", "fuzz", "replay", "bench")
_NUMBER = (int, float)
_TYPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(["command", "created", "target", "family", "dtype", "check", "outcome"], str),
    **dict.fromkeys(["reason", "first", "second", "ruling", "name", "cause", "test"], str),
    **dict.fromkeys(["seed", "problems", "count", "decade", "index", "size", "step"], int),
    **dict.fromkeys(["seconds", "log_angle"], _NUMBER),
    **dict.fromkeys(["targets", "notes", "environment"], dict),
    **dict.fromkeys(["not_run", "families", "answers"], list),
}
_TABLES = (
    *("outcomes", "counts", "skips", "histograms", "pairs", "angles", "angle_errors"),
    *("worst", "findings", "disagreements"),
)


def read_record(path: Path) -> Record:
    """The record in a file, or in a folder of reports. Anything else raises ValueError."""
    try:
        path = path / "report.json" if path.is_dir() else path
        return _run_record(_read_json(path))
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {one_line(error, 400)}") from None


def render_record(record: Record, out_dir: Path) -> list[Path]:
    """Write the reports of its kind, and return their paths."""
    return write_reports(record, out_dir)


def compare_records(old: Record, new: Record) -> Changes:
    """What changed."""
    return compare_runs(old, new)


def _read_json(path: Path) -> Mapping[str, Any]:
    try:
        data = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"this is not JSON, or it is cut short: {error}") from None
    if not isinstance(data, dict) or "kind" not in data or "version" not in data:
        raise ValueError("this is not a run record: it lacks the fields `version` and `kind`")
    if data["kind"] not in _KINDS:
        got = one_line(repr(data["kind"]), 60)
        raise ValueError(f"a record's kind must be one of {', '.join(_KINDS)}; got {got}")
    return data


def _run_record(data: Mapping[str, Any]) -> Record:
    """`Record.from_json`, with the type of each field that a report relies on checked too."""
    try:
        record = Record.from_json(data)
    except (AttributeError, OverflowError) as error:
        raise ValueError(f"a field of the run record has the wrong type: {error}") from None
    for row in (data, *(row for table in _TABLES for row in data[table])):
        for name, value in row.items():
            texts = value if name in ("not_run", "families") else ()
            right = isinstance(value, _TYPES.get(name, object))
            if not right or not all(isinstance(text, str) for text in texts):
                raise ValueError(
                    f"the field {name!r} has the wrong type; got {one_line(repr(value), 60)}"
                )
    return record
