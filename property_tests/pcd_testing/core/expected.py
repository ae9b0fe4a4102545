"""A project's own list of the failures that it knows of and accepts, each with a reason."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from .files import require_version

_VERSION = 1
_FILTERS = ("check", "target", "family", "dtype")


@dataclass(frozen=True)
class ExpectedFailure:
    """One entry. Each filter lists names or shell-style patterns, any of which may match."""

    reason: str
    check: tuple[str, ...] = ("*",)
    target: tuple[str, ...] = ("*",)
    family: tuple[str, ...] = ("*",)
    dtype: tuple[str, ...] = ("*",)
    max_error: float | None = None
    """It covers no larger relative error, and so no nan, wrong status or exception."""

    def covers(self, target: str, family: str, dtype: str, check: str, error: float = 0.0) -> bool:
        """Whether a failure in this place, with this relative error, is expected."""
        return (self.max_error is None or error <= self.max_error) and all(
            any(name == pattern or fnmatchcase(name, pattern) for pattern in getattr(self, column))
            for column, name in zip(_FILTERS, (check, target, family, dtype), strict=True)
        )

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "ExpectedFailure":
        """Check one entry of a file or of a run record."""
        if unknown := sorted(set(entry) - {"reason", "max_error", *_FILTERS}):
            raise ValueError(
                f"the keys are reason, {', '.join(_FILTERS)}, max_error; got {unknown[0]!r}"
            )
        reason = entry.get("reason")
        if not isinstance(reason, str) or not reason.strip():
            raise ValueError(f"reason must say why the failure is accepted; got {reason!r}")
        filters = {}
        for column in _FILTERS:
            given = entry.get(column, "*")
            names = given if isinstance(given, list) else [given]
            if not names or not all(isinstance(name, str) for name in names):
                raise ValueError(f"{column} must be a name or a list of names; got {given!r}")
            filters[column] = tuple(names)
        most = entry.get("max_error")
        if most is not None and not (type(most) in (int, float) and 0 < most < math.inf):
            raise ValueError(f"max_error must be a finite number above 0; got {most!r}")
        return cls(reason, **filters, max_error=most)

    def __str__(self) -> str:
        filters = {column: getattr(self, column) for column in _FILTERS}
        named = [f"{key} {', '.join(names)}" for key, names in filters.items() if names != ("*",)]
        named += [f"errors up to {self.max_error:g}"] if self.max_error else []
        return f"{'; '.join(named) or 'everything'} ({self.reason})"


def read_expected_failures(path: str | Path) -> tuple[ExpectedFailure, ...]:
    """Read a TOML file of `version = 1` and `[[expected]]` tables, or raise ValueError."""
    place = str(path)
    try:
        data = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        require_version(data, _VERSION, "an expected-failure file")
        tables = data.get("expected", [])
        if unknown := sorted(set(data) - {"version", "expected"}):
            raise ValueError(f"the file holds version and [[expected]] tables; got {unknown[0]!r}")
        if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            raise ValueError("each entry must be a table that starts with [[expected]]")
        entries = []
        for number, table in enumerate(tables, start=1):
            place = f"{path}, entry {number}"
            entries.append(ExpectedFailure.from_json(table))
    except OSError as error:
        raise ValueError(f"{place}: {error.strerror}") from None
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None
    return tuple(entries)
