"""The run record: versioned JSON from which every report is rendered."""

import os
import platform
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from .expected import ExpectedFailure
from .files import Json, read_json, require_version, write_json
from .plan import Plan
from .tally import Finding, Tally

_VERSION = 1
_PACKAGES = "pcd-harness torch numpy numba cvxpy python-flint torchjd daqp quadprog"


def environment() -> dict[str, str]:
    """The hardware, and the versions of Python and of the packages that bear on a result."""
    found = {
        "cpu": _processor(),
        "cores": str(os.cpu_count()),
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "platform": platform.platform(),
        "python": platform.python_version(),
    }
    for package in _PACKAGES.split():
        for distribution in metadata.distributions(name=package):
            found.setdefault(package, distribution.version)
    return found


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


@dataclass
class Record:
    """One run of `pcd verify` or `pcd fuzz`."""

    kind: str
    command: str
    """The shell command that repeats the run."""
    seed: int
    targets: dict[str, str]
    """The kind of each target under test, by name. Other names in the tally are references."""
    tally: Tally
    seconds: float = 0.0
    not_run: list[str] = field(default_factory=list)
    """What the run did not cover, one sentence each. Skipped checks are in `tally.skips`."""
    expected_failures: tuple[ExpectedFailure, ...] = ()
    notes: Json = field(default_factory=dict)
    """Further labelled facts to show with the run."""
    environment: dict[str, str] = field(default_factory=environment)
    created: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))

    @classmethod
    def of(cls, kind: str, command: str, plan: Plan, tally: Tally, **more: Any) -> "Record":
        """The record of a plan's run."""
        targets = {one.name: one.kind for one in plan.targets}
        return cls(kind, command, plan.seed, targets, tally, **more)

    def excuse(self, finding: Finding) -> str | None:
        """The reason why a finding is expected, or None if any of its failures is not."""
        reasons = [
            self.reason_for(finding.target, family, finding.dtype, finding.check)
            for family in finding.families
        ]
        return reasons[0] if all(reasons) else None

    def reason_for(self, target: str, family: str, dtype: str, check: str) -> str | None:
        """The reason why failures in this place are expected, if they are."""
        entries = self.expected_failures
        return next(
            (one.reason for one in entries if one.covers(target, family, dtype, check)), None
        )

    @property
    def unexpected(self) -> list[Finding]:
        """The findings that fail the run."""
        findings = (finding for _, finding in sorted(self.tally.findings.items()))
        return [finding for finding in findings if self.excuse(finding) is None]

    @property
    def stale(self) -> list[ExpectedFailure]:
        """The expected failures that did not happen."""
        failed = [key[:4] for key in self.tally.counts if key[4] in ("fail", "error")]
        entries = self.expected_failures
        return [entry for entry in entries if not any(entry.covers(*place) for place in failed)]

    @property
    def passed(self) -> bool:
        """Whether every failure was expected."""
        return not self.unexpected

    def to_json(self) -> Json:
        """Strict JSON. `passed` and `stale` are derived, for programs that read the file."""
        return {
            "version": _VERSION,
            "passed": self.passed,
            **{name: getattr(self, name) for name in _PLAIN_FIELDS},
            "expected_failures": [_entry_json(entry) for entry in self.expected_failures],
            "stale": [_entry_json(entry) for entry in self.stale],
            **self.tally.to_json(),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Record":
        """The inverse of `to_json`. Anything else raises ValueError."""
        require_version(data, _VERSION, "a run record")
        try:
            return cls(
                tally=Tally.from_json(data),
                expected_failures=tuple(map(ExpectedFailure.from_json, data["expected_failures"])),
                **{name: data[name] for name in _PLAIN_FIELDS},
            )
        except KeyError as error:
            raise ValueError(f"a run record needs the field {error}") from None
        except TypeError as error:
            raise ValueError(f"a field of the run record has the wrong type: {error}") from None

    def save(self, path: str | Path) -> None:
        """Write the record, replacing the file in one step."""
        write_json(Path(path), self.to_json())

    @classmethod
    def load(cls, path: str | Path) -> "Record":
        """Read a saved record. A file that is missing or is not one raises ValueError."""
        try:
            return cls.from_json(read_json(Path(path)))
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None


_PLAIN_FIELDS = (
    *("kind", "command", "seed", "targets", "seconds"),
    *("not_run", "notes", "environment", "created"),
)


def _entry_json(entry: ExpectedFailure) -> Json:
    items = asdict(entry).items()
    return {key: list(value) if isinstance(value, tuple) else value for key, value in items}
