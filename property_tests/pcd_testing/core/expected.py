"""A project's own list of the failures that it knows of and accepts, each with a reason."""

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

    def covers(self, target: str, family: str, dtype: str, check: str) -> bool:
        """Whether a failure in this place is expected."""
        return all(
            any(name == pattern or fnmatchcase(name, pattern) for pattern in getattr(self, column))
            for column, name in zip(_FILTERS, (check, target, family, dtype), strict=True)
        )

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "ExpectedFailure":
        """Check one entry of a file or of a run record."""
        if unknown := sorted(set(entry) - {"reason", *_FILTERS}):
            raise ValueError(f"the keys are reason, {', '.join(_FILTERS)}; got {unknown[0]!r}")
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
        return cls(reason, **filters)

    def __str__(self) -> str:
        filters = {column: getattr(self, column) for column in _FILTERS}
        named = [f"{key} {', '.join(names)}" for key, names in filters.items() if names != ("*",)]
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
